//! Help, and what a wrong command line is told.

use crate::harness::{Sandbox, Service};

fn commands() -> Vec<String> {
    let help = Sandbox::empty().run("--help").exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names = listed.filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").map(str::to_owned).collect()
}

#[test]
fn every_command_has_an_example_and_a_place_in_the_man_page() {
    let (sandbox, commands) = (Sandbox::empty(), commands());
    assert!(commands.iter().any(|command| command == "plan"), "{commands:?}");
    let man = sandbox.run("completions man").exits(0).stdout.replace("\\-", "-");
    for command in commands {
        let help = sandbox.run(&format!("{command} --help")).exits(0).stdout;
        let (_, examples) = help.split_once("Examples:").expect(&command);
        assert!(examples.contains(&format!("lbctl {command}")), "{help}");
        assert!(man.contains(&format!("LBCTL {}", command.to_uppercase())), "{command}");
    }
}

#[test]
fn version_and_completions_need_no_settings() {
    let sandbox = Sandbox::empty();
    sandbox.write("lbctl.toml", "not toml");
    sandbox.run("--version").exits(0).prints(concat!("lbctl ", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        sandbox.run(&format!("completions {shell}")).exits(0).prints("detailed-exitcode");
    }
}

#[test]
fn a_wrong_command_line_exits_with_1_since_2_means_changes() {
    let sandbox = Sandbox::new("");
    sandbox.deploy(&[&Service::new("web")]);
    for (line, complaint) in [
        ("", "Usage: lbctl"),
        ("paln", "a similar subcommand exists: 'plan'"),
        ("plan --service web", "NAMESPACE/NAME, such as shop/web"),
        ("plan -A -f app.yaml", "cannot be used with"),
        ("plan -o yaml", "possible values: text, json, markdown"),
        ("apply plan.toml -f app.yaml", "cannot be used with"),
        ("apply plan.toml --destroy", "cannot be used with"),
        ("apply app.yaml", "manifests go after -f: lbctl apply -f app.yaml"),
        ("adopt", "--nlb <"),
        ("adopt --nlb edge --on-delete delete", "--owned"),
        ("adopt --nlb edge -o json", "--dry-run"),
        ("release --to pulumi", "possible values: terraform, cloudformation, lbc"),
        ("-C nowhere plan", "cannot change to nowhere"),
    ] {
        let run = sandbox.run(line).exits(1).says(complaint);
        assert_eq!(run.stdout, "");
    }
}
