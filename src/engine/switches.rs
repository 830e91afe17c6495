//! Withholds the steps that need a capability which is switched off, and says so.

use std::collections::BTreeSet;

use super::{Draft, Step, Withholding};
use crate::{
    ledger::Edit,
    model::{Code, Finding},
};

/// The switch that a step needs and that is off, and whether later steps can do without the step.
pub type Lack = Option<(&'static str, Withholding)>;

impl Draft {
    /// `lacking` is also told whether the draft closes its record.
    pub fn apply_switches(&mut self, lacking: impl Fn(&Step, bool) -> Lack) {
        let leaves = self.steps().any(|step| step.result.contains(&Edit::Close));
        let mut told = BTreeSet::new();
        let tell = |step: &Step| {
            let (switch, withholding) = lacking(step, leaves).filter(|(it, _)| told.insert(*it))?;
            let message = format!("capabilities.{switch} is off in lbctl.toml");
            let remedy = "switch it on, or make the withheld changes by other means";
            let warning = Finding::warning(Code::SwitchedOff, &step.resource, message, remedy);
            Some(match withholding {
                Withholding::Alone => warning,
                Withholding::WithDependents => warning.blocking(),
            })
        };
        let findings: Vec<_> = self.steps().filter_map(tell).collect();
        self.section.findings.extend(findings);
        self.withhold(|step| {
            lacking(step, leaves)
                .map(|(switch, how)| (format!("capabilities.{switch} is off"), how))
        });
    }
}
