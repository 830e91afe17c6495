//! Implements `lbctl apply`, which carries out a new plan or a saved one.

use std::path::{Path, PathBuf};

use super::{
    ApplySession, Context, Error, Job, Result, Status,
    args::{Confirm, Input, Planning, examples},
};
use crate::{
    engine::{Goal, saved::Saved},
    source::Source,
};

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "lbctl apply --service shop/web",
    "lbctl apply web.toml --yes",
    "lbctl apply -f service.yaml --destroy",
]))]
pub struct Args {
    /// A plan saved with `lbctl plan --out`. It is refused if what it rests on has changed
    #[arg(value_name = "PLAN.toml")]
    #[arg(conflicts_with_all = ["Input", "destroy", "no_tags", "fix_tags", "force_conflicts"])]
    saved: Option<PathBuf>,
    /// Do what deleting the Services does: remove what lbctl added, and nothing else
    #[arg(long)]
    destroy: bool,
    /// Users of kubectl will try it.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "")]
    dry_run: Option<String>,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    planning: Planning,
}

pub async fn run(args: Args, context: &Context) -> Result<Status> {
    if args.dry_run.is_some() {
        return Err(Error::new("apply has no dry run").hint("`lbctl plan` shows what it would do"));
    }
    let (yes, max_deletes) = (args.confirm.yes, args.planning.limit.max_deletes);
    let session = |ledger_backend, max_deletes| ApplySession {
        context,
        command: "apply",
        ledger_backend,
        yes,
        max_deletes,
    };
    let Some(path) = &args.saved else {
        let goal = if args.destroy { Goal::Destroy } else { Goal::Serve };
        let job = Job::new(context, args.input, args.planning, goal)?;
        return session(job.ledger_backend().await?, max_deletes)
            .run(async |records| job.plan(records).await)
            .await;
    };

    let saved = load(path)?;
    let mut job = Job::resume(context, saved.request.clone(), saved.piped.clone())?;
    job.plan_request.options.detail = true;
    let planner = async |records: &_| {
        let plan = job.plan(records).await?;
        let hint = || format!("make it again with `lbctl plan --out {}`", path.display());
        saved.check(&plan, records).map_err(|stale| Error::from(stale).hint(hint()))?;
        Ok(plan)
    };
    session(job.ledger_backend().await?, max_deletes.max(saved.max_deletes)).run(planner).await
}

fn load(path: &Path) -> Result<Saved> {
    let read = Source::open(path).and_then(|source| Saved::parse(&source));
    let is_manifest = path.is_dir()
        || path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    match read {
        Err(_) if is_manifest => Err(Error::new(format!("{} is not a saved plan", path.display()))
            .hint(format!("manifests go after -f: lbctl apply -f {}", path.display()))),
        read => Ok(read?),
    }
}
