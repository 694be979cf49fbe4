"""The `tenstorrent` family."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pytest_hwparity.device import Device, DeviceInfo, DeviceUnavailable, NotTraceable, error_chain
from pytest_hwparity.families.tenstorrent import watcher
from pytest_hwparity.families.tenstorrent.cards import VISIBLE_DEVICES, selector, visible_cards

if TYPE_CHECKING:
    from pytest_hwparity.families.tenstorrent.trace import TtnnTrace
    from pytest_hwparity.numerics.formats import Array

SIMULATOR = "sim"

_PARAMETERS = (
    "trace_region_size",
    "l1_small_size",
    "num_command_queues",
    "worker_l1_size",
    "dispatch_core_config",
)
_TIMEOUT = "device timeout, potential hang detected"
_FREED = (
    "this ttnn.Tensor has been deallocated; a kernel under `hw.check` must not free its inputs, "
    "even `inplace` ones, or its outputs"
)


class ProgramCacheWarning(UserWarning):
    """A call compiled a program, although the same call had just been made."""


class TenstorrentDevice(Device):
    family = "tenstorrent"

    def __init__(self, info: DeviceInfo, **parameters: Any) -> None:
        __tracebackhide__ = True
        super().__init__(info)
        if unknown := parameters.keys() - set(_PARAMETERS):
            raise TypeError(
                f"the tenstorrent marker got {min(unknown)}; choose from {', '.join(_PARAMETERS)}"
            )
        try:
            self.ttnn = import_module("ttnn")
        except ImportError as error:
            raise DeviceUnavailable(f"ttnn failed to import: {error}") from error
        from pytest_hwparity.families.tenstorrent.leftovers import L1Leftovers

        self._leftovers = L1Leftovers()
        # ttnn numbers the visible cards from 0. In a supervised child, only one is.
        device_id = [visible.card for visible in self.discover()].index(info.card)
        self.handle = self.ttnn.open_device(device_id=device_id, **parameters)
        slow = "TT_METAL_SLOW_DISPATCH_MODE" in os.environ
        self.no_trace_reason = (
            "ttnn has no trace in slow dispatch (TT_METAL_SLOW_DISPATCH_MODE)" if slow else ""
        )
        self._trace: TtnnTrace | None = None
        # A write replaces whole tiles, so it must put the padding back.
        self._pad_values: dict[int, float] = {}

    @classmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        if find_spec("ttnn") is None:
            raise DeviceUnavailable(
                "ttnn is not installed; the tenstorrent family needs it (pip install ttnn)"
            )
        versions = {
            "ttnn": next((found.version for found in metadata.distributions(name="ttnn")), "unpackaged")
        }
        if simulator := os.environ.get("TT_METAL_SIMULATOR"):
            if not Path(simulator).exists():
                raise DeviceUnavailable(f"TT_METAL_SIMULATOR names {simulator}, which does not exist")
            description = f"the simulator {Path(simulator).name}"
            return [DeviceInfo(cls.family, SIMULATOR, description, "simulator", versions)]
        if os.environ.get("TT_METAL_MOCK_CLUSTER_DESC_PATH"):
            raise DeviceUnavailable(
                "TT_METAL_MOCK_CLUSTER_DESC_PATH is set, and ttnn's mock computes nothing"
            )
        return [
            DeviceInfo(
                cls.family,
                str(card.number),
                f"{card.chip} at {card.address or card.node}",
                versions=versions,
                card=card.lock_name,
            )
            for card in visible_cards()
        ]

    @classmethod
    def could_exist(cls, name: str) -> bool:
        return name.isdecimal() or name.lower() == SIMULATOR

    @classmethod
    def environment(cls, info: DeviceInfo) -> Mapping[str, str]:
        if info.kind == "simulator":
            return {}
        return {VISIBLE_DEVICES: selector(info), watcher.LOGS_PATH: str(_logs_of(info))}

    @classmethod
    def watcher_output(cls, info: DeviceInfo, since: float) -> str:
        return watcher.summary(_logs_of(info), since)

    def fault_in(self, error: BaseException) -> Literal["HANG"] | None:
        return "HANG" if any(_TIMEOUT in str(link) for link in error_chain(error)) else None

    def upload(
        self,
        array: Array,
        *,
        dtype: Any = None,
        layout: Any = "tile",
        memory_config: Any = "dram",
        pad_value: float = 0.0,
    ) -> Any:
        """`dtype`, `layout` and `memory_config` are ttnn's own objects, or names such as "bfloat8_b"."""
        from pytest_hwparity.families.tenstorrent import tensors

        __tracebackhide__ = True
        self._require_no_trace("a replay could overwrite a tensor that is uploaded now")
        host = tensors.host_tensor(
            array, tensors.data_type(dtype, array), tensors.layout_of(layout), pad_value
        )
        tensors.require_values_survive(array, host.dtype, pad_value)
        tensor = self.ttnn.to_device(host, self.handle, memory_config=tensors.memory_of(memory_config))
        if pad_value != 0:
            self._pad_values[tensor.tensor_id] = pad_value
        return tensor

    def download(self, tensor: Any) -> Array:
        __tracebackhide__ = True
        if isinstance(tensor, self.ttnn.Tensor) and not tensor.is_allocated():
            raise TypeError(_FREED)
        return super().download(tensor)

    def write(self, tensor: Any, array: Array) -> None:
        from pytest_hwparity.families.tenstorrent import tensors
        from pytest_hwparity.numerics.convert import to_numpy

        __tracebackhide__ = True
        if not isinstance(tensor, self.ttnn.Tensor) or tensor.storage_type() != self.ttnn.StorageType.DEVICE:
            raise TypeError("this tensor is not on the device; make the kernel return ttnn device tensors")
        if not tensor.is_allocated():
            raise TypeError(_FREED)
        array = to_numpy(array)
        if array.shape != tuple(tensor.shape):
            raise ValueError(
                f"cannot write values of shape {array.shape} to a tensor of shape {tuple(tensor.shape)}"
            )
        pad_value = self._pad_values.get(tensor.tensor_id, 0.0)
        host = tensors.host_tensor(array, tensor.dtype, tensor.layout, pad_value)
        self.ttnn.copy_host_to_device_tensor(host, tensor)
        self._leftovers.note(tensor)

    def cached_programs(self) -> int:
        return int(self.handle.num_program_cache_entries())

    @contextmanager
    def repeating_call(self) -> Iterator[None]:
        self._leftovers.soil(self.handle)
        before = self.cached_programs()
        yield
        if (after := self.cached_programs()) > before:
            warnings.warn(
                f"the program cache grew from {before} to {after} entries on the second eager call. "
                "Something that changes between calls, such as a buffer's address, is part of a program's "
                "hash; make it a runtime argument",
                ProgramCacheWarning,
                stacklevel=1,
            )

    def capture(self, record: Callable[..., Any], buffers: Sequence[Any]) -> TtnnTrace:
        from pytest_hwparity.families.tenstorrent.trace import TtnnTrace

        __tracebackhide__ = True
        if self.no_trace_reason:
            raise NotTraceable(self.no_trace_reason)
        self._require_no_trace("a replay could overwrite the outputs of a second one")
        self._trace = TtnnTrace(self.handle, record, buffers)
        return self._trace

    def close(self) -> None:
        try:
            if self._trace:
                self._trace.release()
        finally:
            # ttnn reports any of its objects that outlives the interpreter as a leak.
            self._leftovers.forget()
            handle, self.handle, self._trace = self.handle, None, None
            if handle is not None:
                self.ttnn.close_device(handle)

    def _require_no_trace(self, danger: str) -> None:
        __tracebackhide__ = True
        if self._trace and self._trace.live:
            raise RuntimeError(f"a trace is still live, and {danger}; release the trace first")
        self._trace = None  # it holds its outputs' memory


def _logs_of(info: DeviceInfo) -> Path:
    """A folder for each card: ttnn empties the watcher's log whenever it opens a device."""
    base = Path(os.environ.get(watcher.LOGS_PATH) or ".").absolute()
    return base if info.kind == "simulator" else base / "generated" / f"card-{info.name}"
