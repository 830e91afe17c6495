//! `lbctl adopt --nlb` with no Service: finds the one that its tags name, or else sketches one.

use super::{Context, Error, Result, terminal};
use crate::{
    aws::{
        migrate::generate_manifest,
        model::{Arn, ArnKind, LoadBalancerDetails},
        observe::{Observed, observe},
    },
    model::{ServiceId, tags},
};

/// The Service in the cluster. Without one, a manifest has been printed.
pub async fn service_for(nlb: &str, context: &Context) -> Result<Option<ServiceId>> {
    let details = read(nlb, context).await?;
    let (config, name) = (context.config(), details.arn().name());
    let assigned = tags::assignment(&details.load_balancer.tags);
    if let Some((cluster, service)) = &assigned {
        context.cluster_name()?;
        if !config.is_cluster(cluster) {
            terminal::note(format!(
                "{name} is tagged for {service} of another cluster, {cluster}."
            ));
        } else if exists(service, context).await? {
            terminal::aside(format!("Its tags name Service {service}"));
            return Ok(Some(service.clone()));
        } else {
            terminal::note(format!(
                "{name} is tagged for {service}, which is in no cluster at hand."
            ));
        }
    }
    let id = assigned.map_or_else(|| ServiceId::new("default", &label(name)), |(_, it)| it);
    let generate_manifest = generate_manifest(&id, &details, &config).map_err(|why| {
        Error::new(format!("no Service fits {name} as it is: {why}"))
            .hint("write one, and name it with -f or --service")
    })?;
    terminal::print(generate_manifest.manifest)?;
    terminal::note(format!(
        "Nothing was adopted. This Service fits {name}. {}\n\
         Then apply it, and run `lbctl adopt --nlb {name} --service {id}`.",
        generate_manifest.remarks.join(" ")
    ));
    Ok(None)
}

async fn read(nlb: &str, context: &Context) -> Result<LoadBalancerDetails> {
    context.needs_aws("adopt without a Service")?;
    let find = |observed: &Observed| {
        let found = if nlb.starts_with("arn:") {
            observed.load_balancer(&Arn::from(nlb))
        } else {
            observed.load_balancer_named(nlb)
        };
        Ok(found
            .filter(|it| it.arn.kind() == Some(ArnKind::NetworkLoadBalancer))
            .map(|it| observed.details(it)))
    };
    observe(&*context.cloud()?, &context.config(), find).await?.ok_or_else(|| {
        Error::new(format!("there is no Network Load Balancer {nlb}"))
            .hint("check the account and region; `lbctl discover` lists what is there")
    })
}

async fn exists(service: &ServiceId, context: &Context) -> Result<bool> {
    match context.cluster().await {
        Ok(cluster) => Ok(cluster.services().await?.services.contains_key(service)),
        Err(error) if context.config().context.is_some() => Err(error),
        Err(_) => Ok(false),
    }
}

/// A Service's name is in lower case, and starts with a letter.
fn label(name: &str) -> String {
    let prefix = if name.starts_with(|it: char| it.is_ascii_alphabetic()) { "" } else { "nlb-" };
    format!("{prefix}{}", name.to_ascii_lowercase())
}
