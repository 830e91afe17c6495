//! Tests what every [`AwsApi`] must do.
//!
//! One suite runs against the snapshot, and against the SDK in the lab. Both must end up with the
//! same resources, so that the two implementations cannot drift apart.

mod account;
mod limits;
mod load_balancers;
mod security_groups;

use std::process::Command;

use self::account::TestAccount;
use super::{
    AwsApi, SdkApi,
    snapshot::{Inventory, Snapshot, capture},
};
use crate::config::Config;

/// Runs the whole suite, and returns the account's resources from before they were deleted.
async fn check_contract(cloud: &dyn AwsApi) -> String {
    let account = TestAccount::read(cloud).await;
    account.the_network_is_read_by_every_selector().await;
    let frontend = account.security_groups_are_made_once_and_found().await;
    account.rules_change_whole_or_not_at_all(&frontend).await;
    let load_balancer = account.load_balancers_are_made_once_and_found(&frontend).await;
    account.load_balancers_change_only_as_aws_allows(&load_balancer, &frontend).await;
    let [web, spare] = account.target_groups_are_made_once_and_found().await;
    let listener =
        account.listeners_need_a_target_group_that_fits(&load_balancer, &web, &spare).await;
    account.certificates_come_and_go(&listener).await;
    account.targets_come_and_go(&web, &spare).await;
    account
        .tags_and_attributes_change_key_by_key(&[&load_balancer, &listener, &web], &frontend)
        .await;
    account.rules_that_emulators_tend_to_miss().await;
    let before_deletion = describe_without_ids(capture(cloud).await.unwrap());
    account.what_is_in_use_cannot_be_deleted(&load_balancer, &web, &frontend).await;
    before_deletion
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
    check_contract(&Snapshot::open(file.as_ref()).unwrap()).await;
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

    let (real, recorded) = (check_contract(&aws).await, check_contract(&snapshot).await);
    let diff = similar::TextDiff::from_lines(&real, &recorded);
    assert!(real == recorded, "{}", diff.unified_diff().header("lab", "snapshot"));
}
