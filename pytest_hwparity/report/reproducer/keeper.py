"""Follows the checks of one test, and keeps what a script for its failure would need."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from pytest_hwparity.checks.attempt import Attempt
from pytest_hwparity.device import DeviceError, error_chain
from pytest_hwparity.numerics.listeners import listening
from pytest_hwparity.report.reproducer.files import Draft, WrittenAhead
from pytest_hwparity.report.reproducer.source import Finder, ScriptSource
from pytest_hwparity.report.reproducer.writer import Earlier, Writer, script_of

#: Of an earlier call's inputs, and how many shapes of such calls are kept.
_MOST_EARLIER_BYTES, _MOST_SHAPES = 1 << 20, 64


class Keeper:
    """`limit` is the bytes of tensors for one script. With `ahead`, each call is first written there."""

    def __init__(self, limit: int, ahead: Path | None, deadline: float) -> None:
        self._limit, self._deadline, self._finder = limit, deadline, Finder(limit)
        self._file = ahead.open("wb") if ahead else None
        self._ahead = WrittenAhead(self._file) if self._file else None
        self._lock = threading.RLock()
        #: The process's settings and the kernel's earlier calls, as they were when each attempt began.
        self._before: WeakKeyDictionary[Attempt, tuple[list[str], list[Earlier]]] = WeakKeyDictionary()
        #: The first call that passed at each set of shapes, and under None the last of all.
        self._passed: dict[object, Earlier] = {}
        self._making: dict[int, Earlier] = {}
        #: The thread that last wrote ahead, and the attempt and the number of steps that its draft covers.
        self._written_by = 0
        self._covered: tuple[int, int] | None = None

    @contextmanager
    def calling(self, attempt: Attempt) -> Iterator[None]:
        thread = threading.get_ident()
        with self._lock, suppress(Exception):  # a full disk, say, must not fail the test
            if attempt not in self._before:
                self._begin(attempt, thread)
            if self._ahead:
                self._written_by = thread
                self._write_ahead(self._ahead, attempt)
        try:
            yield
        finally:
            with self._lock, suppress(Exception):
                if self._ahead and self._written_by == thread:
                    self._ahead.clear()

    def _write_ahead(self, ahead: WrittenAhead, attempt: Attempt) -> None:
        # Every script makes the second call. Where the device's buffers are beyond it, it must say so.
        steps = id(attempt), max(len(attempt.steps), 2 if script_of(type(attempt.device)) else 1)
        if steps == self._covered:
            return ahead.repeat()
        self._covered = None
        ahead.write(self._writer(attempt).of_hang(self._deadline).within(self._limit))
        self._covered = steps

    def _begin(self, attempt: Attempt, thread: int) -> None:
        call = self._making[thread] = Earlier(
            replace(attempt.invocation, criterion=None), attempt.first.tensors
        )
        if self._passed and self._passed[None].invocation.kernel is not call.invocation.kernel:
            self._passed.clear()
        keys = [next(iter(self._passed), None), _shapes(call), None]
        earlier = {id(found): found for found in map(self._passed.get, keys) if found}
        part = script_of(type(attempt.device))
        settings = part.settings(attempt.device) if part else []
        self._before[attempt] = settings, list(earlier.values())
        if self._ahead:
            self._covered = None
            self._ahead.forget()

    def first_call_passed(self) -> None:
        with self._lock:
            call = self._making.pop(threading.get_ident(), None)
            if call and sum(array.nbytes for array in call.tensors.values()) <= _MOST_EARLIER_BYTES:
                if len(self._passed) < _MOST_SHAPES:
                    self._passed.setdefault(_shapes(call), call)
                self._passed[None] = call

    def draft_of(self, attempt: Attempt, error: BaseException, device_is_lost: bool) -> Draft:
        with warnings.catch_warnings(), np.errstate(all="ignore"), listening(None):
            warnings.simplefilter("ignore")
            if not attempt.first.answers and not (device_is_lost and attempt.check.baseline is not None):
                with suppress(Exception):  # the script will say that it has no limits
                    attempt.steps[0].cases[0] = attempt.answered(attempt.first)
            is_checked = attempt.launches.simulator or attempt.device.guards_memory
            writer = self._writer(attempt)
            if is_checked and any(isinstance(link, DeviceError) for link in error_chain(error)):
                return writer.of_stray_access().within(self._limit)
            return writer.of_failure().within(self._limit)

    def _writer(self, attempt: Attempt) -> Writer:
        return Writer(attempt, ScriptSource(self._finder), *self._before.get(attempt, ([], [])))

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._ahead = None
            if self._file:
                Path(self._file.name).unlink()
                self._file.close()


def _shapes(call: Earlier) -> object:
    """Without the upstream gradients, which a kernel's forward pass never sees."""
    upstream = (call.invocation.upstream or {}).values()
    return tuple((x.shape, x.dtype) for name, x in call.tensors.items() if name not in upstream)
