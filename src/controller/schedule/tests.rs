use super::{choose::SERVICES_IN_A_BATCH, *};

const INTERVAL: Duration = Duration::from_secs(600);
const TARGETS: Work = Work::Shortcut { edited: false };
const EDIT: Work = Work::Shortcut { edited: true };

fn id(number: usize) -> ServiceId {
    ServiceId::new("shop", &format!("app-{number:03}"))
}

fn failed(error_class: ErrorClass, targets_failed: bool) -> ReconcileResult {
    ReconcileResult::Failed { error_class, targets_failed }
}

/// A scheduler with a clock that the test moves.
struct Fixture {
    scheduler: Scheduler,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        let now = Instant::now();
        Self { scheduler: Scheduler::new(INTERVAL, now), now }
    }

    fn each(
        &mut self,
        numbers: impl IntoIterator<Item = usize>,
        notify: fn(&mut Scheduler, &ServiceId, Instant),
    ) {
        numbers.into_iter().for_each(|number| notify(&mut self.scheduler, &id(number), self.now));
    }

    fn jobs(&mut self) -> Vec<Job> {
        std::iter::from_fn(|| self.scheduler.next(self.now)).collect()
    }

    fn only(&mut self, work: Work) -> Job {
        let mut jobs = self.jobs();
        assert_eq!(jobs.iter().map(|job| job.work).collect::<Vec<_>>(), [work]);
        jobs.remove(0)
    }

    fn end(&mut self, job: &Job, result: ReconcileResult) {
        let results: Vec<_> = job.services.iter().map(|id| (id.clone(), result)).collect();
        self.scheduler.finish(job, &results, self.now);
    }

    /// Sleeps as the controller does, and returns the next job and the seconds slept.
    fn sleep(&mut self) -> (Job, u64) {
        let began = self.now;
        loop {
            if let Some(job) = self.scheduler.next(self.now) {
                return (job, (self.now - began).as_secs());
            }
            self.now = self.scheduler.wake_at(self.now).expect("something is scheduled");
        }
    }

    fn delays(&mut self, result: ReconcileResult, count: usize) -> Vec<u64> {
        self.each([0], Scheduler::added_or_removed);
        let next_delay = |_| {
            let (job, seconds) = self.sleep();
            self.end(&job, result);
            seconds
        };
        (0..=count).map(next_delay).skip(1).collect()
    }
}

#[test]
fn after_a_restart_endpoints_go_first_then_edits_and_drift_last() {
    let mut fixture = Fixture::new();
    fixture.each(0..900, Scheduler::enqueue_drift_check);
    fixture.each([700], Scheduler::edited);
    fixture.each([800], Scheduler::endpoints_changed);
    let first: Vec<_> = fixture.jobs().into_iter().map(|job| (job.work, job.services)).collect();
    assert_eq!(first, [(TARGETS, vec![id(800)]), (EDIT, vec![id(700)])]);
    let (check, _) = fixture.sleep();
    assert_eq!((check.work, check.services.len()), (Work::DriftCheck, SERVICES_IN_A_BATCH));
}

#[test]
fn checks_keep_to_their_budget_and_come_round_again() {
    let mut fixture = Fixture::new();
    fixture.each(0..30, Scheduler::enqueue_drift_check);
    let mut checks = Vec::new();
    for _ in 0..3 {
        let (job, seconds) = fixture.sleep();
        checks.push((job.services.len(), seconds));
        fixture.end(&job, ReconcileResult::Done);
    }
    assert_eq!(checks, [(20, 2), (10, 20), (20, 580)]);
}

#[test]
fn an_edit_overtakes_a_running_check_whose_result_is_then_dropped() {
    let mut fixture = Fixture::new();
    fixture.each(0..2, Scheduler::enqueue_drift_check);
    let (check, _) = fixture.sleep();
    fixture.each([1], Scheduler::edited);
    let edit = fixture.only(EDIT);
    assert!(
        fixture.scheduler.is_result_valid(&check, &id(0))
            && !fixture.scheduler.is_result_valid(&check, &id(1))
    );
    fixture.end(&edit, ReconcileResult::Done);
    fixture.end(&check, ReconcileResult::Escalated);
    let repair = fixture.only(Work::Batch);
    assert_eq!((repair.cause, repair.services), (Cause::Drift, vec![id(0)]));
    assert_eq!(fixture.sleep().0.services, [id(1)], "it is still checked");
}

