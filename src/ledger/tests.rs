//! Tests what every store must do, and how each store handles errors.

use std::{fs, path::Path, time::Duration};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tempfile::tempdir;

use super::{Edit, Entry, LedgerWriter, Ownership, *};
use crate::{
    k8s::client::{
        lab,
        lab::{Fault, Link},
    },
    model::{Key, LedgerId},
};

fn web() -> Owner {
    "shop/web".parse().unwrap()
}

fn listener(port: u16) -> Vec<Edit> {
    vec![Edit::put(&Key::listener(port), Entry::new(port.to_string(), None, Ownership::Shared))]
}

fn without_waiting() -> Candidate {
    Candidate::command("apply", Duration::ZERO)
}

async fn lock(ledger: &Ledger) -> Locked {
    ledger.lock(&without_waiting(), &|_| {}).await.unwrap()
}

async fn listeners_stored(ledger: &Ledger) -> usize {
    ledger.read().await.unwrap().by_owner.get(&web()).map_or(0, |record| record.resources.len())
}

async fn keeps_the_contract(ledger: Ledger) {
    assert!(ledger.read().await.unwrap().by_owner.is_empty());
    let (locked, web) = (lock(&ledger).await, web());
    try_join_all((1..=10).map(|port| locked.record(&web, listener(port)))).await.unwrap();
    let undo = locked.record(&Owner::Cluster, listener(1)).await.unwrap();
    assert_eq!(listeners_stored(&ledger).await, 10);
    assert_eq!(ledger.read().await.unwrap(), *locked.records());

    locked.record(&Owner::Cluster, undo).await.unwrap();
    assert_eq!(ledger.read().await.unwrap().cluster(), None);

    let refusal = ledger.lock(&without_waiting(), &|_| {}).await.err().unwrap().to_string();
    assert!(refusal.contains(&format!("is locked by {}", without_waiting().name)), "{refusal}");

    let waiting = Candidate::command("adopt", Duration::from_secs(3600));
    let (next, ()) = tokio::join!(ledger.lock(&waiting, &|_| {}), locked.unlock());
    assert_eq!(next.unwrap().records(), locked.records());
    assert_ne!(locked.records().ledger, LedgerId::not_yet_known());
    assert!(locked.check_lock().is_err());
    assert!(locked.record(&web, vec![Edit::Clear]).await.is_err());
    assert_eq!(listeners_stored(&ledger).await, 10);
}

#[tokio::test]
async fn a_directory_keeps_the_contract() {
    keeps_the_contract(Ledger::in_directory(tempdir().unwrap().path().join("a/b"))).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_namespace_keeps_the_contract() {
    let (cluster, namespace) = lab::cluster().await;
    keeps_the_contract(Ledger::in_cluster(&cluster, &namespace)).await;
}

#[tokio::test]
async fn reading_makes_no_directory() {
    let parent = tempdir().unwrap();
    let records = Ledger::in_directory(parent.path().join("state")).read().await.unwrap();
    assert_eq!(records, Records::empty(LedgerId::not_yet_known()));
    assert_eq!(parent.path().read_dir().unwrap().count(), 0);
}

fn first_version() -> Ledger {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    Ledger::in_directory(root.join("tests/fixtures/formats/ledger-v1"))
}

#[tokio::test]
async fn a_copy_is_the_same_ledger_and_is_made_only_once() {
    let parent = tempdir().unwrap();
    let path = parent.path().join("rehearsal/ledger");
    first_version().copy_into(&path).await.unwrap();
    let copy = Ledger::in_directory(&path);
    assert_eq!(copy.read().await.unwrap(), first_version().read().await.unwrap());

    lock(&copy).await.record(&web(), vec![Edit::Clear]).await.unwrap();
    first_version().copy_into(&path).await.unwrap();
    assert_eq!(listeners_stored(&copy).await, 0);
}

#[tokio::test]
async fn a_ledger_of_the_first_version_opens() {
    let records = first_version().read().await.unwrap();
    assert_eq!(&*records.ledger, "5f0c1d7e9a3b4c68b2e4d1a7c9f03e56");
    assert_eq!(records.by_owner.keys().collect::<Vec<_>>(), [&web(), &Owner::Cluster]);
    assert_eq!(records.by_owner[&web()].load_balancer().unwrap().ownership, Ownership::Shared);
}

#[tokio::test]
async fn a_ledger_of_the_second_version_opens() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/ledger-v2");
    let records = Ledger::in_directory(path).read().await.unwrap();
    for record in [&records.by_owner[&web()], &records.by_owner[&Owner::Cluster]] {
        assert_eq!(record.ledger.as_ref(), Some(&records.ledger));
        assert_eq!(record.location.as_ref().unwrap().region, "eu-west-1");
    }
}

