//! Holds the test cases for deleting resources.

use super::{
    account::{Outcome, TestAccount},
    requests::{revoke, set_attribute},
    resources::{Resources, rule_from},
};
use crate::{
    aws::model::{Arn, DELETION_PROTECTION, Write},
    cloud::ErrorKind::{InUse, NotFound, Refused},
};

const FREED: &str = "a deleted load balancer frees its resources";

impl TestAccount<'_> {
    pub async fn what_is_in_use_cannot_be_deleted(&self, created: &Resources) -> Outcome {
        let Resources { edge, listener, web, frontend, .. } = created;
        let delete = |arn: &Arn| Write::Delete(arn.clone());
        self.refuses(InUse, delete(web)).await?;
        self.write(set_attribute(edge, DELETION_PROTECTION, "true")).await?;
        self.refuses(Refused, delete(edge)).await?;
        self.write(set_attribute(edge, DELETION_PROTECTION, "false")).await?;
        for arn in [edge, web] {
            self.write_with_retries(FREED, InUse, delete(arn)).await?;
            self.write(delete(arn)).await?;
        }
        self.refuses(NotFound, delete(listener)).await?;

        let delete_frontend = || Write::DeleteSecurityGroup(frontend.clone());
        self.refuses(InUse, delete_frontend()).await?;
        self.write(revoke(&self.target_security_group, rule_from(frontend))).await?;
        self.write_with_retries(FREED, InUse, delete_frontend()).await?;
        self.refuses(NotFound, delete_frontend()).await
    }
}
