//! The commands, and which file runs each.

use clap::{Parser, Subcommand};

use super::{
    Context, Result, Status,
    args::{Global, examples},
    completions,
};

const EXIT_STATUS: &str = "Exit status: 0 done, 1 error, 2 changes pending (only with \
                           --detailed-exitcode), 3 blocked.";

/// Lets a Kubernetes Service use a Network Load Balancer that already exists
#[derive(Debug, Parser)]
#[command(name = "lbctl", version, max_term_width = 100)]
#[command(after_help = format!("{}\n\n{EXIT_STATUS}", examples(&[
    "lbctl plan -f service.yaml",
    "lbctl adopt --nlb edge --service shop/web",
    "lbctl apply --service shop/web",
]).ansi()))]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Print shell completions, or the man page
    Completions(completions::Args),
}

impl Cli {
    pub async fn run(self) -> Result<Status> {
        // Lazy, so that a broken lbctl.toml cannot break a shell's start-up.
        let _context = || Context::new(self.global);
        match self.command {
            Command::Completions(args) => completions::run(&args),
        }
    }
}
