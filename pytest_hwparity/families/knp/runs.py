"""One run of the program, under a deadline."""

from __future__ import annotations

import glob
import re
import shlex
import subprocess
import textwrap
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pytest_hwparity.families.knp.job import Backend, Job, sha256_of
from pytest_hwparity.guard.console import file_tail
from pytest_hwparity.guard.holding import Hold
from pytest_hwparity.guard.process import Contained, describe_exit

_REPORTED_TIME = re.compile(rb"images 0\.\.\d+, (\d+\.?\d*(?:[eE][-+]?\d\d?)?) s\b")


@dataclass(frozen=True)
class Run:
    backend: Backend
    prefix: Path
    command: list[str]
    wall_seconds: float
    execution_seconds: float | None
    #: "crash", "hang" or "", and then the same in words.
    fault: str
    ending: str
    tail: str
    #: The hash of each output as the run left it.
    left: dict[Path, str]

    def file(self, suffix: str) -> Path:
        return Path(f"{self.prefix}{suffix}")

    def timing(self) -> dict[str, float | None]:
        return {"wall_seconds": self.wall_seconds, "execution_seconds": self.execution_seconds}

    def account(self) -> str:
        """How to repeat the run, and the last of what it said."""
        path, tail = self.file(".log"), textwrap.indent(self.tail, "  ")
        said = f"the end of {path}:\n{tail}" if tail else f"{path} is empty"
        return f"command: {shlex.join(self.command)}\n{said}"

    def suffixes(self) -> set[str]:
        """Of every file at this run's prefix, compared or not."""
        found = self.prefix.parent.glob(f"{glob.escape(self.prefix.name)}*")
        return {path.name.removeprefix(self.prefix.name) for path in found if path.is_file()}


def _reported_seconds(log: BinaryIO) -> float | None:
    reported = None
    log.seek(0)
    for line in iter(partial(log.readline, 1 << 20), b""):
        if match := _REPORTED_TIME.search(line):
            reported = float(match[1])
    return reported


def run_once(job: Job, backend: Backend, count: int, folder: Path, hold: Hold) -> Run:
    prefix = folder / f"{backend.name}_{count}"
    command, log_path = job.command(backend, count, prefix), Path(f"{prefix}.log")
    folder.mkdir(exist_ok=True)
    with log_path.open("w+b") as log:
        started = time.perf_counter()
        try:
            process = Contained(
                command,
                locks=hold.descriptors,
                env={**job.environment(), **hold.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        except OSError as error:
            log_path.unlink()
            raise job.unstartable(error) from None
        try:
            exited = process.wait(job.timeout)
            seconds = time.perf_counter() - started
            if exited:
                process.wait_for_descendants(0.5)  # such as a wrapper's `tee`
        finally:
            died = process.kill()
        # Through the open file, since a program that clears its prefix deletes the log too.
        reported, tail = _reported_seconds(log), file_tail(log.fileno())
    fault = ending = ""
    if not exited:
        fault, ending = "hang", f"did not finish within {job.timeout:g} s"
    elif process.returncode:
        fault, ending = "crash", describe_exit(process.returncode)
    if not died:
        trouble = f"a process of group {process.pid} will not die"
        fault, ending = "hang", f"{ending or 'exited'}, and {trouble}\n{hold.quarantine(trouble)}".rstrip()
    outputs = (Path(f"{prefix}{suffix}") for suffix in job.outputs)
    left = {path: sha256_of(path) for path in outputs if not fault and path.is_file()}
    return Run(backend, prefix, command, seconds, reported, fault, ending, tail, left)
