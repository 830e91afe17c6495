//! Runs a command that may move a Service between controllers, and rolls the move back if a step fails.

use super::{ApplySession, Error, Job, Result, Status, terminal};
use crate::{
    k8s::migration::{Handover, ServiceMigration},
    model::ServiceId,
};

/// Applies the job's plan. An error names the one command that then gives the Service a controller.
pub async fn run(session: ApplySession<'_>, job: Job<'_>) -> Result<Status> {
    let error = match session.run(async |records| job.plan(records).await).await {
        Err(error) if job.plan_request.goal.moves_service() && job.plan_request.live => error,
        result => return result,
    };
    // Without the ledger nothing says how far the handover has come, and the error has its own hint.
    let Ok(records) = session.context.records(session.ledger_backend).await else {
        return Err(error);
    };
    let mut named = job.plan_request.services.iter().filter_map(|id| Some((id, records.of(id)?)));
    let Some((id, record)) = named.find(|(_, record)| record.has_unfinished_handover()) else {
        return Err(error);
    };
    let finish = format!("finish the hand-over with `{}`", record.command_to_finish_handover(id));
    let can_roll_back = match record.handover.as_deref() {
        Some(Handover::Taking { rollback, .. }) => rollback.is_some(),
        Some(Handover::Giving { migration, rollback }) => {
            rollback.is_some() && !has_arrived(&session, id, migration).await
        }
        Some(Handover::Offered { .. }) | None => false,
    };
    if !(error.is_failed_step && can_roll_back) {
        return Err(error.hint(finish));
    }
    let id = id.clone();
    Err(roll_back(session, job, &id, error).await)
}

/// Returns whether LBC may have claimed the Service. If that cannot be read, it may.
async fn has_arrived(
    session: &ApplySession<'_>,
    id: &ServiceId,
    migration: &ServiceMigration,
) -> bool {
    let read = async { Result::Ok(session.context.cluster().await?.services().await?) };
    read.await.ok().is_none_or(|objects| {
        objects.live_service(id).is_some_and(|service| migration.has_arrived(service))
    })
}

async fn roll_back(
    session: ApplySession<'_>,
    mut job: Job<'_>,
    id: &ServiceId,
    error: Error,
) -> Error {
    terminal::note(format!("A step failed, so lbctl rolls the hand-over of {id} back.\n"));
    job.aborts = true;
    let session = ApplySession { yes: true, ..session };
    let failure = match session.run(async |records| job.plan(records).await).await {
        Ok(Status::Done) => {
            return error
                .and(format!("The hand-over is rolled back, and {id} is with its old controller."))
                .hint("remove the cause of the failure, and run the command again");
        }
        Ok(_) => "it is blocked".to_owned(),
        Err(failure) => failure.message().to_owned(),
    };
    error
        .and(format!("The rollback is unfinished: {failure}"))
        .hint(format!("finish the rollback with `lbctl release --service {id} --abort`"))
}
