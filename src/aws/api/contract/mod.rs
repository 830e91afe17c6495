//! Tests what every [`AwsApi`] must do.
//!
//! The suite runs against the snapshot, and against the SDK in the lab. Both must end up with the
//! same resources, so that the two implementations cannot drift apart.
//!
//! `scripts/trial` also runs the test cases in [`cases`] in a real account. So those cases write
//! only to resources that the suite or the trial created, and they wait for AWS. A case that needs
//! anything else, such as a certificate or an instance, belongs in [`lab`].

mod account;
mod cases;
mod deletion;
mod lab;
mod listeners;
mod load_balancers;
mod requests;
mod resources;
mod security_groups;
mod tags_and_attributes;
mod target_groups;
mod trial;

use std::process::Command;

use self::{account::Outcome, lab::LabAccount};
use super::{
    AwsApi, SdkApi,
    snapshot::{Inventory, Snapshot, capture},
};
use crate::config::Config;

/// Runs the whole suite, and returns the account's resources from before they were deleted.
async fn check_contract(cloud: &dyn AwsApi) -> Outcome<String> {
    let lab = LabAccount::read(cloud).await?;
    lab.the_network_is_read_by_every_selector().await?;
    let created = lab.account.create_resources().await?;
    lab.new_resources_have_exactly_the_default_attributes(&created).await?;
    for case in lab.account.cases_before_deletion(&created) {
        case.check.await.unwrap_or_else(|failure| panic!("{}: {failure}", case.text));
    }
    let public = lab.run_cases(&created).await?;
    let before_deletion = describe_without_ids(capture(cloud).await?);
    lab.a_deleted_load_balancer_frees_its_elastic_ip(&public).await?;
    lab.account.case_of_deletion(&created).check.await?;
    Ok(before_deletion)
}

/// Returns the inventory as text, without the ids that each implementation generates for itself.
fn describe_without_ids(mut inventory: Inventory) -> String {
    for load_balancer in inventory.load_balancers.values_mut() {
        load_balancer.arn = "".into();
        load_balancer.dns_name.clear();
        load_balancer.listeners.values_mut().for_each(|listener| listener.arn = "".into());
    }
    inventory.target_groups.values_mut().for_each(|target_group| target_group.arn = "".into());
    let names: Vec<_> = inventory
        .security_groups
        .iter()
        .map(|(id, security_group)| (id.to_string(), security_group.name.clone()))
        .collect();
    let mut security_groups = Vec::from_iter(inventory.security_groups.into_values());
    security_groups
        .sort_by_key(|security_group| (security_group.vpc.clone(), security_group.name.clone()));
    let text =
        format!("{:#?}", (inventory.load_balancers, inventory.target_groups, security_groups));
    names.iter().fold(text, |text, (id, name)| text.replace(id, name))
}

#[tokio::test]
async fn the_snapshot_keeps_the_contract() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/contract.toml");
    check_contract(&Snapshot::open(file.as_ref()).unwrap()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn in_the_lab_the_sdk_keeps_the_contract_and_agrees_with_the_snapshot() {
    // The script refuses to run outside the lab, so this test can never reach a real account.
    let seeded = Command::new("python").args(["-m", "contract"]).status().unwrap();
    assert!(seeded.success());
    let mut config = Config::default();
    config.aws.rate = "1000".parse().unwrap();
    let aws = SdkApi::new(&config, None);
    let snapshot = Snapshot::new(capture(&aws).await.unwrap());

    let real = check_contract(&aws).await.unwrap();
    let recorded = check_contract(&snapshot).await.unwrap();
    let diff = similar::TextDiff::from_lines(&real, &recorded);
    assert!(real == recorded, "{}", diff.unified_diff().header("lab", "snapshot"));
}
