use super::{Cause, FieldValues, Merge, Merged, *};
use crate::{
    ledger::{Claim, Entry, OnDelete, Ownership},
    model::{Field, FieldKind},
};

const CREATED: Ownership = Ownership::Created(OnDelete::Delete);

/// One field of one resource, which both lbctl and another tool change.
struct History {
    kind: FieldKind,
    entry: Entry,
    cloud: Option<String>,
    force: bool,
}

impl History {
    fn new(kind: FieldKind, ownership: Ownership, found: Option<&str>) -> Self {
        let entry = Entry::new("edge", Some("arn"), ownership);
        Self { kind, entry, cloud: found.map(str::to_owned), force: false }
    }

    fn plan(&self, desired: Option<&str>, others: &[&Entry]) -> Merged<&'static str> {
        let values = FieldValues {
            desired: desired.map(str::to_owned),
            observed: self.cloud.clone(),
            default: (!self.kind.has_members()).then(|| "default".to_owned()),
        };
        Merge { others, force: self.force, ..Merge::new(&self.entry) }
            .fields(self.kind, [("key", values)])
    }

    fn claim(&mut self, claim: Option<Claim>) {
        self.entry.claims =
            claim.map(|claim| (Field::new(self.kind, "key"), claim)).into_iter().collect();
    }

    /// Applies the plan, checks that the next plan is empty, and returns the write's cause.
    fn apply_beside(&mut self, desired: Option<&str>, others: &[&Entry]) -> Option<Cause> {
        let Merged { mut writes, mut claim_updates, .. } = self.plan(desired, others);
        if let Some(update) = claim_updates.pop() {
            self.claim(update.claim);
        }
        let cause = writes.pop().map(|write| {
            self.cloud = write.change.desired;
            self.claim(write.claim);
            write.cause
        });
        let next = self.plan(desired, others);
        assert_eq!((next.writes, next.claim_updates), (vec![], vec![]));
        cause
    }

    fn apply(&mut self, desired: Option<&str>) -> Option<Cause> {
        self.apply_beside(desired, &[])
    }

    fn set_by_another_tool(&mut self, value: Option<&str>) {
        self.cloud = value.map(str::to_owned);
    }
}

#[test]
fn an_equal_value_is_neither_written_nor_claimed() {
    let mut field = History::new(FieldKind::Attribute, Ownership::Shared, Some("a"));
    assert_eq!(field.apply(Some("a")), None);
    assert_eq!(field.plan(Some("b"), &[]).conflicts.len(), 1);
}

#[test]
fn a_member_is_added_and_removed_again() {
    let mut tag = History::new(FieldKind::Tag, Ownership::Shared, None);
    assert_eq!(tag.apply(Some("web")), Some(Cause::Change));
    assert_eq!(tag.apply(None), Some(Cause::Unset));
    assert_eq!(tag.cloud, None);
}

#[test]
fn drift_is_told_from_a_change() {
    let mut field = History::new(FieldKind::Attribute, CREATED, Some("default"));
    assert_eq!(field.apply(Some("a")), Some(Cause::Change));
    field.set_by_another_tool(Some("x"));
    assert_eq!(field.apply(Some("a")), Some(Cause::Drift));
    assert_eq!(field.apply(Some("b")), Some(Cause::Change));
}

#[test]
fn a_forced_field_returns_to_its_first_prior_value() {
    let mut field = History::new(FieldKind::Attribute, Ownership::Shared, Some("theirs"));
    field.force = true;
    assert_eq!(field.apply(Some("a")), Some(Cause::Forced));
    field.force = false;
    field.apply(Some("b"));
    field.apply(None);
    assert_eq!(field.cloud.as_deref(), Some("theirs"));
}

#[test]
fn on_a_created_resource_a_field_returns_to_its_default() {
    let mut field = History::new(FieldKind::Attribute, CREATED, Some("by hand"));
    field.apply(Some("a"));
    field.apply(None);
    assert_eq!(field.cloud.as_deref(), Some("default"));
}

#[test]
fn a_field_changed_since_is_left_and_forgotten() {
    let mut field = History::new(FieldKind::Attribute, CREATED, Some("default"));
    field.apply(Some("a"));
    field.set_by_another_tool(Some("x"));
    assert_eq!(field.apply(None), None);
    assert_eq!((field.cloud.as_deref(), field.entry.claims.len()), (Some("x"), 0));
}

#[test]
fn lbctl_stops_setting_a_tag_that_is_reverted_again_and_again() {
    let mut tag = History::new(FieldKind::Tag, Ownership::Shared, None);
    for _ in 0..=MOST_REVERTS {
        assert!(tag.apply(Some("shared")).is_some());
        tag.set_by_another_tool(None);
    }
    assert_eq!(tag.plan(Some("shared"), &[]).contested.len(), 1);
    tag.force = true;
    assert_eq!(tag.apply(Some("shared")), Some(Cause::Drift));
}

#[test]
fn a_write_that_never_landed_still_leaves_the_field_lbctls() {
    let mut field = History::new(FieldKind::Attribute, CREATED, Some("default"));
    field.apply(Some("a"));
    let intent = field.plan(Some("b"), &[]).writes[0].intent();
    field.claim(intent);
    field.apply(None);
    assert_eq!(field.cloud.as_deref(), Some("default"));
}

#[test]
fn the_last_of_two_services_removes_what_both_want() {
    let mut first = History::new(FieldKind::Tag, Ownership::Shared, None);
    first.apply(Some("shared"));
    let mut second = History::new(FieldKind::Tag, Ownership::Shared, Some("shared"));
    second.apply_beside(Some("shared"), &[&first.entry]);
    assert_eq!(second.plan(Some("other"), &[&first.entry]).conflicts.len(), 1);
    assert_eq!(first.apply_beside(None, &[&second.entry]), None);
    second.apply_beside(None, &[&first.entry]);
    assert_eq!(second.cloud, None);
}

#[test]
fn a_target_that_was_found_leaves_with_its_endpoint() {
    let mut target = History::new(FieldKind::Target, Ownership::Shared, Some(""));
    assert_eq!(target.apply(Some("")), None);
    assert_eq!(target.apply(None), Some(Cause::Unset));
    assert_eq!(target.cloud, None);
}

#[test]
fn a_set_forgets_members_that_are_gone_and_spares_the_unclaimed() {
    let mut entry = Entry::new("web", Some("arn"), CREATED);
    for name in ["gone", "old"] {
        entry.claims.insert(Field::new(FieldKind::Target, name), Claim::default());
    }
    let merged = Merge::new(&entry).set(FieldKind::Target, &["new"], &["old", "theirs"]);
    let writes: Vec<_> = merged.writes.iter().map(|write| (write.key, write.removes())).collect();
    assert_eq!(writes, [("new", false), ("old", true)]);
    assert_eq!(merged.claim_updates.len(), 1);
    assert_eq!(&*merged.claim_updates[0].change.field.name, "gone");
}
