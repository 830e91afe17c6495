//! `lbctl snapshot`.

use std::path::PathBuf;

use super::{Context, Result, Status, args::examples, terminal};
use crate::{
    cloud::{capture, recording},
    report::counted,
};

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
    if let Some(path) = &args.out {
        terminal::check_out(path, "snapshot", recording::is_one)?;
    }
    let (text, balancers, place) = match context.exoscale()? {
        Some(exoscale) => {
            let estate = exoscale.capture().await?;
            (toml::to_string(&estate)?, estate.balancers.len(), estate.zone)
        }
        None => {
            let estate = capture(&*context.cloud()?).await?;
            (estate.to_toml()?, estate.load_balancers.len(), estate.region)
        }
    };
    match &args.out {
        Some(path) => terminal::save(path, &text)?,
        None => terminal::print(text)?,
    }
    terminal::note(format!(
        "Recorded {} in {place}. A snapshot holds names, addresses, tags and rules: read it before you share it.",
        counted(balancers, "load balancer"),
    ));
    Ok(Status::Done)
}
