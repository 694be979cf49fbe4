"""Stands between an owner and its command, so that the command cannot outlive the owner.

Run as a script: keeper.py LINE_FD HELD_FDS COMMAND...

It writes `started PID` or `failed ERRNO`, and later `exited CODE`, to the line. When the line closes, by the
owner's choice or its death, it kills every descendant. It exits only once none is left, and until then it
keeps the held descriptors, the device's locks, open.
"""

import ctypes
import os
import select
import signal
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _start(command: list[str]) -> tuple[int, bytes]:
    """The command's process id, and the errno if it could not be run."""
    errors, report = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.setpgid(0, 0)
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            os.execvp(command[0], command)
        except OSError as error:
            os.write(report, str(error.errno).encode())
        finally:
            os._exit(127)
    os.close(report)
    return pid, os.read(errors, 16)


def _descendants() -> list[int]:
    """Found through /proc, which also shows those that left the process group."""
    children: dict[int, list[int]] = {}
    for entry in os.listdir("/proc") if sys.platform == "linux" else ():
        if entry.isdecimal():
            with suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(entry))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def _keep(line: int, command: list[str]) -> None:
    def tell(message: str) -> None:
        with suppress(OSError):
            os.write(line, f"{message}\n".encode())

    owner = os.getppid()
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)

    leader, errno = _start(command)
    tell(f"failed {errno.decode()}" if errno else f"started {leader}")
    ending = False
    while True:
        try:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == leader:
                    tell(f"exited {os.waitstatus_to_exitcode(reaped[1])}")
        except ChildProcessError:
            if sys.platform != "linux":  # no subreaper: orphans are known only by their group
                with suppress(OSError):
                    os.killpg(leader, signal.SIGKILL)
            return
        if ending:
            for pid in (-leader, *_descendants()):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        ready = select.select([signals] if ending else [signals, line], [], [], 0.5)[0]
        terminated = signals in ready and signal.SIGTERM in os.read(signals, 4096)
        # A fork of the owner may keep the line open after the owner has died.
        ending = ending or terminated or line in ready or os.getppid() != owner


if __name__ == "__main__":
    for kept in (sys.argv[1], *filter(None, sys.argv[2].split(","))):
        os.set_inheritable(int(kept), False)
    _keep(int(sys.argv[1]), sys.argv[3:])
