"""Builds and runs the contract suite, which is a Rust test in src/aws/api/contract/trial.rs.

The suite creates resources of its own. Their names start with the trial's id, so the trial's clean-up finds them.
"""

import json
import os
import shutil
import subprocess
import textwrap
import time
from pathlib import Path

from .account import Row, Undecided, say
from .resources import Resources
from .results import STOPPED, Result, Results, Verdict

ROOT = Path(__file__).parents[1]
TEST = "aws::api::contract::trial::the_account_of_a_trial_keeps_the_contract"
# The table has this row until the suite has named its test cases.
NOT_STARTED = "AWS passes the contract suite"


def build() -> str:
    """Returns the path of the program that holds the suite."""
    if not shutil.which("cargo"):
        raise Undecided("The contract suite needs Rust, and cargo is not on the PATH. Install it from rustup.rs.")
    say("The trial builds the contract suite. The first build takes about ten minutes.")
    command = ["cargo", "test", "--locked", "--lib", "--no-run", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    if built.returncode:
        raise Undecided("Cargo could not build the contract suite. Its output above says why.")
    return next(path for line in built.stdout.splitlines() if (path := json.loads(line).get("executable")))


def run(program: str, made: Resources, results: Results) -> bool:
    """Runs the suite, and records the result of each test case. Returns whether the suite reached its last case."""
    account = made.account
    given = {
        "account": account.caller["Account"],
        "prefix": made.name,
        "subnets": [subnet["SubnetId"] for subnet in made.subnets],
        "target_address": made.target["Id"],
        "target_security_group": made.security_group,
        "pause_seconds": account.interval,
        "timeout_seconds": account.timeout,
    }
    suite = subprocess.Popen(
        [program, "--exact", TEST, "--ignored", "--nocapture", "--quiet"],
        env=os.environ | {"LBCTL_TRIAL": json.dumps(given), "AWS_REGION": account.session.region_name},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    with account.ending_on_signal(suite), suite:
        for line in suite.stdout or []:
            # The other lines come from Rust's test runner.
            if line.startswith("{"):
                record(json.loads(line), results)
    if suite.returncode:
        # The suite's last create may still take effect.
        say("The trial waits until AWS shows all that the contract suite created.")
        time.sleep(account.watch)
    account.stop_if_asked()
    if STOPPED in results.values():
        say(f"The contract suite ended early, with the exit status {suite.returncode}.")
        return False
    return True


def record(message: Row, results: Results) -> None:
    case, state, reason = message["case"], message["state"], message.get("reason", "")
    if state == "waiting":
        results.pop(NOT_STARTED, None)
    if state == "running":
        say(f"Testing: {case}")
    if reason:
        say(textwrap.indent(reason, "  "))
    short = textwrap.shorten(reason, 200)
    results[case] = {
        "waiting": STOPPED,
        "running": STOPPED,
        "confirmed": Result(Verdict.CONFIRMED, "AWS passed this case of the contract suite."),
        "refuted": Result(Verdict.REFUTED, f"AWS failed this case of the contract suite: {short}"),
        "undecided": Result(Verdict.NOT_PROBED, f"The contract suite could not tell: {short}"),
    }[state]
