//! Sends a write so that it takes effect once, whatever becomes of the reply.

use std::slice::from_ref;

use crate::{
    apply::Progress,
    cloud::{Cloud, CloudError, Fault, GroupSelect, Result, Select, Written},
    model::{
        Tags,
        aws::{Arn, GroupId, Rules, Write},
        join,
        tags::Mark,
    },
};

/// How often a write is sent that gets no answer.
const ATTEMPTS: u8 = 3;

/// A failure that is not [`Fault::Unsure`] means that nothing was changed.
pub async fn perform(cloud: &dyn Cloud, write: &Write) -> Result<Progress> {
    let mut result = send(cloud, write).await;
    for _ in 1..ATTEMPTS {
        if result.as_ref().is_err_and(|error| error.fault == Fault::Unsure) {
            result =
                resume(cloud, write).await.or_else(|error| patiently(write, error)).map_err(unsure);
        }
    }
    result.or_else(|error| patiently(write, error))
}

fn unsure(error: CloudError) -> CloudError {
    CloudError { fault: Fault::Unsure, ..error }
}

/// AWS shows what is new, and frees what was in use, only after a while.
fn patiently(write: &Write, error: CloudError) -> Result<Progress> {
    // lbctl makes none of these, so one that is missing is a mistake that time does not mend.
    let is_mistake = ["Certificate", "SSLPolicy", "Subnet", "AllocationId"]
        .iter()
        .any(|it| error.message.starts_with(it));
    match (error.fault, write) {
        (Fault::NotFound, Write::Delete(_) | Write::DeleteGroup(_)) => Ok(Progress::Done),
        (Fault::NotFound, _) if !is_mistake => Ok(Progress::NotYet(error.message)),
        (Fault::InUse, _) => Ok(Progress::NotYet(error.message)),
        _ => Err(error),
    }
}

async fn send(cloud: &dyn Cloud, write: &Write) -> Result<Progress> {
    if let Write::Revoke { group, rules, relying_on } = write {
        return revoke(cloud, group, rules, relying_on).await;
    }
    match (cloud.write(write).await, write) {
        (Ok(written), _) => confirm(cloud, write, written).await,
        (Err(error), Write::Authorize { .. }) if error.fault == Fault::Duplicate => {
            resume(cloud, write).await
        }
        (Err(error), Write::CreateGroup { .. }) if error.fault == Fault::Duplicate => {
            Ok(made_already(cloud, write).await?.unwrap_or(Progress::NotYet(error.message)))
        }
        (Err(error), _) => Err(error),
    }
}

/// Looks at what became of a write, and sends what is left. One that only sets values, or deletes,
/// has the same effect however often it lands.
async fn resume(cloud: &dyn Cloud, write: &Write) -> Result<Progress> {
    if let Write::Authorize { group, rules } = write {
        let present = ingress(cloud, group).await?.unwrap_or_default();
        let rules = rules
            .clone()
            .into_iter()
            .filter(|(rule, _)| !present.contains_key(rule))
            .collect::<Rules>();
        if !rules.is_empty() {
            cloud.write(&Write::Authorize { group: group.clone(), rules }).await?;
        }
        return Ok(Progress::Done);
    }
    match made_already(cloud, write).await? {
        Some(made) => Ok(made),
        None => Box::pin(send(cloud, write)).await,
    }
}

/// What a create made, if that can be seen.
async fn made_already(cloud: &dyn Cloud, write: &Write) -> Result<Option<Progress>> {
    let (written, tags) = match write {
        Write::CreateBalancer(new) => {
            let found = cloud.balancers(Select::Names(from_ref(&new.name))).await?.pop();
            (found.map(|it| Written::Balancer(Box::new(it))), &new.tags)
        }
        Write::CreateTargetGroup { name, tags, .. } => (
            cloud
                .target_groups(Select::Names(from_ref(name)))
                .await?
                .pop()
                .map(|it| Written::Arn(it.arn)),
            tags,
        ),
        Write::CreateListener { balancer, port, tags, .. } => {
            let found = cloud.listeners(balancer).await?.into_iter().find(|it| it.port == *port);
            (found.map(|it| Written::Arn(it.arn)), tags)
        }
        Write::CreateGroup { name, vpc, tags, .. } => {
            let found = cloud.security_groups(GroupSelect::Names(from_ref(name))).await?;
            let Some(group) = found.into_iter().find(|it| it.vpc == *vpc) else { return Ok(None) };
            check_marks(&group.id, &group.tags, tags)?;
            return Ok(Some(progress(Written::Group(group.id))));
        }
        _ => return Ok(None),
    };
    let Some(written) = written else { return Ok(None) };
    check_made(cloud, &written, tags).await?;
    Ok(Some(progress(written)))
}

