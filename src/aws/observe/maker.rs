//! Works out which tool made a resource.

use crate::{
    config::Config,
    model::{Maker, Makers, Tags, tags},
};

/// Returns the tool that made the resource, if that is known. Another controller's tags do not
/// count, because people copy them onto resources that they make themselves.
pub fn maker(id: &str, tags: &Tags, makers: &Makers, config: &Config) -> Option<Maker> {
    let cloudformation = || {
        Some(Maker::CloudFormation {
            stack: tags.get("aws:cloudformation:stack-name")?.clone(),
            logical_id: tags.get("aws:cloudformation:logical-id").cloned().unwrap_or_default(),
        })
    };
    let lbctl = || {
        if tags.contains_key(tags::ADOPTED) {
            return None;
        }
        let cluster = tags.get(tags::CLUSTER)?;
        Some(Maker::Lbctl { cluster: cluster.clone() })
    };
    let is_marked = |marker: &str| match marker.split_once('=') {
        Some((key, value)) => tags.get(key).is_some_and(|found| found == value),
        None => tags.contains_key(marker),
    };
    let marked = || {
        let (_, name) = config.makers.iter().find(|(marker, _)| is_marked(marker))?;
        Some(Maker::Marked { name: name.clone() })
    };
    makers.get(id).cloned().or_else(cloudformation).or_else(lbctl).or_else(marked)
}
