"""Work in a process of its own, so that a crash or a hang inside OpenVINO becomes part of the result."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families.openvino.steps import Steps
from pytest_hwparity.guard.process import KILL_SECONDS, Contained, describe_exit

T = TypeVar("T")

MOST_CRASHES = 12
# Not -m, which would let a folder named openvino in the working directory hide the library.
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*sys.argv[1:3])"


def isolated(work: Callable[[Steps], T], announce: Callable[[str, float], None], seconds: float) -> T:
    """`work(steps)` in a child, which gets `seconds` for each step.

    After a crash the work starts again, and the step that crashed then fails as an error would.
    """
    crashed: dict[str, str] = {}
    given_up = ""
    while True:
        ending, step, value = _attempt((work, crashed, given_up), announce, seconds)
        if ending == "result":
            return value  # type: ignore[no-any-return]
        if ending == "error":
            raise value
        if not step or step in crashed or len(crashed) > MOST_CRASHES + 2:
            raise OSError(f"{step or 'starting'}: {value}")
        crashed[step] = value
        if ending == "hang":
            given_up = "not tried, after a hang"
        elif len(crashed) >= MOST_CRASHES:
            given_up = f"not tried, after {MOST_CRASHES} crashes"


def _attempt(job: object, announce: Callable[[str, float], None], seconds: float) -> tuple[str, str, Any]:
    ours, theirs = Pipe(duplex=False)
    step = ""
    with ours, tempfile.TemporaryDirectory(prefix="hwparity-") as folder:
        path = Path(folder, "job")
        path.write_bytes(pickle.dumps(job))
        with theirs:
            command = [sys.executable, "-c", _START, str(path), str(theirs.fileno()), *sys.path]
            # What the libraries print goes to stderr, and stays out of the JSON.
            child = Contained(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stdout=2)
        try:
            while ours.poll(min(seconds, 86400) if step else None):
                kind, value = ours.recv()
                if kind != "step":
                    return kind, step, value
                step = value[0]
                announce(*value)
            return "hang", step, f"HANG: no answer in {seconds:g} s"
        except EOFError:
            child.wait(KILL_SECONDS)
            return "crash", step, f"CRASH: the process {describe_exit(child.returncode or 0)}"
        finally:
            child.kill()


def serve(job: str, descriptor: str) -> None:
    line = Connection(int(descriptor), readable=False)
    work, crashed, given_up = pickle.loads(Path(job).read_bytes())
    try:
        result = work(Steps(lambda *step: line.send(("step", step)), crashed, given_up))
    except (ValueError, OSError, DeviceUnavailable) as error:
        line.send(("error", ValueError(str(error))))
    else:
        line.send(("result", result))
