//! What every [`Cloud`] must do. One suite runs against the snapshot and against the SDK in the
//! lab, and the two must end up holding the same, so that they cannot drift apart.

mod balancers;
mod groups;
mod site;

use std::process::Command;

use self::site::Site;
use super::{
    Aws, Cloud,
    snapshot::{Estate, Snapshot, capture},
};
use crate::config::Config;

/// Runs the whole suite, and returns what the cloud held at its fullest.
async fn hold_to_contract(cloud: &dyn Cloud) -> String {
    let site = Site::survey(cloud).await;
    site.the_network_is_read_by_every_selector().await;
    let front = site.groups_are_made_once_and_found().await;
    site.rules_change_whole_or_not_at_all(&front).await;
    let balancer = site.balancers_are_made_once_and_found(&front).await;
    site.balancers_change_only_as_aws_allows(&balancer, &front).await;
    let [web, spare] = site.target_groups_are_made_once_and_found().await;
    let listener = site.listeners_need_a_group_that_fits(&balancer, &web, &spare).await;
    site.certificates_come_and_go(&listener).await;
    site.targets_come_and_go(&web, &spare).await;
    site.tags_and_attributes_change_key_by_key(&[&balancer, &listener, &web], &front).await;
    let fullest = portrait(capture(cloud).await.unwrap());
    site.what_is_held_cannot_be_deleted(&balancer, &web, &front).await;
    fullest
}

/// The estate without the ids that each cloud makes up for itself.
fn portrait(mut estate: Estate) -> String {
    for balancer in estate.load_balancers.values_mut() {
        balancer.arn = "".into();
        balancer.dns_name.clear();
        balancer.listeners.values_mut().for_each(|listener| listener.arn = "".into());
    }
    estate.target_groups.values_mut().for_each(|group| group.arn = "".into());
    let names: Vec<_> =
        estate.security_groups.iter().map(|(id, it)| (id.to_string(), it.name.clone())).collect();
    let mut groups = Vec::from_iter(estate.security_groups.into_values());
    groups.sort_by_key(|group| (group.vpc.clone(), group.name.clone()));
    let text = format!("{:#?}", (estate.load_balancers, estate.target_groups, groups));
    names.iter().fold(text, |text, (id, name)| text.replace(id, name))
}

#[tokio::test]
async fn the_snapshot_keeps_the_contract() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/contract.toml");
    hold_to_contract(&Snapshot::open(file.as_ref()).unwrap()).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn in_the_lab_the_sdk_keeps_the_contract_and_agrees_with_the_snapshot() {
    // The script refuses to run outside the lab, so this test can never reach a real account.
    let seeded = Command::new("python").args(["-m", "contract"]).status().unwrap();
    assert!(seeded.success());
    let mut config = Config::default();
    config.aws.rate = "1000".parse().unwrap();
    let aws = Aws::new(&config, None);
    let snapshot = Snapshot::new(capture(&aws).await.unwrap());

    let (real, recorded) = (hold_to_contract(&aws).await, hold_to_contract(&snapshot).await);
    let diff = similar::TextDiff::from_lines(&real, &recorded);
    assert!(real == recorded, "{}", diff.unified_diff().header("lab", "snapshot"));
}
