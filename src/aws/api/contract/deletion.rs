//! Checks the rules for deleting resources.

use super::{
    account::{Failure, Outcome, TestAccount},
    requests::set_attribute,
    resources::{Resources, node_rule},
};
use crate::{
    aws::model::{Arn, DELETION_PROTECTION, Rules, Write},
    cloud::ErrorKind::{InUse, NotFound, Refused},
};

impl TestAccount<'_> {
    pub async fn what_is_in_use_cannot_be_deleted(&self, created: &Resources) -> Outcome {
        let Resources { edge, listener, web, frontend, .. } = created;
        let delete = |arn: &Arn| Write::Delete(arn.clone());
        self.refuses(InUse, delete(web)).await?;
        self.write(set_attribute(edge, DELETION_PROTECTION, "true")).await?;
        self.refuses(Refused, delete(edge)).await?;
        self.write(set_attribute(edge, DELETION_PROTECTION, "false")).await?;
        for arn in [edge, web] {
            self.delete_when_unused(delete(arn)).await?;
            self.write(delete(arn)).await?;
        }
        self.refuses(NotFound, delete(listener)).await?;

        let delete_frontend = || Write::DeleteSecurityGroup(frontend.clone());
        self.refuses(InUse, delete_frontend()).await?;
        self.write(Write::Revoke {
            security_group: self.node_security_group.clone(),
            rules: node_rule(frontend),
            relying_on: Rules::new(),
        })
        .await?;
        self.delete_when_unused(delete_frontend()).await?;
        self.refuses(NotFound, delete_frontend()).await
    }

    /// Repeats the delete while AWS has not yet freed what a deleted load balancer used.
    async fn delete_when_unused(&self, delete: Write) -> Outcome {
        let is_deleted = async || match self.write(delete.clone()).await {
            Err(Failure::Refused(error)) if error.kind == InUse => Ok(false),
            written => written.map(|_| true),
        };
        self.wait_until("a deleted load balancer frees its resources", is_deleted).await
    }
}