#[test]
fn a_burst_of_endpoint_changes_becomes_a_few_runs_and_its_end_is_served() {
    let mut fixture = Fixture::new();
    let mut runs = Vec::new();
    for change in 0..500 {
        fixture.each([0], Scheduler::endpoints_changed);
        for job in fixture.jobs() {
            runs.push(change);
            fixture.end(&job, ReconcileResult::Done);
        }
        fixture.now += Duration::from_millis(10);
    }
    assert_eq!(runs, [0, 301]);
    let (last, seconds) = fixture.sleep();
    assert_eq!((last.work, seconds), (TARGETS, 0));
}

#[test]
fn a_service_is_in_one_lane_at_a_time_and_no_change_is_lost() {
    let mut fixture = Fixture::new();
    fixture.each([0], Scheduler::added_or_removed);
    let batch = fixture.only(Work::Batch);
    fixture.each([0], Scheduler::edited);
    assert_eq!(fixture.jobs(), []);
    fixture.end(&batch, ReconcileResult::Done);
    fixture.only(EDIT);
}

#[test]
fn a_plan_that_fails_does_not_swallow_the_end_of_a_burst() {
    let mut fixture = Fixture::new();
    fixture.each([0], Scheduler::endpoints_changed);
    let shortcut = fixture.only(TARGETS);
    fixture.each([0], Scheduler::endpoints_changed);
    fixture.end(&shortcut, ReconcileResult::Escalated);
    let batch = fixture.only(Work::Batch);
    fixture.end(&batch, failed(ErrorClass::Denied, false));
    let (next, seconds) = fixture.sleep();
    assert_eq!((next.work, seconds), (TARGETS, 0));
}

#[test]
fn a_service_that_returns_while_it_is_torn_down_is_built_again() {
    let mut fixture = Fixture::new();
    fixture.each([0], Scheduler::added_or_removed);
    let teardown = fixture.only(Work::Batch);
    fixture.each([0], Scheduler::edited);
    fixture.end(&teardown, ReconcileResult::Gone);
    assert_eq!(fixture.jobs().len(), 1);
}

#[test]
fn a_busy_slow_lane_holds_up_neither_shortcuts_nor_self_contained_plans() {
    let mut fixture = Fixture::new();
    fixture.each(0..200, Scheduler::added_or_removed);
    let creations = fixture.only(Work::Batch);
    assert_eq!(creations.services.len(), SERVICES_IN_A_BATCH);

    fixture.each([300], Scheduler::edited);
    let shortcut = fixture.only(EDIT);
    fixture.end(&shortcut, ReconcileResult::Escalated);
    let attempt = fixture.only(Work::SelfContained);
    fixture.end(&attempt, ReconcileResult::Escalated);
    assert_eq!(fixture.jobs(), []);

    fixture.end(&creations, ReconcileResult::Done);
    assert_eq!(fixture.only(Work::Batch).services, [id(300)], "it goes before the other 180");
}

#[test]
fn each_class_of_error_has_its_own_back_off() {
    let delays = |error_class| Fixture::new().delays(failed(error_class, false), 5);
    assert_eq!(delays(ErrorClass::Transient), [1, 2, 4, 8, 16]);
    assert_eq!(delays(ErrorClass::Throttled), [10, 20, 40, 80, 160]);
    assert_eq!(delays(ErrorClass::Blocked), [15, 30, 60, 120, 240]);
    assert_eq!(delays(ErrorClass::Denied), [300, 600, 1200, 1800, 1800]);
    assert_eq!(ErrorClass::Denied.back_off(u32::MAX).as_secs(), 1800);
}

