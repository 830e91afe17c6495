"""Runs the lbctl binary, which $LBCTL names, in a directory of its own."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)


class Runner:
    """The cluster is `prod`. Calls are hardly paced, unless a test takes LBCTL_RATE out of `env`."""

    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.env = {**os.environ, "LBCTL_CLUSTER": "prod", "LBCTL_RATE": "1000"}
        self.started: list[subprocess.Popen[str]] = []

    def manifests(self, *objects: dict[str, Any], name: str = "manifests.yaml") -> str:
        """Writes the objects to a file, and returns its name for `-f`."""
        (self.dir / name).write_text(yaml.safe_dump_all(objects))
        return name

    def config(self, text: str) -> None:
        (self.dir / "lbctl.toml").write_text(text)

    def start(self, *args: object, env: dict[str, str] | None = None) -> subprocess.Popen[str]:
        """Starts a command with its three streams piped. It is killed when the test ends."""
        command, pipe = [os.environ["LBCTL"], *map(str, args)], subprocess.PIPE
        self.started.append(
            subprocess.Popen(
                command, cwd=self.dir, env={**self.env, **(env or {})}, text=True, stdin=pipe, stdout=pipe, stderr=pipe
            )
        )
        return self.started[-1]

    def __call__(
        self,
        *args: object,
        status: int | None = 0,
        stdin: str = "",
        env: dict[str, str] | None = None,
        timeout: float = 300,
    ) -> Result:
        """Runs a command to its end and checks its exit status, unless `status` is None."""
        process = self.start(*args, env=env)
        stdout, stderr = process.communicate(stdin, timeout)
        assert status in (None, process.returncode), (
            f"lbctl {args} exited with {process.returncode}, not {status}\n{stdout}\n{stderr}"
        )
        return Result(process.returncode, stdout, stderr)

    def close(self) -> None:
        for process in self.started:
            with process:
                process.kill()
