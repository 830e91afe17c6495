//! Tests Leases on a real API server.

use parking_lot::Mutex;

use super::*;
use crate::k8s::client::{
    lab,
    lab::{Fault, Link},
};

const FOR_EVER: Duration = Duration::from_secs(3600);
const SHORT_LEASE: Duration = Duration::from_secs(2);

async fn acquire(cluster: &Cluster, namespace: &str, candidate: Candidate) -> LeaseGuard {
    Lease::new(cluster, namespace, "lock").acquire(&candidate, &|_| {}).await.unwrap()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_impatient_command_is_told_who_holds_the_lease() {
    let (cluster, namespace) = lab::cluster().await;
    let leader = acquire(&cluster, &namespace, Candidate::controller("replica_a")).await;
    let (lease, told) = (Lease::new(&cluster, &namespace, "lock"), Mutex::new(Vec::new()));
    let on_wait = |holder: &str| told.lock().push(holder.to_owned());

    let refusal = lease.acquire(&Candidate::command("apply", Duration::ZERO), &on_wait).await;
    assert!(matches!(refusal, Err(LeaseError::Held(holder)) if holder == "replica_a"));
    assert_eq!(*told.lock(), ["replica_a"]);
    assert!(!candidacy::is_wanted(&lease.get().await.unwrap()));
    assert!(leader.is_safe());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_leader_hears_that_a_command_wants_the_lease_and_hands_it_over() {
    let (cluster, namespace) = lab::cluster().await;
    let leader = acquire(&cluster, &namespace, Candidate::controller("a")).await;
    assert!(!leader.is_wanted());
    let yielding = async {
        leader.wanted().await;
        leader.release().await;
    };
    let asking = acquire(&cluster, &namespace, Candidate::command("adopt", FOR_EVER));
    let ((), command) = tokio::join!(yielding, asking);
    assert!(command.is_safe() && !leader.is_safe());

    command.release().await;
    assert!(acquire(&cluster, &namespace, Candidate::controller("a")).await.is_safe());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_holder_that_is_cut_off_stops_before_another_starts() {
    let (cluster, namespace) = lab::cluster().await;
    let (link, linked) = Link::to(&cluster);
    let first =
        acquire(&linked, &namespace, Candidate::controller("a").with_lease(SHORT_LEASE)).await;
    link.set(Fault::Cut);
    let second = acquire(&cluster, &namespace, Candidate::controller("b")).await;
    assert!(second.is_safe() && !first.is_safe());
    first.lapsed().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_holder_that_died_does_not_keep_out_an_impatient_command() {
    let (cluster, namespace) = lab::cluster().await;
    let crashing = Candidate::command("apply", Duration::ZERO).with_lease(SHORT_LEASE);
    drop(acquire(&cluster, &namespace, crashing).await);
    let next = acquire(&cluster, &namespace, Candidate::command("apply", Duration::ZERO)).await;
    assert!(next.is_safe());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_take_whose_reply_is_lost_still_counts() {
    let (cluster, namespace) = lab::cluster().await;
    let (link, linked) = Link::to(&cluster);
    link.set(Fault::LoseReply("leases"));
    assert!(acquire(&linked, &namespace, Candidate::controller("a")).await.is_safe());
    assert_eq!(link.fault(), None);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn deleting_the_lease_makes_the_guard_lapse() {
    let (cluster, namespace) = lab::cluster().await;
    let leader = acquire(&cluster, &namespace, Candidate::controller("a")).await;
    Lease::new(&cluster, &namespace, "lock").api.delete("lock", &Default::default()).await.unwrap();
    leader.lapsed().await;
    assert!(!leader.is_safe());
}
