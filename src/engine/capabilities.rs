//! Withholds the steps that need a capability which is switched off, and says so.

use std::collections::BTreeSet;

use super::{CloudCall, Draft, Step, Withholding};
use crate::{
    ledger::Edit,
    model::{Code, Finding},
};

/// The capability that a step needs and that is off, and whether later steps can do without the step.
pub type DisabledCapability = Option<(&'static str, Withholding)>;

impl<C: CloudCall> Draft<C> {
    /// `disabled` is given each step, and whether the draft closes its record.
    pub fn withhold_disabled(&mut self, disabled: impl Fn(&Step<C>, bool) -> DisabledCapability) {
        let closes_record = self.steps().any(|step| step.result.contains(&Edit::Close));
        let mut reported = BTreeSet::new();
        let finding = |step: &Step<C>| {
            let (name, withholding) =
                disabled(step, closes_record).filter(|(name, _)| reported.insert(*name))?;
            let message = format!("capabilities.{name} is off in lbctl.toml");
            let remedy = "switch it on, or make the withheld changes by other means";
            let warning = Finding::warning(Code::SwitchedOff, &step.resource, message, remedy);
            Some(match withholding {
                Withholding::Alone => warning,
                Withholding::WithDependents => warning.blocking(),
            })
        };
        let findings: Vec<_> = self.steps().filter_map(finding).collect();
        self.output.section.findings.extend(findings);
        self.withhold(|step| {
            disabled(step, closes_record)
                .map(|(name, withholding)| (format!("capabilities.{name} is off"), withholding))
        });
    }
}
