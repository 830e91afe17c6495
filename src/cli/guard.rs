//! Implements `lbctl guard`, which checks a Terraform plan against the ledger.

use std::{io, path::PathBuf};

use super::{Context, Error, LedgerBackend, Result, Status, args::examples, terminal};
use crate::{
    aws::iac::terraform::guard::SavedPlan,
    model::LedgerId,
    report,
    report::{
        counted,
        style::{BOLD, paint},
    },
    source::Source,
};

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "terraform show -json saved.tfplan | lbctl guard - --context prod",
    "lbctl guard plan.json --state .lbctl",
]))]
pub struct Args {
    /// The output of `terraform show -json` for a saved plan, or - for standard input
    #[arg(value_name = "PLAN.json")]
    plan: PathBuf,
}

pub async fn run(args: Args, context: &Context) -> Result<Status> {
    context.require_aws("guard")?;
    let source = match args.plan.to_str() {
        Some("-") => Source::read("standard input", io::stdin())?,
        _ => Source::open(&args.plan)?,
    };
    let plan = SavedPlan::read(&source)?;
    let ledger_backend =
        context.configured_ledger_backend().await?.unwrap_or(LedgerBackend::Cluster);
    let hint = "for a ledger in files, name its directory with --state";
    let records = context.records_or_hint(ledger_backend, hint).await?;
    // Without a ledger every plan would pass, which is worse than failing.
    if records.ledger == LedgerId::not_yet_known() {
        return Err(Error::new("there is no ledger to tell what Services use")
            .hint("name its directory with --state, or its cluster with --context"));
    }
    records.require_all_readable()?;
    let findings = plan.check(&records);
    for finding in &findings {
        terminal::print(report::text::finding(finding).join("\n") + "\n\n")?;
    }
    let summary = format!(
        "Checked {} against {} in the {} ledger: {}.",
        counted(plan.size(), "change"),
        counted(records.services().count(), "Service"),
        if ledger_backend == LedgerBackend::Cluster { "cluster's" } else { "local" },
        counted(findings.len(), "blocker"),
    );
    terminal::print(paint(BOLD, summary) + "\n")?;
    Ok(if findings.is_empty() { Status::Done } else { Status::Blocked })
}
