//! Calls the Tagging API, and splits tag filters.

use std::collections::BTreeSet;

use aws_sdk_resourcegroupstagging::types as sdk;

use super::{
    action::Action,
    client::{Client, Page},
};
use crate::{
    aws::{api::TagFilter, model::Arn},
    cloud::Result,
};

const VALUES_FOR_A_KEY: usize = 20;
const PAGE: i32 = 100;

impl Client {
    /// Returns the load balancers that the Tagging API lists as matching the filter.
    pub async fn search_by_tags(&self, filter: &TagFilter) -> Result<Vec<Arn>> {
        let mut found = BTreeSet::new();
        for part in split(filter, VALUES_FOR_A_KEY) {
            let request = (self.sdk().await?.tagging.get_resources())
                .resource_type_filters("elasticloadbalancing:loadbalancer")
                .set_tag_filters(Some(part.into_iter().map(encode).collect()))
                .resources_per_page(PAGE);
            let send = |token| request.clone().set_pagination_token(token).send();
            let listed = self.list(Action::GetResources, send, |answer| {
                let rows = answer.resource_tag_mapping_list().iter();
                let arns = rows.filter_map(|row| row.resource_arn()).map(Arn::from);
                // Classic Load Balancers are listed too, and any call that named one would fail.
                let current = arns.filter(|arn| arn.matches('/').count() > 1);
                Page::new(current.map(Ok), answer.pagination_token())
            });
            found.extend(listed.await?);
        }
        Ok(found.into_iter().collect())
    }
}

fn encode((key, values): (String, BTreeSet<String>)) -> sdk::TagFilter {
    let values = Some(Vec::from_iter(values)).filter(|values| !values.is_empty());
    sdk::TagFilter::builder().key(key).set_values(values).build()
}

/// Splits a filter into filters with at most `most` values for each key. Together they match what
/// the one filter matches.
pub fn split(filter: &TagFilter, most: usize) -> Vec<TagFilter> {
    filter.iter().fold(vec![TagFilter::new()], |parts, (key, values)| {
        let values: Vec<_> = values.iter().cloned().collect();
        let any = values.is_empty().then_some(&[][..]);
        let with = |some: &[String], part: &TagFilter| {
            let mut part = part.clone();
            part.insert(key.clone(), some.iter().cloned().collect());
            part
        };
        let choices = values.chunks(most.max(1)).chain(any);
        choices.flat_map(|some| parts.iter().map(move |part| with(some, part))).collect()
    })
}
