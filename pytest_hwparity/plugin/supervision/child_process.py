"""A supervised child, as its parent sees it."""

from __future__ import annotations

import json
import os
import selectors
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_hwparity.guard.console import TAIL_BYTES, file_tail, last_lines
from pytest_hwparity.guard.process import Contained
from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.supervision import coverage_relay
from pytest_hwparity.plugin.supervision.channel import Channel

# A signal that tests are unlikely to want for themselves.
_STACK_SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGUSR2)


class ChildProcess:
    def __init__(
        self,
        config: pytest.Config,
        order: dict[str, Any],
        environment: Mapping[str, str],
        locks: Sequence[int],
    ) -> None:
        #: Whether the child's uncaptured output is shown. What it prints while collecting was shown once.
        self.echo = False
        self._console = b""
        self._resources = resources = ExitStack()
        self._selector = resources.enter_context(selectors.PollSelector())
        self._stack = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._scratch = Path(tempfile.mkdtemp(prefix="hw-child-", dir=_base_temp(config)))
        near, far = socket.socketpair()
        self._channel = Channel(resources.enter_context(near))
        self._selector.register(near, selectors.EVENT_READ)

        with ExitStack() as childs_ends:
            outputs = []
            for shown_on in (1, 2):
                reader, writer = os.pipe()
                resources.callback(os.close, reader)
                childs_ends.callback(os.close, writer)
                self._selector.register(reader, selectors.EVENT_READ, shown_on)
                outputs.append(writer)
            order_file = childs_ends.enter_context(tempfile.TemporaryFile())
            ends = {"channel": childs_ends.enter_context(far).fileno(), "stack": self._stack.fileno()}
            order_file.write(json.dumps({**self._invocation(config), **order, **ends}, default=str).encode())
            order_file.seek(0)
            childs_ends.enter_context(_real_stdin(config))
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            self.process = Contained(
                [
                    sys.executable,
                    *flags,
                    "-u",
                    str(Path(__file__).with_name("launch.py")),
                    str(order_file.fileno()),
                ],
                locks=locks,
                pass_fds=[*ends.values(), order_file.fileno()],
                env=environment,
                cwd=config.invocation_params.dir,
                stdout=outputs[0],
                stderr=outputs[1],
            )
        self._selector.register(self.process, selectors.EVENT_READ)

    def _invocation(self, config: pytest.Config) -> dict[str, Any]:
        worker = getattr(config, "workerinput", {})
        return {
            "path": sys.path,
            "argv": sys.argv,
            # pytest-cov would erase the parent's data and write reports of its own.
            "args": [*["--no-cov"] * config.pluginmanager.has_plugin("_cov"), *config.invocation_params.args],
            "plugins": [
                plugin for plugin in config.invocation_params.plugins or () if isinstance(plugin, str)
            ],
            "workerinput": {
                key: value for key, value in worker.items() if isinstance(value, str | int | list | dict)
            },
            "inherited": {"seed": settings(config).seed, "listed": settings(config).listed},
            "basetemp": self._scratch / "tmp",
            "stack_signal": int(_STACK_SIGNAL),
            "coverage": coverage_relay.child_settings(self._scratch / "coverage"),
        }

    def send(self, *message: Any) -> None:
        with suppress(ConnectionError):  # its death shows when we next listen
            self._channel.send(*message)

    def receive(self, seconds: float) -> tuple[Any, ...] | None:
        """The next message, ("exited", code) after the last one, or None if there is none yet."""
        if not self._channel.messages:
            exited = self.process.returncode is not None
            self._pump(0 if exited else seconds)
            if exited and not self.has_news():
                return "exited", self.process.returncode
        return self._channel.messages.popleft() if self._channel.messages else None

    def has_news(self) -> bool:
        """Whether the child has said more than has been received."""
        ready = (key.fileobj for key, _ in self._selector.select(0))
        return bool(self._channel.messages) or self._channel.socket in ready

    def _pump(self, seconds: float) -> None:
        # Output first: it was written before the message that came with it.
        for key, _ in sorted(self._selector.select(seconds), key=lambda event: event[0].data is None):
            if key.fileobj is self.process:
                still_open = not self.process.wait(0)
            elif key.data is None:
                still_open = self._channel.read()
            else:
                still_open = self._relay(key.fd, key.data)
            if not still_open:
                self._selector.unregister(key.fileobj)

    def _relay(self, pipe: int, shown_on: int) -> bool:
        output = os.read(pipe, 1 << 16)
        self._console = (self._console + output)[-TAIL_BYTES:]
        if self.echo and output:
            sys.stdout.flush()
            with suppress(OSError), open(shown_on, "wb", closefd=False) as console:
                console.write(output)
        return bool(output)

    def forget_console(self) -> None:
        self._console = b""

    def console(self) -> str:
        """The end of what the current phase of the test wrote, captured or not."""
        self._pump(0)
        files = [fd for fd in self._channel.descriptors if stat.S_ISREG(os.fstat(fd).st_mode)]
        return "\n".join(filter(None, [*map(file_tail, files), last_lines(self._console)]))

    def python_stack(self) -> str:
        """Where the child is, or where it was when it crashed. It needs no GIL to answer."""
        descriptor = self._stack.fileno()
        if self.process.returncode is None:
            self.process.signal(_STACK_SIGNAL, group=False)
            give_up, size = time.monotonic() + 1, 0
            while time.monotonic() < give_up and (size == 0 or size < os.fstat(descriptor).st_size):
                size = os.fstat(descriptor).st_size
                time.sleep(0.03)
        return os.pread(descriptor, 1 << 20, 0).decode(errors="replace")

    def close(self, seconds: float | None = None) -> bool:
        """Kill whatever is left. False means that something will not die."""
        died = self.process.kill(seconds)
        self._resources.close()
        while self._channel.descriptors:
            os.close(self._channel.descriptors.pop())
        if died:
            coverage_relay.merge(self._scratch / "coverage")
        return died


@contextmanager
def _real_stdin(config: pytest.Config) -> Iterator[None]:
    """Between tests pytest still has stdin redirected, and a breakpoint in the child needs it."""
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    if capture:
        capture.suspend_global_capture(in_=True)
    try:
        yield
    finally:
        if capture:
            capture.resume_global_capture()
            capture.suspend_global_capture()


def _base_temp(config: pytest.Config) -> Path | None:
    factory = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None
