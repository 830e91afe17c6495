//! Registers and deregisters targets so that one target which AWS refuses does not hold up the others.
//!
//! AWS refuses a whole call for one bad target, such as an instance that is not running. If its error
//! names only one of several bad targets, each of them costs a call.

use std::collections::BTreeSet;

use crate::{
    aws::{
        api::AwsApi,
        model::{Arn, Registration, Write},
    },
    cloud::{CloudError, ErrorKind, Result},
    engine::apply::Progress,
    model::{Field, FieldKind, join},
};

const TARGETS_IN_A_CALL: usize = 200;
/// An error message names at most this many targets.
const MOST_NAMED: usize = 5;

/// Registers every target that AWS accepts.
pub async fn register(
    cloud: &dyn AwsApi,
    target_group: &Arn,
    targets: &[Registration],
) -> Result<Progress> {
    let mut batches: Vec<Vec<Registration>> =
        targets.chunks(TARGETS_IN_A_CALL).rev().map(Vec::from).collect();
    let (mut refused, mut last_error) = (Vec::new(), None);
    while let Some(mut batch) = batches.pop() {
        let write = Write::Register { target_group: target_group.clone(), targets: batch.clone() };
        let Err(mut error) = cloud.write(&write).await else { continue };
        let named = take_named(&mut batch, &error);
        match error.kind {
            // The caller sends these again, and every claim stays pending meanwhile.
            ErrorKind::OutcomeUnknown | ErrorKind::NotFound | ErrorKind::InUse => {
                return Err(error);
            }
            _ if !named.is_empty() => {
                error.kind = ErrorKind::InvalidTarget;
                refused.extend(named);
                batches.extend((!batch.is_empty()).then_some(batch));
            }
            ErrorKind::InvalidTarget | ErrorKind::TooManyTargets if batch.len() > 1 => {
                let second_half = batch.split_off(batch.len() / 2);
                batches.extend([second_half, batch]);
                continue;
            }
            ErrorKind::InvalidTarget => refused.extend(batch),
            // Each zone has a quota of its own, so the targets of other zones may still fit.
            ErrorKind::TooManyTargets => {
                refused.extend(take_same_zone(&mut batches, &batch));
                refused.extend(batch);
            }
            _ => refused.extend(batch.into_iter().chain(batches.drain(..).flatten())),
        }
        last_error = Some(error);
    }
    let Some(error) = last_error else { return Ok(Progress::Done) };
    if refused.len() == targets.len() && !error.kind.concerns_some_targets() {
        return Err(error);
    }
    let message = format!("{} could not be registered ({})", describe(&refused), error.message);
    let not_written = refused.iter().map(|refused| Field::new(FieldKind::Target, &refused.target));
    Ok(Progress::InPart {
        not_written: not_written.collect(),
        error: CloudError { message, ..error },
    })
}

/// Takes out of the batch the targets that AWS names as the reason for a refusal.
fn take_named(batch: &mut Vec<Registration>, error: &CloudError) -> Vec<Registration> {
    if !matches!(error.kind, ErrorKind::InvalidTarget | ErrorKind::Refused) {
        return Vec::new();
    }
    let is_separator = |c: char| !(c.is_ascii_alphanumeric() || ".:-".contains(c));
    let words: BTreeSet<&str> = error.message.split(is_separator).collect();
    batch
        .extract_if(.., |registration| words.contains(&*registration.target.host.to_string()))
        .collect()
}

/// Takes out of the batches the targets that are in the zone of a refused one.
fn take_same_zone(
    batches: &mut Vec<Vec<Registration>>,
    refused: &[Registration],
) -> Vec<Registration> {
    let is_in_full_zone = |registration: &mut Registration| {
        refused.iter().any(|refused| refused.zone == registration.zone)
    };
    let taken =
        batches.iter_mut().flat_map(|batch| batch.extract_if(.., is_in_full_zone)).collect();
    batches.retain(|batch| !batch.is_empty());
    taken
}

fn describe(refused: &[Registration]) -> String {
    let named = join(refused.iter().take(MOST_NAMED).map(|refused| &refused.target));
    match refused.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// AWS wants a target's zone and server id as they were registered. If it refuses a call, the targets
/// are therefore read, and those that it still has are sent back as it describes them.
pub async fn deregister(
    cloud: &dyn AwsApi,
    target_group: &Arn,
    targets: &[Registration],
) -> Result<Progress> {
    let write = |targets: Vec<Registration>| Write::Deregister {
        target_group: target_group.clone(),
        targets,
    };
    for batch in targets.chunks(TARGETS_IN_A_CALL) {
        let error = match cloud.write(&write(batch.to_vec())).await {
            Ok(_) => continue,
            Err(error) if matches!(error.kind, ErrorKind::InvalidTarget | ErrorKind::Refused) => {
                error
            }
            Err(error) => return Err(error),
        };
        let mut registered = cloud.registrations(target_group).await?;
        registered.retain(|found| batch.iter().any(|asked| asked.target == found.target));
        if registered == batch {
            return Err(error);
        }
        if !registered.is_empty() {
            cloud.write(&write(registered)).await?;
        }
    }
    Ok(Progress::Done)
}
