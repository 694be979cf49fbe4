"""Overwrites free L1. The protocol soils free memory with plain uploads, and those reach only DRAM."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
import ttnn

from pytest_hwparity.families.tenstorrent.tensors import host_tensor

_COPIES = 3
_FULL = "Out of Memory"


class L1Leftovers:
    """Before a second call, the first call's outputs and inputs are written, which tells their sizes."""

    def __init__(self) -> None:
        self._written: deque[tuple[Any, ...]] = deque(maxlen=16)

    def note(self, tensor: Any) -> None:
        config = tensor.memory_config()
        if config.buffer_type == ttnn.BufferType.L1:
            fill = np.nan if "float" in str(tensor.dtype).lower() else 0x5A
            self._written.append((tuple(tensor.shape), fill, tensor.dtype, tensor.layout, config))

    def forget(self) -> None:
        self._written.clear()

    def soil(self, handle: Any) -> None:
        written, held = list(self._written), []
        self.forget()
        for shape, fill, dtype, layout, config in written * _COPIES:
            host = host_tensor(np.full(shape, fill), dtype, layout, 0.0)
            try:
                held.append(ttnn.to_device(host, handle, memory_config=config))
            except RuntimeError as error:
                # L1 is small, and an output of this size could not land in what is left either.
                if _FULL not in str(error):
                    raise
