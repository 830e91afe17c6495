"""Asks, creates the resources, runs the probes and the contract suite, deletes the resources and prints the results."""

import argparse
import os
import re
import secrets
import sys

from botocore.exceptions import BotoCoreError, ClientError

from . import contract, probes
from .account import Account, Interrupted, Undecided, code_of, say
from .resources import Resources, choose_subnets
from .results import STOPPED, Result, Verdict, print_table

FAILED, REFUTED = 1, 3


def trial_id(text: str) -> str:
    if not re.fullmatch(r"lbctl-trial-[0-9a-f]{12}", text):
        raise argparse.ArgumentTypeError("give the id that the trial printed, such as lbctl-trial-0123456789ab")
    return text


def seconds(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number of seconds, 1 or more")
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/trial",
        description="Test what lbctl assumes about AWS on small load balancers. See docs/trial.md.",
    )
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--vpc", metavar="ID", help="Create the load balancers in this VPC.")
    job.add_argument("--clean-up", metavar="TRIAL", type=trial_id, help="Delete what an earlier trial left.")
    add = parser.add_argument
    add("--region", help="Use this region. The default is AWS_REGION, or that of your AWS profile.")
    add("--subnet", metavar="ID", action="append", default=[], help="Use this subnet. You can name two.")
    add("--role", metavar="ARN", help="Assume this role to probe a delete under a tag condition.")
    add("--timeout", metavar="SECONDS", type=seconds, default=900, help="Wait this long for each change (900).")
    add("--watch", metavar="SECONDS", type=seconds, default=30, help="Watch this long for what may not happen (30).")
    add("--yes", action="store_true", help="Do not ask first.")
    given = parser.parse_args()
    if len(given.subnet) > 2:
        parser.error("name at most two subnets")
    return given


def describe_account(account: Account) -> str:
    caller = account.caller
    return f"the account {caller['Account']} and the region {account.session.region_name}, as {caller['Arn']}"


def is_agreed(yes: bool) -> bool:
    if yes:
        return True
    say("Type yes to go on:")
    if sys.stdin.readline().strip() == "yes":
        return True
    say("The trial changed nothing.")
    return False


def clean_up_command(made: Resources) -> str:
    return f"scripts/trial --region {made.account.session.region_name} --clean-up {made.name}"


def announce(made: Resources) -> None:
    subnets = " and ".join(subnet["SubnetId"] for subnet in made.subnets)
    say(f"""The trial works in {describe_account(made.account)}.
It creates these resources in {made.subnets[0]["VpcId"]}, with the id {made.name}:
  3 internal Network Load Balancers with 4 listeners, in {subnets}
  13 target groups, 2 security groups and 1 network interface
It deletes them at the end, and also after Ctrl-C. It changes no other resource.
AWS adds its service-linked role for load balancers if the account lacks it. That role is free, and stays.
The cost is about 0.09 USD for each hour or part of an hour, at the prices of us-east-1.
The trial should take less than one hour.
If the trial is killed, run: {clean_up_command(made)}""")


def judge(assumption: probes.Assumption, made: Resources) -> Result:
    if isinstance(assumption.probe, str):
        return Result(Verdict.NOT_PROBED, assumption.probe)
    try:
        held, seen = assumption.probe(made)
    except Undecided as reason:
        return Result(Verdict.NOT_PROBED, str(reason))
    except (BotoCoreError, ClientError) as error:
        say(f"  {error}")
        return Result(Verdict.NOT_PROBED, f"A call failed with {code_of(error)}.")
    if held:
        return Result(Verdict.CONFIRMED, seen)
    effect = "lbctl handles this." if assumption.handled else "lbctl relies on this assumption."
    return Result(Verdict.REFUTED, f"{seen} {effect}", assumption.handled)


def delete(made: Resources) -> bool:
    say("The trial deletes its resources. This can take several minutes, and Ctrl-C does not stop it.")
    problems = made.delete()
    for problem in problems:
        say(problem)
    say(
        f"To finish the clean-up, run: {clean_up_command(made)}"
        if problems
        else "The trial deleted all that it created."
    )
    return not problems


def run(account: Account, given: argparse.Namespace) -> int:
    made = Resources(account, f"lbctl-trial-{secrets.token_hex(6)}", choose_subnets(account, given.vpc, given.subnet))
    announce(made)
    if not is_agreed(given.yes):
        return FAILED

    suite = contract.build()
    assumptions = probes.before_deletion(given.role)
    results = {each.text: STOPPED for each in assumptions} | {contract.NOT_STARTED: STOPPED}
    finished = False
    account.defer_signals()
    try:
        made.create()
        for assumption in assumptions:
            say(f"Probing: {assumption.text}")
            results[assumption.text] = judge(assumption, made)
        finished = contract.run(suite, made, results)
    except Interrupted:
        say("The trial was interrupted.")
    except (BotoCoreError, ClientError, Undecided) as error:
        say(f"The trial could not create its resources. {error}")
    finally:
        deleted = delete(made)
    results |= {each.text: judge(each, made) for each in probes.AFTER_DELETION}
    print_table(results, account.elb.meta.endpoint_url)

    if not deleted:
        return FAILED
    if account.signal:
        return 128 + account.signal
    if not finished:
        return FAILED
    return REFUTED if any(result.needs_a_fix() for result in results.values()) else 0


def clean_up(account: Account, given: argparse.Namespace) -> int:
    made = Resources(account, given.clean_up, [])
    say(f"The clean-up works in {describe_account(account)}.")
    found, failures = made.find()
    for line in [*failures.values(), *(f"It will delete the {kind} {id_}." for id_, kind in found.items())]:
        say(line)
    if not found:
        say(f"It found no resource of {made.name}.")
        return FAILED if failures else 0
    if not is_agreed(given.yes):
        return FAILED
    account.defer_signals()
    return 0 if delete(made) else FAILED


def main() -> int:
    given = arguments()
    try:
        # lbctl and the AWS CLI read AWS_REGION, and boto3 does not.
        account = Account(given.region or os.environ.get("AWS_REGION"), given.timeout, given.watch)
        return clean_up(account, given) if given.clean_up else run(account, given)
    except (BotoCoreError, ClientError, Undecided) as error:
        say(f"The trial cannot start. {error}")
        return FAILED
    except KeyboardInterrupt:
        say("The trial changed nothing.")
        return 130


if __name__ == "__main__":
    sys.exit(main())
