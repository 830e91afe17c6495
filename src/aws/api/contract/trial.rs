//! Runs the test cases for `scripts/trial`, in the account that the AWS settings name.
//!
//! `trial/contract.py` starts this test and reads its output. It also deletes the resources.

use std::{net::IpAddr, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use serde::{Deserialize, Serialize};

use super::account::{Failure, Outcome, TestAccount};
use crate::{
    aws::{
        api::{AwsApi, SdkApi},
        model::{SecurityGroupId, SubnetId},
    },
    config::Config,
};

/// What the trial gives the suite, as JSON in `LBCTL_TRIAL`. [`TestAccount`] explains the fields.
#[derive(Deserialize)]
struct Input {
    account: String,
    prefix: String,
    subnets: Vec<SubnetId>,
    target_address: IpAddr,
    target_security_group: SecurityGroupId,
    pause_seconds: f64,
    timeout_seconds: f64,
}

/// What the suite knows about a case. It prints a line of JSON whenever that changes.
#[derive(Serialize)]
#[serde(tag = "state", content = "reason", rename_all = "lowercase")]
enum State {
    Waiting,
    Running,
    Confirmed,
    Refuted(String),
    Undecided(String),
}

fn print(case: &str, state: &State) {
    let mut line = serde_json::to_value(state).unwrap();
    line["case"] = case.into();
    println!("{line}");
}

/// Runs one case and prints its result. A failed assertion ends only this case.
async fn report<T>(case: &str, check: impl Future<Output = Outcome<T>>) -> Option<T> {
    print(case, &State::Running);
    let (state, value) = match AssertUnwindSafe(check).catch_unwind().await {
        Ok(Ok(value)) => (State::Confirmed, Some(value)),
        Ok(Err(Failure::Refused(error))) => (State::Refuted(error.to_string()), None),
        Ok(Err(Failure::Undecided(reason))) => (State::Undecided(reason), None),
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref::<&str>().copied());
            (State::Refuted(message.unwrap_or_default().into()), None)
        }
    };
    print(case, &state);
    value
}

async fn read_account(cloud: &dyn AwsApi, input: Input) -> Outcome<TestAccount<'_>> {
    // The trial's clean-up searches only the account that its own AWS client uses.
    let account = cloud.account().await?.id;
    if account != input.account {
        return Err(Failure::Undecided(format!(
            "lbctl's AWS client uses the account {account}; set AWS_PROFILE to a profile of {}",
            input.account
        )));
    }
    let all = cloud.subnets().await?;
    let subnets = input.subnets.iter().map(|id| {
        let subnet = all.iter().find(|subnet| &subnet.id == id).cloned();
        subnet.ok_or_else(|| Failure::Undecided(format!("lbctl's AWS client does not find {id}")))
    });
    Ok(TestAccount {
        cloud,
        subnets: subnets.collect::<Outcome<_>>()?,
        prefix: input.prefix,
        target_address: input.target_address,
        target_security_group: input.target_security_group,
        pause: Duration::from_secs_f64(input.pause_seconds),
        timeout: Duration::from_secs_f64(input.timeout_seconds),
    })
}

#[tokio::test]
#[ignore = "scripts/trial runs it"]
async fn the_account_of_a_trial_keeps_the_contract() {
    let input = std::env::var("LBCTL_TRIAL").expect("only scripts/trial can run this test");
    let input = serde_json::from_str(&input).unwrap();
    let aws = SdkApi::new(&Config::default(), None);
    let prepare = async {
        let account = read_account(&aws, input).await?;
        let created = account.create_resources().await?;
        Ok((account, created))
    };
    let prepared = report("lbctl's AWS client creates the contract suite's resources", prepare);
    let (account, created) = prepared.await.expect("the suite has no resources to check");

    let mut cases = account.cases_before_deletion(&created);
    cases.push(account.case_of_deletion(&created));
    for case in &cases {
        print(case.text, &State::Waiting);
    }
    let mut unconfirmed = Vec::new();
    for case in cases {
        if report(case.text, case.check).await.is_none() {
            unconfirmed.push(case.text);
        }
    }
    assert!(unconfirmed.is_empty(), "these cases were not confirmed: {unconfirmed:#?}");
}
