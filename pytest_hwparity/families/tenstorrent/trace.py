"""A ttnn trace, captured and replayed by ttnn's rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import ttnn

from pytest_hwparity.device import Trace

_QUEUE = 0


class TtnnTrace(Trace):
    """As a context manager, it releases itself."""

    def __init__(self, device: Any, record: Callable[..., Any], buffers: Sequence[Any]) -> None:
        __tracebackhide__ = True
        self._device = device
        record(*buffers)  # a capture cannot compile, so every program must be in the cache already
        self._id = ttnn.begin_trace_capture(device, cq_id=_QUEUE)
        self.live = True
        with ExitStack() as on_failure:
            on_failure.callback(self.release)
            launched = _operations_launched()
            try:
                self.outputs = record(*buffers)
                self.empty = _operations_launched() == launched
            finally:
                # While a capture is open, the device refuses every read and write.
                ttnn.end_trace_capture(device, self._id, cq_id=_QUEUE)
            self._allocated = self._allocated_now()
            on_failure.pop_all()

    def replay(self) -> None:
        __tracebackhide__ = True
        if not self.live:
            raise RuntimeError("this trace has been released")
        # ttnn only warns of this, and then writes the trace's temporaries over the newcomer.
        if any(now > then for now, then in zip(self._allocated_now(), self._allocated, strict=True)):
            raise RuntimeError(
                "device memory was allocated after the capture, and a replay could overwrite it or hang; "
                "allocate it before the capture, or free it before the replay"
            )
        ttnn.execute_trace(self._device, self._id, cq_id=_QUEUE, blocking=True)

    def release(self) -> None:
        if self.live:
            self.live = False
            ttnn.release_trace(self._device, self._id)

    def __enter__(self) -> TtnnTrace:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _allocated_now(self) -> list[int]:
        kinds = (ttnn.BufferType.DRAM, ttnn.BufferType.L1)
        return [ttnn.get_memory_view(self._device, kind).total_bytes_allocated_per_bank for kind in kinds]


def _operations_launched() -> int:
    """ttnn captures and replays an empty trace without complaint, but it numbers every launch."""
    return int(ttnn._ttnn.get_device_operation_id())