#[tokio::test]
async fn damage_is_named_and_left_as_it_is() {
    let directory = tempdir().unwrap();
    let ledger = Ledger::in_directory(directory.path());
    let locked = lock(&ledger).await;
    locked.record(&web(), listener(80)).await.unwrap();
    locked.unlock().await;
    let path = directory.path().join("records/shop.web.json");
    let intact = fs::read_to_string(&path).unwrap();
    for (damaged, message) in [
        (intact.replace("\"shared\"", "\"mine\""), "shop.web.json:9: the ledger is corrupt"),
        (intact.replace("shop/web", "shop/api"), "it holds the record of shop/api"),
        (String::new(), "shop.web.json:1: the ledger is corrupt"),
    ] {
        fs::write(&path, &damaged).unwrap();
        let locked = lock(&ledger).await;
        let error = locked.record(&web(), listener(81)).await.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
        locked.record(&Owner::Cluster, listener(1)).await.unwrap();
        locked.unlock().await;
    }

    fs::write(&path, intact.replace("\"version\": 2", "\"version\": 3, \"more\": 1")).unwrap();
    let error = ledger.read().await.unwrap_err().to_string();
    assert!(error.contains("a newer lbctl wrote this"), "{error}");

    fs::write(&path, intact).unwrap();
    fs::write(path.with_extension("draft"), "{ left by a cra").unwrap();
    assert_eq!(listeners_stored(&ledger).await, 1);
    fs::remove_file(directory.path().join("ledger.json")).unwrap();
    let error = ledger.read().await.unwrap_err().to_string();
    assert!(error.contains("ledger.json: the ledger is corrupt"), "{error}");
}

#[tokio::test]
async fn a_name_cannot_lead_out_of_the_directory() {
    let directory = tempdir().unwrap();
    let locked = lock(&Ledger::in_directory(directory.path())).await;
    let owner = Owner::Service(crate::model::ServiceId::new("..", "web"));
    assert!(locked.record(&owner, listener(80)).await.is_err());
    assert!(locked.records().by_owner.is_empty());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_lost_reply_loses_no_edit() {
    let (cluster, namespace) = lab::cluster().await;
    let (link, linked) = Link::to(&cluster);
    let ledger = Ledger::in_cluster(&linked, &namespace);
    let locked = lock(&ledger).await;
    for (edits, stored) in [(listener(1), 1), (listener(2), 2), (vec![Edit::Clear], 0)] {
        link.set(Fault::LoseReply("configmaps"));
        locked.record(&web(), edits).await.unwrap();
        assert_eq!((listeners_stored(&ledger).await, link.fault()), (stored, None));
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_new_label_is_kept_and_a_changed_record_stops_the_writer() {
    let (cluster, namespace) = lab::cluster().await;
    let (ledger, name) = (Ledger::in_cluster(&cluster, &namespace), "lbctl.shop.web");
    let maps = Api::<ConfigMap>::namespaced(cluster.client(), &namespace);
    let patch = async |change: Value| {
        maps.patch(name, &PatchParams::default(), &Patch::Merge(change)).await.unwrap()
    };
    let locked = lock(&ledger).await;
    locked.record(&web(), listener(1)).await.unwrap();
    let earlier = patch(json!({"metadata": {"labels": {"backup": "daily"}}})).await;
    locked.record(&web(), listener(2)).await.unwrap();

    let restored = patch(json!({"data": earlier.data})).await;
    assert_eq!(restored.metadata.labels.unwrap()["backup"], "daily");
    let error = locked.record(&web(), listener(3)).await.unwrap_err().to_string();
    assert!(error.contains("did not hold the lock"), "{error}");
    assert!(locked.check_lock().is_err());
    assert_eq!(listeners_stored(&ledger).await, 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_writer_stops_when_its_lock_lapses() {
    let (cluster, namespace) = lab::cluster().await;
    let (link, linked) = Link::to(&cluster);
    let candidate = without_waiting().with_lease(Duration::from_secs(2));
    let locked = Ledger::in_cluster(&linked, &namespace).lock(&candidate, &|_| {}).await.unwrap();
    link.set(Fault::Cut);
    locked.lapsed().await;
    assert_eq!(locked.record(&web(), listener(1)).await, Err(LedgerError::Lapsed.into()));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_missing_namespace_says_how_to_make_it() {
    let ledger = Ledger::in_cluster(&lab::cluster().await.0, "absent");
    assert!(ledger.read().await.unwrap().by_owner.is_empty());
    let error = ledger.lock(&without_waiting(), &|_| {}).await.err().unwrap().to_string();
    assert!(error.contains("kubectl create namespace absent"), "{error}");
}
