//! Implements `lbctl plan`, which shows what an apply would do.

use std::path::PathBuf;

use super::{
    Context, Job, Result, Status,
    args::{Format, Input, Output, Planning, examples},
    terminal,
};
use crate::{
    aws::iac,
    config::ProviderKind,
    engine::{Goal, saved::Saved},
    reconcile::Plan,
    report,
};

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "lbctl plan -f service.yaml",
    "lbctl plan --service shop/web --out web.toml",
    "lbctl plan -A --detailed-exitcode",
    "helm template shop ./chart | lbctl plan -f - --context prod -o markdown",
]))]
pub struct Args {
    /// Save the plan for `lbctl apply FILE`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Plan what deleting the Services would do
    #[arg(long)]
    destroy: bool,
    /// Exit with status 2 if changes are pending
    #[arg(long)]
    detailed_exitcode: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    planning: Planning,
}

pub async fn run(args: Args, context: &Context) -> Result<Status> {
    let max_deletes = args.planning.limit.max_deletes;
    let goal = if args.destroy { Goal::Destroy } else { Goal::Serve };
    let mut job = Job::new(context, args.input, args.planning, goal)?;
    job.plan_request.options.detail = args.out.is_some();
    // A saved plan cannot hold a take-over, because that may have to be rolled back.
    job.follows_take_over_blocks &= args.out.is_none();
    if let Some(path) = &args.out {
        terminal::check_out(path, "saved plan", Saved::is_saved_plan)?;
    }
    let plan = job.preview().await?;
    print(&plan, args.output.format)?;

    let deleted = plan.load_balancers_deleted();
    if deleted > max_deletes {
        terminal::note(format!("Applying this needs --max-deletes {deleted}."));
    }
    if let Some(path) = &args.out {
        let saved = Saved::new(&plan, job.plan_request.clone(), job.piped().cloned(), max_deletes);
        terminal::save(path, &saved.to_toml()?)?;
        terminal::note(format!("Saved. To carry it out: lbctl apply {}", path.display()));
    }
    let status = match Status::of(&plan) {
        Status::Done if args.detailed_exitcode && plan.has_changes() => Status::Pending,
        status => status,
    };
    // The command is over, and exiting frees a large plan much faster than dropping it.
    std::mem::forget(plan);
    Ok(status)
}

/// Says that Terraform would undo an adoption's tags, if lbctl has no state to write advice from.
pub fn remind_of_terraform(plan: &Plan, context: &Context) {
    if context.config().provider == ProviderKind::Aws && iac::tags_what_terraform_may_manage(plan) {
        terminal::note(
            "\nIf Terraform manages this load balancer, its next apply will remove lbctl's tags.\n\
             Add them to Terraform's code. With its state in --terraform-state, this plan would show how.",
        );
    }
}

pub fn print(plan: &Plan, format: Format) -> Result<()> {
    terminal::print(match format {
        Format::Text => report::text::plan(plan),
        Format::Json => report::json::plan(plan)?,
        Format::Markdown => report::markdown::plan(plan),
    })
}
