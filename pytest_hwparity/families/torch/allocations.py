"""Handing a kernel our own memory wherever it asks torch for an uninitialised tensor."""

from __future__ import annotations

import sys
from types import MethodType
from typing import Any

import torch

from pytest_hwparity.checks.frameworks import Allocate
from pytest_hwparity.families.torch.modes import Mode

_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}


class Allocating(Mode):
    """Only on `device`: a tensor on the host beside a GPU's is no output."""

    def __init__(self, allocate: Allocate, device: Any) -> None:
        super().__init__()
        self._allocate, self._device = allocate, device
        if "torch._dynamo" in sys.modules:  # a compiled kernel must not compile this mode's own code
            self.__dict__["__torch_dispatch__"] = MethodType(
                torch.compiler.disable(Allocating.__torch_dispatch__), self
            )

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would run the plain function under this mode."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = op(*args, **(kwargs or {}))
        if op.overloadpacket.__name__ not in _UNINITIALISED or type(made) is not torch.Tensor:
            return made
        if not made.numel() or made.device != self._device or made.layout != torch.strided:
            return made
        try:
            view = self._allocate(made.dtype, made.shape, made.stride())
        except TypeError:  # a format that numpy lacks
            return made
        # A storage of its own, so that its offset is 0 as a new tensor's is.
        storage = view.untyped_storage()[view.storage_offset() * view.element_size() :]
        return made.set_(storage, 0, made.shape, made.stride())
