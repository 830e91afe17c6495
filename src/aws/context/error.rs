//! Says why a part of a plan cannot be made, and confines the effect to that part.

use crate::{
    aws::{
        model::Draft,
        observe::{NotRead, Observed},
    },
    engine::{Exposure, Output},
    model::{Change, Code, Finding, Resource},
};

/// Why a part of a plan cannot be made.
#[derive(Debug)]
pub enum PlanError {
    /// A fact has yet to be read. Planning starts again once it has been.
    NotRead,
    Blocked(Box<Finding>, Exposure),
    /// Something that this part needs is blocked, and that blocker has been reported.
    DependencyBlocked,
}

pub type PlanResult<T = ()> = Result<T, PlanError>;

/// The result of a part whose blocker, if it had one, has been reported.
pub type Attempt<T> = Result<T, Exposure>;

impl PlanError {
    /// Returns a blocker because of which the Service's source ranges may not be in force.
    pub fn source_ranges(resource: &Resource, message: impl Into<String>, remedy: &str) -> Self {
        let finding = Finding::blocker(Code::SourceRanges, resource, message, remedy);
        Self::Blocked(Box::new(finding), Exposure::SourceRanges)
    }

    /// Returns a blocker because of which a resource keeps a setting that the Service wants otherwise.
    pub fn unmet_setting(finding: Finding) -> Self {
        Self::Blocked(Box::new(finding.blocking()), Exposure::Settings)
    }

    /// Adds the field that is at issue, with its values.
    pub fn about(self, change: Change) -> Self {
        match self {
            Self::NotRead | Self::DependencyBlocked => self,
            Self::Blocked(finding, exposure) => {
                Self::Blocked(Box::new(finding.about(change)), exposure)
            }
        }
    }
}

impl From<NotRead> for PlanError {
    fn from(_: NotRead) -> Self {
        Self::NotRead
    }
}

impl From<Finding> for PlanError {
    fn from(finding: Finding) -> Self {
        Self::Blocked(Box::new(finding), Exposure::None)
    }
}

/// Drafts a part of a plan whole or not at all.
pub fn attempt<T>(
    observed: &Observed,
    draft: &mut Draft,
    part: impl FnOnce(&mut Draft) -> PlanResult<T>,
) -> Result<Attempt<T>, NotRead> {
    let result = draft.transaction(|draft| observed.independently(|| part(draft)));
    report_blocker(result, &mut draft.output)
}

/// Does the same for a part that resolves or diffs, and so adds no step.
pub fn attempt_diff<T>(
    observed: &Observed,
    output: &mut Output,
    part: impl FnOnce(&mut Output) -> PlanResult<T>,
) -> Result<Attempt<T>, NotRead> {
    let result = output.transaction(|output| observed.independently(|| part(output)));
    report_blocker(result, output)
}

fn report_blocker<T>(result: PlanResult<T>, output: &mut Output) -> Result<Attempt<T>, NotRead> {
    match result {
        Ok(done) => Ok(Ok(done)),
        Err(PlanError::NotRead) => Err(NotRead),
        Err(PlanError::DependencyBlocked) => Ok(Err(Exposure::None)),
        Err(PlanError::Blocked(finding, exposure)) => {
            output.report(*finding);
            Ok(Err(exposure))
        }
    }
}
