//! Makes the contract suite's calls in one account, and waits until the account shows them.

use std::{fmt::Debug, net::IpAddr, slice::from_ref, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    aws::{
        api::{AwsApi, SecurityGroupSelect, Select, Written},
        model::{
            Arn, LoadBalancer, LoadBalancerState, SecurityGroup, SecurityGroupId, Subnet, Target,
            Write,
        },
    },
    cloud::{CloudError, ErrorKind},
};

/// A reason why a test case ended early. A wrong answer fails an assertion instead.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// AWS refused a call that the case expects it to accept.
    #[error("{0}")]
    Refused(CloudError),
    /// The case could not tell whether AWS behaves as expected.
    #[error("{0}")]
    Undecided(String),
}

impl From<CloudError> for Failure {
    fn from(error: CloudError) -> Self {
        if is_about_the_request(&error) {
            Self::Refused(error)
        } else {
            Self::Undecided(error.to_string())
        }
    }
}

/// Returns whether AWS gives this error because of what a call asked for. The other errors, such
/// as a missing permission or a quota that other resources have used up, decide no test case.
fn is_about_the_request(error: &CloudError) -> bool {
    use ErrorKind::{Credentials, Denied, OutcomeUnknown, Throttled, Unsupported};
    const BUSY_OR_FULL: [&str; 4] = [
        "PriorRequestNotComplete",
        "SecurityGroupLimitExceeded",
        "TooManyLoadBalancers",
        "TooManyTargetGroups",
    ];
    !matches!(error.kind, Credentials | Denied | OutcomeUnknown | Throttled | Unsupported)
        && !BUSY_OR_FULL.iter().any(|code| error.message.starts_with(code))
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// Asserts that a call failed with this kind of error.
pub fn assert_fails<T>(
    kind: ErrorKind,
    call: impl Debug,
    answer: Result<T, CloudError>,
) -> Outcome {
    match answer {
        Err(error) if !is_about_the_request(&error) => Err(error.into()),
        Err(error) if error.kind == kind => Ok(()),
        Err(error) => panic!("the error is not of the kind {kind:?}: {error}\n{call:?}"),
        Ok(_) => panic!("AWS accepted a call that it should refuse: {call:?}"),
    }
}

pub fn arn_of(created: Written) -> Arn {
    match created {
        Written::LoadBalancer(load_balancer) => load_balancer.arn,
        Written::Arn(arn) => arn,
        other => panic!("a create returned {other:?}"),
    }
}

/// The account that the suite runs in, with the few resources that it is given.
pub struct TestAccount<'a> {
    pub cloud: &'a dyn AwsApi,
    /// The name of every resource that the suite creates starts with this.
    pub prefix: String,
    /// There are one or more subnets, each in a zone of its own.
    pub subnets: Vec<Subnet>,
    /// A network interface in the first subnet's zone has this address.
    pub target_address: IpAddr,
    /// That network interface has this security group. The suite adds an inbound rule to it.
    pub target_security_group: SecurityGroupId,
    /// The suite waits this long after each write, because AWS may show a write late.
    pub pause: Duration,
    /// The suite waits at most this long for a slow change, such as a new load balancer.
    pub timeout: Duration,
}

impl TestAccount<'_> {
    /// Returns the name for one of the suite's resources. AWS's limit of 32 characters leaves
    /// seven for `suffix` in a trial.
    pub fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.prefix)
    }

    pub fn target_on_port(&self, port: u16) -> Target {
        format!("{}:{port}", self.target_address).parse().unwrap()
    }

    pub async fn write(&self, write: Write) -> Outcome<Written> {
        let written = self.cloud.write(&write).await.map_err(|error| CloudError {
            message: format!("{}\n{write:?}", error.message),
            ..error
        })?;
        sleep(self.pause).await;
        Ok(written)
    }

    /// Repeats a write while it fails with `retry_on`. `what` says what the suite is waiting for.
    pub async fn write_with_retries(
        &self,
        what: &str,
        retry_on: ErrorKind,
        write: Write,
    ) -> Outcome<Written> {
        let written = async || match self.write(write.clone()).await {
            Err(Failure::Refused(error)) if error.kind == retry_on => Ok(None),
            written => written.map(Some),
        };
        self.wait_for(what, written).await
    }

    pub async fn create(&self, write: Write) -> Outcome<Arn> {
        self.write(write).await.map(arn_of)
    }

    /// Asserts that the write fails with this kind of error.
    pub async fn refuses(&self, kind: ErrorKind, write: Write) -> Outcome {
        assert_fails(kind, &write, self.cloud.write(&write).await)
    }

    pub async fn wait_until(&self, what: &str, holds: impl AsyncFn() -> Outcome<bool>) -> Outcome {
        self.wait_for(what, async || Ok(holds().await?.then_some(()))).await
    }

    async fn wait_for<T>(
        &self,
        what: &str,
        poll: impl AsyncFn() -> Outcome<Option<T>>,
    ) -> Outcome<T> {
        let started = Instant::now();
        loop {
            if let Some(found) = poll().await? {
                return Ok(found);
            }
            if started.elapsed() >= self.timeout {
                let seconds = self.timeout.as_secs();
                let reason = format!("the suite waited {seconds} s until {what}, and gave up");
                return Err(Failure::Undecided(reason));
            }
            sleep(self.pause).await;
        }
    }

    pub async fn wait_until_active(&self, arn: &Arn) -> Outcome {
        let is_active =
            async || Ok(self.load_balancer(arn).await?.state == LoadBalancerState::Active);
        self.wait_until("a load balancer is active", is_active).await
    }

    pub async fn load_balancer(&self, arn: &Arn) -> Outcome<LoadBalancer> {
        let found = self.cloud.load_balancers(Select::Arns(from_ref(arn))).await?;
        Ok(found.into_iter().next().expect("AWS does not show the load balancer"))
    }

    pub async fn security_group(&self, id: &SecurityGroupId) -> Outcome<SecurityGroup> {
        let found = self.cloud.security_groups(SecurityGroupSelect::Ids(from_ref(id))).await?;
        Ok(found.into_iter().next().expect("AWS does not show the security group"))
    }
}
