//! Makes the plan for Exoscale. It has the same passes as the plan for AWS, and is as pure.

mod capabilities;
mod context;
mod destroy;
mod evidence;
#[cfg(test)]
mod fixture;
mod listener;
mod load_balancer;
mod locate;
mod ownership;
mod pools;
mod request;
mod reservations;
mod scope;
mod serve;
mod take_over;
#[cfg(test)]
mod tests;

pub use request::ParsedRequest;
pub use serve::applied_digest;

use self::{context::Context, request::Task, reservations::Reservations};
use crate::{
    engine::{PlanInputs, Scope},
    exoscale::model::{Inventory, Plan},
};

/// `inventory` is empty unless the request needs the cloud.
pub fn plan(parsed: ParsedRequest<'_>, inventory: &Inventory) -> Plan {
    let PlanInputs { config, records, .. } = parsed.inputs;
    let region = parsed.needs_cloud().then(|| inventory.zone.clone());
    let scope = Scope {
        account: None,
        region,
        cluster: config.cluster.clone(),
        ledger: records.ledger.clone(),
    };
    let mut reservations = Reservations::new(records);
    let drafts = parsed.services.into_iter().map(|(service, (mut draft, task))| {
        let context = Context::new(parsed.inputs, inventory, service);
        if let Some(task) = task {
            match (scope::check(&context).and_then(|()| evidence::check(&context)), task) {
                (Err(refusal), _) => draft.report(refusal),
                (Ok(()), Task::Serve(desired)) => {
                    serve::plan(&context, &desired, &mut reservations, &mut draft)
                }
                (Ok(()), Task::Destroy) => {
                    destroy::destroy(&context, &mut reservations, &mut draft)
                }
                (Ok(()), Task::Release) => destroy::release(&context, &mut draft),
            }
        }
        draft
    });
    Plan::assemble(scope, drafts)
}
