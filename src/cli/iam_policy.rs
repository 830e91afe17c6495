//! Implements `lbctl iam-policy`, which prints the IAM policy that lbctl needs.

use super::{Context, Result, Status, args::examples, terminal};
use crate::aws::api::Policy;

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "lbctl iam-policy --cluster prod > policy.json",
    "lbctl iam-policy --read-only",
]))]
pub struct Args {
    /// Grant only what plan, graph, discover and snapshot need
    #[arg(long)]
    read_only: bool,
}

pub fn run(args: &Args, context: &Context) -> Result<Status> {
    context.require_aws("iam-policy")?;
    let policy = if args.read_only { Policy::read_only() } else { Policy::new(&context.config()) };
    terminal::print(serde_json::to_string_pretty(&policy)? + "\n")?;
    Ok(Status::Done)
}
