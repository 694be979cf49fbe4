"""A trace on a GPU: a CUDA or HIP graph."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pytest_hwparity.device import Trace


class GraphTrace(Trace):
    def __init__(self, record: Callable[..., Any], buffers: Sequence[Any], device: Any) -> None:
        self._device = device
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            # Libraries set up a workspace for each stream on first use, which a capture forbids.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                record(*buffers)
            torch.cuda.synchronize()

            # The outer context restores the stream: after a failed capture, `graph` does not.
            with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(stream):
                warnings.simplefilter("always")
                with torch.cuda.graph(self._graph, stream=stream):
                    self.outputs = record(*buffers)
        # torch tells of an empty graph only by this warning.
        self.empty = any("graph is empty" in str(warning.message).lower() for warning in caught)

    def replay(self) -> None:
        with torch.cuda.device(self._device):
            self._graph.replay()
            torch.cuda.synchronize()

    def release(self) -> None:
        self._graph.reset()
