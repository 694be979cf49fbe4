"""Errors by which a vendor's library says that the device is lost. Catching one does not undo that."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_hwparity.device import Device

_DEVICE = pytest.StashKey["Device"]()
_FAULT = pytest.StashKey[tuple[str, str]]()
_NONE = ("", "")


def watch(item: pytest.Item, device: Device) -> None:
    item.stash[_DEVICE] = device


def fault_in(item: pytest.Item, error: BaseException | None) -> bool:
    """Whether the test's device is lost, by this error, by one that led to it, or by an earlier one."""
    if _DEVICE in item.stash and _FAULT not in item.stash:
        from pytest_hwparity.device import error_chain

        for link in error_chain(error):
            if kind := item.stash[_DEVICE].fault_in(link):
                item.stash[_FAULT] = kind, f"{type(link).__name__}: {link}"
                break
    return _FAULT in item.stash


def take_fault(item: pytest.Item) -> tuple[str, str]:
    """HANG or CRASH and the error that showed it, once. Both are empty if the device is sound."""
    fault = item.stash.get(_FAULT, _NONE)
    if fault is not _NONE:
        del item.stash[_FAULT]
    return fault
