//! Sends each of a command's steps to the cloud or to the cluster.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Context, Result};
use crate::{
    cloud::{CloudError, ErrorKind},
    engine::{
        Action, Plan,
        apply::{Performer, Progress},
        provider::Provider,
    },
    k8s::Cluster,
};

pub struct Dispatcher<'a> {
    provider: Arc<dyn Provider>,
    /// Absent where no step needs it, and in a rehearsal, which must leave the cluster alone.
    cluster: Option<&'a Cluster>,
}

impl<'a> Dispatcher<'a> {
    pub async fn for_plan(plan: &Plan, context: &'a Context) -> Result<Self> {
        let needed = plan.steps.iter().any(|step| matches!(step.action, Some(Action::Kube(_))));
        let needed = needed && context.rehearsal().is_none();
        let cluster = if needed { Some(context.cluster().await?) } else { None };
        Ok(Self { provider: context.provider()?, cluster })
    }
}

#[async_trait]
impl Performer for Dispatcher<'_> {
    async fn perform(&self, action: &Action) -> std::result::Result<Progress, CloudError> {
        let Action::Kube(write) = action else { return self.provider.perform(action).await };
        if let Some(cluster) = self.cluster {
            cluster.carry_out(write).await.map_err(|error| {
                let kind =
                    if error.is_transient() { ErrorKind::Unsure } else { ErrorKind::Refused };
                CloudError::new(kind, "a write to Kubernetes", error.to_string())
            })?;
        }
        Ok(Progress::Done)
    }
}
