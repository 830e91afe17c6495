use super::{SERVICE_BASIS, *};
use crate::{
    engine::{Consent, Draft, Goal, Options, Plan, Scope, Verb},
    ledger::Records,
    model::{Change, Field, FieldKind, Kind, LedgerId, Owner, Resource, ServiceId, tags},
};

const FIRST_VERSION: &str = include_str!("../../../tests/fixtures/formats/plan-v1.toml");

fn plan(ledger: &str, more: impl FnOnce(&mut Draft<()>)) -> Plan<()> {
    let mut web = Draft::new((&ServiceId::new("shop", "web")).into());
    web.output.section.basis.insert("load balancer edge".into(), "0123456789abcdef".into());
    let edge = Resource::existing(Kind::LoadBalancer, "edge", "arn:edge", None);
    let tag = Change::adding(Field::new(FieldKind::Tag, tags::LEDGER), ledger);
    web.step(Verb::Adopt, &edge, "").changes([tag]).add();
    more(&mut web);
    let (account, region) = (Some("111122223333".into()), Some("eu-west-1".into()));
    Plan::assemble(Scope { account, region, cluster: "prod".into(), ledger: ledger.into() }, [web])
}

fn parse(text: &str) -> Result<Saved, InputError> {
    Saved::parse(&Source::new("plan.toml", text))
}

fn staleness(then: &Plan<()>, now: &Plan<()>) -> Option<String> {
    let records = Records::empty(now.scope.ledger.clone());
    Outline::of(then).check(now, &records).err().map(|stale| stale.to_string())
}

#[test]
fn a_change_to_the_stored_form_raises_the_version() {
    crate::generated::check_frozen_schema::<Saved>(&format!("plan-v{VERSION}"));
}

#[test]
fn the_first_version_is_held_only_to_what_it_recorded() {
    let mut now = plan("one", |web| {
        drop(web.output.section.basis.insert(SERVICE_BASIS.into(), "new".into()))
    });
    now.steps[0].implied.push(Change::adding(Field::setting("vpc"), "vpc-1"));
    let (saved, records) = (parse(FIRST_VERSION).unwrap(), Records::empty("one".into()));
    assert_eq!(saved.check(&now, &records), Ok(()));
    assert!(Saved { version: 2, ..saved.clone() }.check(&now, &records).is_err());
    now.steps[0].changes.clear();
    assert!(saved.check(&now, &records).is_err());
}

#[test]
fn the_first_version_is_still_read() {
    let request = PlanRequest {
        goal: Goal::Serve,
        live: false,
        files: vec!["app.yaml".into()],
        services: [ServiceId::new("shop", "web")].into(),
        terraform_state: vec!["terraform.tfstate".into()],
        options: Options { consent: Consent::Operator, no_tags: true, ..Options::default() },
    };
    let saved = Saved::new(&plan("one", |_| ()), request, None, 1);
    assert_eq!(parse(FIRST_VERSION), Ok(Saved { version: 1, ..saved.clone() }));
    assert_eq!(parse(&saved.to_toml().unwrap()), Ok(saved));
}

#[test]
fn a_newer_or_damaged_file_is_refused() {
    let newer = parse("version = 3\nnovel = true").unwrap_err();
    assert!(newer.message.contains("upgrade lbctl"), "{newer}");
    let damaged = parse(&FIRST_VERSION.replace("live =", "alive =")).unwrap_err();
    assert_eq!(damaged.line, Some(7), "{damaged}");
}

#[test]
fn targets_and_waits_may_differ() {
    let now = plan("one", |web| {
        let target_group = Resource::new(Kind::TargetGroup, "web");
        let target = Change::adding(Field::new(FieldKind::Target, "10.0.1.7:80"), "");
        web.step(Verb::Update, &target_group, "").changes([target]).add();
        web.step(Verb::Wait, &target_group, "").add();
    });
    assert_eq!(staleness(&plan("one", |_| ()), &now), None);
}

#[test]
fn any_other_difference_is_named() {
    let then = plan("one", |_| ());
    let deleting =
        plan("one", |web| _ = web.step(Verb::Delete, &Resource::new(Kind::Listener, 80), "").add());
    for (then, now, difference) in [
        (&then, &deleting, "shop/web: delete listener 80 was not in the plan"),
        (&deleting, &then, "shop/web: delete listener 80 is no longer planned"),
        (&then, &plan("two", |_| ()), "it was made for ledger one, and this is ledger two"),
        (
            &then,
            &plan("one", |web| web.output.section.basis.clear()),
            "shop/web: load balancer edge has changed",
        ),
    ] {
        let expected = format!("the plan is stale, so nothing was changed:\n  {difference}");
        assert_eq!(staleness(then, now), Some(expected));
    }
}

#[test]
fn a_plan_from_before_its_ledger_fits_only_an_empty_one() {
    let (then, now) = (plan(&LedgerId::not_yet_known(), |_| ()), plan("one", |_| ()));
    assert_eq!(staleness(&then, &now), None);
    let used = Records {
        by_owner: [(Owner::Cluster, Default::default())].into(),
        ..Records::empty("one".into())
    };
    assert!(Outline::of(&then).check(&now, &used).is_err());
}
