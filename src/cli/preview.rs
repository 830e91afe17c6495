//! Offers `lbctl plan` to programs that want its result and not its output.

use std::{fmt, path::Path};

use anstream::adapter::strip_str;

use super::{
    Context, Error, Job,
    args::{Global, Input, Planning},
};
use crate::{engine::Goal, reconcile::Plan, report};

/// A plan of what `lbctl apply` would do. It displays as the text that `lbctl plan` prints.
#[derive(Debug)]
pub struct Preview(Plan);

/// The reason why no plan could be made: bad input, or a call that failed. It displays with a hint
/// on how to fix it.
#[derive(Debug, thiserror::Error)]
#[error("{}", strip_str(&.0.to_string()))]
pub struct PreviewError(Error);

impl Preview {
    /// Plans the manifests that an `lbctl.toml` lists under `files`, and writes nothing. It must
    /// run on a tokio runtime. `LBCTL_*` variables are not read.
    ///
    /// # Errors
    ///
    /// Fails where the command would exit with status 1. A blocker is not an error.
    pub async fn of(settings: impl AsRef<Path>) -> Result<Self, PreviewError> {
        let global = Global { config: Some(settings.as_ref().to_owned()), ..Global::default() };
        let plan = async {
            let context = Context::new(global)?;
            Job::new(&context, Input::default(), Planning::default(), Goal::Serve)?.preview().await
        };
        plan.await.map(Self).map_err(PreviewError)
    }

    /// Returns whether an apply would change anything.
    pub fn has_changes(&self) -> bool {
        self.0.has_changes()
    }

    /// Returns whether a finding withholds part of what some Service asks for.
    pub fn is_blocked(&self) -> bool {
        self.0.is_blocked()
    }

    /// Returns the plan for a pull request, as `lbctl plan -o markdown` prints it.
    pub fn to_markdown(&self) -> String {
        report::markdown::plan(&self.0)
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        strip_str(&report::text::plan(&self.0)).fmt(f)
    }
}
