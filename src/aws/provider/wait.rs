//! Checks the conditions that steps wait for.

use std::collections::BTreeMap;

use crate::{
    aws::{
        api::{AwsApi, Select},
        model::{Condition, Health, LoadBalancerState},
    },
    cloud::{CloudError, ErrorKind, Result},
    engine::apply::Progress,
    model::join,
};

/// Checks a condition once. A read that is throttled or finds no resource counts as not yet.
pub async fn check(cloud: &dyn AwsApi, condition: &Condition) -> Result<Progress> {
    match unmet_reason(cloud, condition).await {
        Ok(why) => Ok(why.map_or(Progress::Done, Progress::NotYet)),
        Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Throttled) => {
            Ok(Progress::NotYet(error.to_string()))
        }
        Err(error) => Err(error),
    }
}

/// Returns why the condition is not met, or `None` if it is met.
async fn unmet_reason(cloud: &dyn AwsApi, condition: &Condition) -> Result<Option<String>> {
    Ok(match condition {
        Condition::Active(arn) => {
            let found = cloud.load_balancers(Select::Arns(std::slice::from_ref(arn))).await?;
            match found.first().map(|load_balancer| load_balancer.state) {
                Some(LoadBalancerState::Active | LoadBalancerState::Impaired) => None,
                Some(LoadBalancerState::Provisioning) | None => {
                    Some("it is still provisioning".to_owned())
                }
                Some(LoadBalancerState::Failed) => {
                    let action = "elasticloadbalancing:CreateLoadBalancer";
                    return Err(CloudError::new(
                        ErrorKind::Refused,
                        action,
                        "AWS reports it as failed",
                    ));
                }
            }
        }
        Condition::Healthy { target_group, among } => {
            let mut counts = BTreeMap::new();
            for (_, health) in cloud
                .targets(target_group)
                .await?
                .into_iter()
                .filter(|(target, _)| among.contains(target))
            {
                *counts.entry(health).or_insert(0) += 1;
            }
            let states = join(counts.iter().map(|(health, count)| format!("{count} {health}")));
            let why = format!("no new target is healthy ({states}), so the old ones go on serving");
            (!counts.contains_key(&Health::Healthy)).then_some(why)
        }
        Condition::Drained(target_group) => {
            let draining = cloud
                .targets(target_group)
                .await?
                .into_values()
                // A deregistered target may show as `unhealthy.draining`.
                .filter(|health| matches!(health, Health::Draining | Health::Unhealthy))
                .count();
            (draining > 0).then(|| format!("{draining} still draining"))
        }
    })
}
