"""The device's one stream: work runs at once and is checked, or is recorded as a graph."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from pytest_hwparity.device import Trace
from pytest_hwparity.families.rocm.backend import Backend
from pytest_hwparity.families.rocm.calls import Handle
from pytest_hwparity.families.rocm.errors import CallFailed, KernelFault
from pytest_hwparity.families.rocm.memory import Memory, Tensor


@dataclass(frozen=True)
class Work:
    """`issue` puts it on the stream. It keeps `tensors` alive, each by the words that name it in a fault."""

    issue: Callable[[int], object]
    tensors: Mapping[str, Tensor]


class Stream:
    def __init__(self, backend: Backend, guard_bytes: int) -> None:
        self.backend = backend
        # The null stream cannot be captured.
        flags = backend.runtime.constant("hipStreamNonBlocking", "CU_STREAM_NON_BLOCKING")
        self.handle = backend.get("stream_create", flags)
        self.memory = Memory(backend, self.handle, guard_bytes)
        self._recorded: list[Work] | None = None
        self.closed = False

    def submit(self, work: Work) -> None:
        __tracebackhide__ = True
        for tensor in work.tensors.values():
            self.memory.own(tensor)
        if self._recorded is not None:
            self._recorded.append(work)
            return
        self.backend.select()
        work.issue(self.handle)
        self.finish([work])

    def finish(self, works: Sequence[Work]) -> None:
        """Wait, then look at the guard bands of all that `works` were given."""
        __tracebackhide__ = True
        self.backend.call("stream_wait", self.handle)
        roles: dict[Tensor, dict[str, None]] = {}
        for work in works:
            for role, tensor in work.tensors.items():
                roles.setdefault(tensor, {})[role] = None
        faults = [
            f"out-of-bounds write around {tensor}, {' and '.join(names)}: {trespass}"
            for tensor, names in roles.items()
            if (trespass := self.memory.trespass(tensor))
        ]
        if faults:
            raise KernelFault("\n".join(faults))

    def refuse_while_recording(self, action: str) -> None:
        __tracebackhide__ = True
        if self._recorded is not None:
            raise RuntimeError(
                f"the function {action} a tensor from the host, which a graph cannot repeat; "
                "do that in a kernel, or pass trace=False"
            )

    def record(self, function: Callable[[], Any]) -> Graph:
        """Allocating invalidates a capture, so `function` runs first, with its launches held back."""
        __tracebackhide__ = True
        works: list[Work] = []
        self._recorded = works
        try:
            outputs = function()
        finally:
            self._recorded = None
        return Graph(self, works, outputs)

    def close(self) -> None:
        self.closed = True
        self.memory.close()
        self.backend.call("stream_destroy", self.handle)


class Graph(Trace):
    def __init__(self, stream: Stream, works: Sequence[Work], outputs: Any) -> None:
        __tracebackhide__ = True
        self._stream, self._works, self.outputs = stream, works, outputs
        backend = stream.backend
        with ExitStack() as releasing:
            graph = self._capture()
            releasing.callback(self._destroy, "graph_destroy", graph.value)
            nodes = ctypes.c_size_t()
            backend.call("graph_nodes", graph, None, ctypes.byref(nodes))
            self.empty = nodes.value == 0
            if not self.empty:
                self._executable = backend.get("graph_instantiate", graph, 0)
                releasing.callback(self._destroy, "graph_exec_destroy", self._executable)
            self._releasing = releasing.pop_all()

    def replay(self) -> None:
        __tracebackhide__ = True
        if not self.empty:
            self._stream.backend.call("graph_launch", self._executable, self._stream.handle)
            self._stream.finish(self._works)

    def release(self) -> None:
        self._releasing.close()

    def _capture(self) -> ctypes.c_void_p:
        __tracebackhide__ = True
        backend, stream, graph = self._stream.backend, self._stream.handle, Handle()
        mode = backend.runtime.constant(
            "hipStreamCaptureModeThreadLocal", "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL"
        )
        backend.call("capture_begin", stream, mode)
        try:
            for work in self._works:
                work.issue(stream)
        except BaseException:
            # The stream must leave capture, and ending a broken capture only repeats the first error.
            with suppress(CallFailed):
                backend.call("capture_end", stream, ctypes.byref(graph))
                backend.call("graph_destroy", graph)
            raise
        backend.call("capture_end", stream, ctypes.byref(graph))
        return graph

    def _destroy(self, call: str, handle: int | None) -> None:
        if not self._stream.backend.runtime.lost:
            self._stream.backend.call(call, handle)
