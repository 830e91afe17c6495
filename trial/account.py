"""Calls AWS, waits for it, and stops between two calls when a signal arrives."""

import contextlib
import functools
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

Row = dict[str, Any]

DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
RETRIES = Config(retries={"mode": "standard", "max_attempts": 6}, connect_timeout=10, read_timeout=30)


class Interrupted(BaseException):
    """A signal asked the trial to stop."""


class Undecided(Exception):
    """The trial cannot do something. The message says why."""


def say(text: str) -> None:
    """Prints progress. A closed terminal or pipe must not stop the clean-up."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def code_of(error: Exception) -> str:
    return error.response["Error"]["Code"] if isinstance(error, ClientError) else type(error).__name__


class Account:
    """One region of one AWS account."""

    def __init__(self, region: str | None, timeout: float, watch: float) -> None:
        self.timeout, self.watch = timeout, watch
        self.interval = min(3.0, watch / 5)
        self.signal: int | None = None
        self.may_stop = True
        self._child: subprocess.Popen[str] | None = None
        self.session = boto3.Session(region_name=region)
        self.ec2, self.elb, self.sts = map(self.client, ("ec2", "elbv2", "sts"))

    @functools.cached_property
    def caller(self) -> Row:
        return self.sts.get_caller_identity()

    def client(self, service: str, **credentials: str) -> Any:
        client = self.session.client(service, config=RETRIES, **credentials)
        client.meta.events.register("before-call", self.stop_if_asked)
        return client

    def defer_signals(self) -> None:
        """Lets the call in progress finish after a signal, so that the trial learns the id of what it created."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._note_signal)

    def _note_signal(self, number: int, _frame: object) -> None:
        self.signal = self.signal or number
        if self._child:
            self._child.kill()

    @contextlib.contextmanager
    def ending_on_signal(self, child: subprocess.Popen[str]) -> Iterator[None]:
        """Ends the child process at a signal, so that it creates nothing during the clean-up."""
        self._child = child
        try:
            if self.signal:
                child.kill()
            yield
        finally:
            self._child = None

    def stop_if_asked(self, **_event: object) -> None:
        if self.signal and self.may_stop:
            raise Interrupted

    def within(self, seconds: float, holds: Callable[[], object]) -> bool:
        """Returns whether the condition holds at some time in the next seconds. A resource may show late."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                if holds():
                    return True
            except ClientError as error:
                if not code_of(error).endswith("NotFound") or time.monotonic() >= deadline:
                    raise
            if time.monotonic() >= deadline:
                return False
            time.sleep(self.interval)

    def wait_until(self, what: str, holds: Callable[[], object]) -> None:
        if not self.within(self.timeout, holds):
            raise Undecided(f"The trial waited {self.timeout:g} s until {what}, and gave up.")