/// A create returns the resource that has the name already, whoever's it is. A listener that is
/// returned so forwards to the very same target groups, and needs no check.
async fn confirm(cloud: &dyn Cloud, write: &Write, written: Written) -> Result<Progress> {
    match write {
        Write::CreateBalancer(new) => check_made(cloud, &written, &new.tags).await?,
        Write::CreateTargetGroup { tags, .. } => check_made(cloud, &written, tags).await?,
        _ => {}
    }
    Ok(progress(written))
}

async fn check_made(cloud: &dyn Cloud, written: &Written, sent: &Tags) -> Result<()> {
    let arn: &Arn = match written {
        Written::Balancer(balancer) => &balancer.arn,
        Written::Arn(arn) => arn,
        Written::Group(_) | Written::Nothing => return Ok(()),
    };
    // What cannot be seen yet is new.
    let found = cloud.tags(from_ref(arn)).await.map_err(unsure)?;
    found.get(arn).map_or(Ok(()), |tags| check_marks(arn, tags, sent))
}

fn check_marks(id: &str, found: &Tags, sent: &Tags) -> Result<()> {
    if Mark::from_tags(found) == Mark::from_tags(sent) {
        return Ok(());
    }
    let message = format!("someone else made {id} since the plan; plan again");
    Err(CloudError::new(Fault::Duplicate, "the create", message))
}

fn progress(written: Written) -> Progress {
    match written {
        Written::Nothing => Progress::Done,
        Written::Balancer(it) => {
            Progress::Made { id: it.arn.to_string(), address: Some(it.dns_name) }
        }
        Written::Arn(arn) => Progress::Made { id: arn.to_string(), address: None },
        Written::Group(id) => Progress::Made { id: id.to_string(), address: None },
    }
}

async fn ingress(cloud: &dyn Cloud, group: &GroupId) -> Result<Option<Rules>> {
    Ok(cloud.security_groups(GroupSelect::Ids(from_ref(group))).await?.pop().map(|it| it.ingress))
}

/// The rules that replace the old ones must be seen in place, before and after.
async fn revoke(
    cloud: &dyn Cloud,
    group: &GroupId,
    rules: &Rules,
    relying_on: &Rules,
) -> Result<Progress> {
    let missing =
        |present: &Rules| join(relying_on.keys().filter(|rule| !present.contains_key(rule)));
    let Some(present) = ingress(cloud, group).await? else {
        return Ok(Progress::NotYet(format!("{group} cannot be seen")));
    };
    if !missing(&present).is_empty() {
        return Ok(Progress::NotYet(format!("{} is not in place", missing(&present))));
    }
    let rules: Rules = present.into_iter().filter(|(rule, _)| rules.contains_key(rule)).collect();
    if rules.is_empty() {
        return Ok(Progress::Done);
    }
    cloud.write(&Write::Revoke { group: group.clone(), rules, relying_on: Rules::new() }).await?;
    if relying_on.is_empty() {
        return Ok(Progress::Done);
    }
    match missing(&ingress(cloud, group).await.map_err(unsure)?.unwrap_or_default()) {
        lost if lost.is_empty() => Ok(Progress::Done),
        lost => {
            let message =
                format!("someone else removed {lost} meanwhile; the next run puts it back");
            Err(CloudError::new(Fault::Unsure, "ec2:RevokeSecurityGroupIngress", message))
        }
    }
}
