//! `lbctl snapshot`.

use std::path::PathBuf;

use super::{Context, Result, Status, args::examples, terminal};
use crate::{cloud::capture, report::counted};

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "lbctl snapshot --out estate.toml",
    "lbctl plan -f service.yaml --snapshot estate.toml",
]))]
pub struct Args {
    /// Where to write it [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub async fn run(args: Args, context: &Context) -> Result<Status> {
    let estate = capture(&*context.cloud()?).await?;
    match &args.out {
        Some(path) => terminal::save(path, &estate.to_toml()?)?,
        None => terminal::print(estate.to_toml()?)?,
    }
    terminal::note(format!(
        "Recorded {} in {}. A snapshot holds names, addresses, tags and rules: read it before you share it.",
        counted(estate.load_balancers.len(), "load balancer"),
        estate.region,
    ));
    Ok(Status::Done)
}
