//! Implements `lbctl completions`, which prints shell completions or the man page.

use std::io;

use clap::{CommandFactory, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, Result, Status, args::examples, terminal};

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "lbctl completions bash > ~/.local/share/bash-completion/completions/lbctl",
    "lbctl completions man > ~/.local/share/man/man1/lbctl.1",
]))]
pub struct Args {
    /// A shell, or `man` for the man page
    #[arg(value_name = "SHELL")]
    reader: ShellOrMan,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum ShellOrMan {
    Bash,
    Zsh,
    Fish,
    Elvish,
    Powershell,
    Man,
}

pub fn run(args: &Args) -> Result<Status> {
    let text = match args.reader {
        ShellOrMan::Bash => script(Shell::Bash),
        ShellOrMan::Zsh => script(Shell::Zsh),
        ShellOrMan::Fish => script(Shell::Fish),
        ShellOrMan::Elvish => script(Shell::Elvish),
        ShellOrMan::Powershell => script(Shell::PowerShell),
        ShellOrMan::Man => man_page()?,
    };
    terminal::print(String::from_utf8_lossy(&text))?;
    Ok(Status::Done)
}

fn script(shell: Shell) -> Vec<u8> {
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "lbctl", &mut text);
    text
}

/// Renders one page for all commands, since `cargo install` has nowhere to put a page for each.
fn man_page() -> io::Result<Vec<u8>> {
    let root = Cli::command().disable_help_subcommand(true);
    let mut page = Vec::new();
    let man = Man::new(root.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    render_examples(&root, &mut page);
    for command in root.get_subcommands() {
        let name = format!("lbctl {}", command.get_name());
        let man = Man::new(command.clone().bin_name(&name).disable_help_flag(true));
        let mut part = Vec::new();
        man.render_synopsis_section(&mut part)?;
        man.render_description_section(&mut part)?;
        man.render_options_section(&mut part)?;
        let part = String::from_utf8_lossy(&part).replace(".SH ", ".SS ");
        page.extend(format!(".SH \"{}\"\n{part}", name.to_uppercase()).bytes());
        render_examples(command, &mut page);
    }
    Ok(page)
}

fn render_examples(command: &clap::Command, page: &mut Vec<u8>) {
    use clap_mangen::roff::{Roff, roman};

    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut roff = Roff::new();
    roff.control("PP", []).control("nf", []).text([roman(text)]).control("fi", []);
    page.extend(roff.render().bytes());
}