#[test]
fn a_long_wait_is_looked_at_less_and_less_often() {
    let pauses = Fixture::new().delays(ReconcileResult::Waiting, 20);
    assert!(pauses.is_sorted());
    assert_eq!((pauses[0], pauses[19]), (2, 20));
}

#[test]
fn targets_follow_during_a_back_off_and_an_edit_ends_it() {
    let mut fixture = Fixture::new();
    fixture.delays(failed(ErrorClass::Denied, false), 0);
    fixture.each([0], Scheduler::endpoints_changed);
    let targets = fixture.only(TARGETS);
    fixture.end(&targets, ReconcileResult::Done);
    assert_eq!(fixture.jobs(), []);

    fixture.each([0], Scheduler::edited);
    let edit = fixture.only(EDIT);
    fixture.end(&edit, ReconcileResult::Done);
    fixture.only(Work::Batch);
}

#[test]
fn denied_targets_are_not_tried_again_at_every_endpoint_change() {
    let mut fixture = Fixture::new();
    fixture.delays(failed(ErrorClass::Denied, true), 0);
    fixture.each([0], Scheduler::endpoints_changed);
    let (job, seconds) = fixture.sleep();
    assert_eq!((job.work, seconds), (TARGETS, 60));
}

#[test]
fn a_failed_batch_is_split_and_only_the_broken_service_backs_off() {
    let mut fixture = Fixture::new();
    fixture.each(0..3, Scheduler::added_or_removed);
    let batch = fixture.only(Work::Batch);
    fixture.end(&batch, ReconcileResult::BatchFailed);
    for (number, result) in
        [failed(ErrorClass::Blocked, false), ReconcileResult::Done, ReconcileResult::Done]
            .into_iter()
            .enumerate()
    {
        let job = fixture.only(Work::Batch);
        assert_eq!(job.services, [id(number)]);
        fixture.end(&job, result);
    }
    assert_eq!(fixture.sleep().0.services, [id(0)]);
}

#[test]
fn a_batch_holds_fewer_services_the_more_targets_they_have() {
    let mut fixture = Fixture::new();
    fixture.each(0..8, Scheduler::added_or_removed);
    fixture.each([0], |scheduler, service, _| scheduler.set_target_count(service, 9000));
    fixture.each(1..8, |scheduler, service, _| scheduler.set_target_count(service, 1000));
    let sizes = [(); 3].map(|()| {
        let job = fixture.only(Work::Batch);
        fixture.end(&job, ReconcileResult::Done);
        job.services.len()
    });
    assert_eq!(sizes, [1, 4, 3]);
}

#[test]
fn a_forgotten_service_leaves_nothing_behind() {
    let mut fixture = Fixture::new();
    fixture.each([0], Scheduler::added_or_removed);
    let job = fixture.only(Work::Batch);
    fixture.scheduler.forget(&id(0));
    fixture.end(&job, ReconcileResult::Waiting);
    assert!(fixture.scheduler.depths().iter().all(|(_, depth)| *depth == 0));
    assert!(fixture.scheduler.states.is_empty() && fixture.scheduler.busy.is_empty());
}

#[test]
fn targets_are_tried_every_second_through_an_outage_and_the_plan_follows_its_end() {
    let mut fixture = Fixture::new();
    fixture.each([0], Scheduler::endpoints_changed);
    for _ in 0..100 {
        let (job, seconds) = fixture.sleep();
        assert!(seconds <= 1);
        fixture.end(&job, failed(ErrorClass::Unanswered, true));
    }
    let (targets, _) = fixture.sleep();
    assert_eq!(targets.work, TARGETS);
    fixture.end(&targets, ReconcileResult::Done);
    fixture.only(Work::Batch);
}

#[test]
fn a_wait_by_the_clock_is_not_polled() {
    let three_minutes = ReconcileResult::WaitingFor(Duration::from_secs(180));
    assert_eq!(Fixture::new().delays(three_minutes, 1), [180]);
}
