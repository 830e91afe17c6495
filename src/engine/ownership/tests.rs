use super::*;

const CREATED: Ownership = Ownership::Created(OnDelete::Delete);
const CREATED_RETAINED: Ownership = Ownership::Created(OnDelete::Retain);
const ADOPTED: Ownership = Ownership::Adopted(OnDelete::Delete);
const ADOPTED_RETAINED: Ownership = Ownership::Adopted(OnDelete::Retain);
const SHARED: Ownership = Ownership::Shared;

/// These tags name the identity of [`identity`].
const LBCTL: &str = "lbctl.io/cluster=prod,lbctl.io/service=shop/web,lbctl.io/ledger=one";

fn config() -> Config {
    Config {
        cluster: "prod".into(),
        former_clusters: ["old".to_owned()].into(),
        ..Config::default()
    }
}

fn identity(config: &Config) -> Identity<'_> {
    Identity::new(config, (&ServiceId::new("shop", "web")).into(), &"one".into())
}

/// A later pair replaces an earlier one that has the same key.
fn tags(pairs: &[&str]) -> Tags {
    let pairs =
        pairs.iter().flat_map(|text| text.split(',')).filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[test]
fn ownership_comes_from_the_record_then_the_tags_then_the_request() {
    let (delete, retain) = (Some(OnDelete::Delete), Some(OnDelete::Retain));
    let table: [(Option<Ownership>, &[&str], _, _); 10] = [
        (None, &[], None, SHARED),
        (None, &[], retain, ADOPTED_RETAINED),
        (None, &[LBCTL], None, CREATED),
        (None, &[LBCTL], retain, CREATED),
        (None, &[LBCTL, "lbctl.io/cluster=old"], None, CREATED),
        (None, &[LBCTL, "lbctl.io/adopted=delete"], None, ADOPTED),
        (None, &[LBCTL, "lbctl.io/adopted=typo"], None, ADOPTED_RETAINED),
        (None, &[LBCTL, "lbctl.io/service=shop/api"], delete, SHARED),
        (Some(SHARED), &[LBCTL], None, SHARED),
        (Some(ADOPTED_RETAINED), &[], delete, ADOPTED),
    ];
    let config = config();
    for (recorded, pairs, requested, expected) in table {
        let tagged_for = identity(&config).tagged_for(&tags(pairs));
        assert_eq!(resolve(recorded, &tagged_for, requested), expected, "{recorded:?} {pairs:?}");
    }
}

#[test]
fn an_annotation_can_retain_an_adopted_resource_but_not_make_it_deletable() {
    let table = [
        (CREATED, Some(OnDelete::Retain), CREATED_RETAINED),
        (CREATED_RETAINED, None, CREATED),
        (ADOPTED, Some(OnDelete::Retain), ADOPTED_RETAINED),
        (ADOPTED_RETAINED, Some(OnDelete::Delete), ADOPTED_RETAINED),
        (SHARED, Some(OnDelete::Delete), SHARED),
    ];
    for (ownership, stated, expected) in table {
        assert_eq!(with_on_delete(ownership, stated), expected, "{ownership:?} {stated:?}");
    }
}

#[test]
fn consent_comes_from_an_operator_an_assignment_or_an_allowance() {
    let table = [
        ("", false),
        ("lbctl.io/allow=prod", true),
        ("lbctl.io/allow=old/shop", true),
        ("lbctl.io/allow=dev prod/shop/web", true),
        ("lbctl.io/allow=prod/shop/api", false),
        ("lbctl.io/allow=dev/shop", false),
        ("elbv2.k8s.aws/cluster=prod,service.k8s.aws/stack=shop/web", true),
        ("elbv2.k8s.aws/cluster=prod,service.k8s.aws/stack=shop/api", false),
    ];
    let config = config();
    for (pairs, expected) in table {
        let has_consent =
            |operator| identity(&config).has_consent(&tags(&[pairs]), ["id", "edge"], operator);
        assert_eq!((has_consent(false), has_consent(true)), (expected, true), "{pairs}");
    }
}

#[test]
fn only_tags_that_name_this_service_and_do_not_retain_confirm_a_delete() {
    let shared = "kubernetes.io/cluster/prod=shared";
    let table: [(&[&str], _, _); 9] = [
        (&[LBCTL], false, TagEvidence::Deletable),
        (&[LBCTL, "lbctl.io/cluster=renamed"], false, TagEvidence::Deletable),
        (&[LBCTL, shared, "lbctl.io/orphaned=true"], false, TagEvidence::Deletable),
        (&[LBCTL, shared], false, TagEvidence::Retained),
        (&[LBCTL, "lbctl.io/adopted=retain"], false, TagEvidence::Retained),
        (&[LBCTL, "lbctl.io/on-delete=retain"], false, TagEvidence::Retained),
        (&[shared], false, TagEvidence::Released),
        (&[], false, TagEvidence::Missing),
        (&[], true, TagEvidence::NeverTagged),
    ];
    let config = config();
    for (pairs, is_untagged, expected) in table {
        let evidence =
            identity(&config).tag_evidence(Kind::LoadBalancer, &tags(pairs), is_untagged);
        assert_eq!(evidence, expected, "{pairs:?}");
    }
}

#[test]
fn a_removal_deletes_only_what_is_deletable_confirmed_and_unused() {
    let facts = |ownership| RemovalFacts {
        ownership,
        is_orphan: false,
        retains: false,
        is_delete_confirmed: true,
        can_be_tagged: true,
    };
    // Each row has the removal when nobody else uses the resource, and then when somebody does.
    let table = [
        (facts(CREATED), Removal::Delete, Removal::Orphan),
        (facts(ADOPTED), Removal::Delete, Removal::Orphan),
        (facts(CREATED_RETAINED), Removal::Keep, Removal::Keep),
        (facts(ADOPTED_RETAINED), Removal::Keep, Removal::Keep),
        (facts(SHARED), Removal::Restore, Removal::Restore),
        (RemovalFacts { is_orphan: true, ..facts(SHARED) }, Removal::Delete, Removal::Restore),
        (RemovalFacts { retains: true, ..facts(CREATED) }, Removal::Keep, Removal::Keep),
        (
            RemovalFacts { is_delete_confirmed: false, ..facts(CREATED) },
            Removal::Keep,
            Removal::Keep,
        ),
        (
            RemovalFacts { can_be_tagged: false, ..facts(ADOPTED) },
            Removal::Delete,
            Removal::Restore,
        ),
    ];
    for (facts, if_unused, if_used) in table {
        let removals = (on_removal(facts, || false), on_removal(facts, || true));
        assert_eq!(removals, (if_unused, if_used), "{facts:?}");
    }
}
