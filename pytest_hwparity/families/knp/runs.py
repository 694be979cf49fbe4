"""One run of the program, under a deadline."""

from __future__ import annotations

import re
import shlex
import subprocess
import textwrap
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pytest_hwparity.families.knp.job import Backend, Job
from pytest_hwparity.guard.console import file_tail
from pytest_hwparity.guard.process import Contained, describe_exit

_REPORTED_TIME = re.compile(rb"images 0\.\.\d+, (\d+\.?\d*(?:[eE][-+]?\d\d?)?) s\b")


@dataclass(frozen=True)
class Run:
    backend: Backend
    prefix: Path
    command: list[str]
    wall_seconds: float
    #: "crash", "hang" or "", and then the same in words.
    fault: str
    ending: str

    def file(self, suffix: str) -> Path:
        return Path(f"{self.prefix}{suffix}")

    def timing(self) -> dict[str, float | None]:
        reported = None
        with self.file(".log").open("rb") as log:
            for line in iter(partial(log.readline, 1 << 20), b""):
                if match := _REPORTED_TIME.search(line):
                    reported = float(match[1])
        return {"wall_seconds": self.wall_seconds, "execution_seconds": reported}

    def account(self) -> str:
        """How to repeat the run, and the last of what it said."""
        path = self.file(".log")
        with path.open("rb") as log:
            tail = file_tail(log.fileno())
        said = f"the end of {path}:\n{textwrap.indent(tail, '  ')}" if tail else f"{path} is empty"
        return f"command: {shlex.join(self.command)}\n{said}"


def run_once(job: Job, backend: Backend, count: int, folder: Path) -> Run:
    prefix = folder / f"{backend.name}_{count}"
    command = job.command(backend, count, prefix)
    folder.mkdir(exist_ok=True)
    with open(f"{prefix}.log", "wb") as log:
        started = time.perf_counter()
        process = Contained(command, env=job.environment(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            exited = process.wait(job.timeout)
            seconds = time.perf_counter() - started
            if exited:
                process.wait_for_descendants(0.5)  # such as a wrapper's `tee`
        finally:
            died = process.kill()
    fault = ending = ""
    if not exited:
        fault, ending = "hang", f"did not finish within {job.timeout:g} s"
    elif process.returncode:
        fault, ending = "crash", describe_exit(process.returncode)
    if not died:
        fault, ending = "hang", f"{ending or 'exited'}, and a process of group {process.pid} will not die"
    return Run(backend, prefix, command, seconds, fault, ending)
