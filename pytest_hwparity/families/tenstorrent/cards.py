"""The cards of this machine, read from the driver's files. None is opened."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from pytest_hwparity.device import DeviceInfo, DeviceUnavailable, pci_card_at

DEVICE_NODES = Path("/dev/tenstorrent")
DEVICE_CLASS = Path("/sys/class/tenstorrent")
VISIBLE_DEVICES = "TT_VISIBLE_DEVICES"

_CHIPS = {"0x401e": "Wormhole", "0xb140": "Blackhole"}
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class Card(NamedTuple):
    #: Its place in PCI order, which is how ttnn counts. The numbers in /dev can change at a reset.
    number: int
    node: Path
    #: Empty in a container that hides sysfs.
    address: str
    chip: str

    @property
    def lock_name(self) -> str:
        on_the_bus = _PCI_ADDRESS.fullmatch(self.address)
        return pci_card_at(self.address) if on_the_bus else f"tenstorrent:{self.node.name}"


def visible_cards() -> list[Card]:
    """The cards that ttnn would see, in the order of its `device_id`."""
    cards = _installed()
    if not cards:
        raise DeviceUnavailable(f"{DEVICE_NODES} lists no card, and TT_METAL_SIMULATOR is not set")
    wanted = os.environ.get(VISIBLE_DEVICES)
    if wanted is None:
        return cards
    if not wanted.strip(", "):
        raise DeviceUnavailable(f"{VISIBLE_DEVICES} is empty, which hides every card")
    chosen: set[Card] = set()
    for word in filter(None, map(str.strip, wanted.split(","))):
        matching = {card for card in cards if _selects(word, card)}
        if not matching:
            known = ", ".join(f"{card.number} ({card.address or card.node})" for card in cards)
            raise DeviceUnavailable(f"{word!r} in {VISIBLE_DEVICES} is none of this machine's cards: {known}")
        chosen |= matching
    return sorted(chosen)


def selector(info: DeviceInfo) -> str:
    """The value of TT_VISIBLE_DEVICES that leaves only this card, even once it has dropped off the bus."""
    return f"{info.card.removeprefix('pci:')}.0" if info.card.startswith("pci:") else info.name


def _selects(word: str, card: Card) -> bool:
    if word.isdecimal():
        return int(word) == card.number
    return bool({":", "."} & set(word)) and word in card.address


def _installed() -> list[Card]:
    nodes = [node for node in DEVICE_NODES.glob("*") if node.name.isdecimal()]
    found = sorted((*_identity(node), int(node.name), node) for node in nodes)
    return [Card(number, node, address, chip) for number, (address, chip, _, node) in enumerate(found)]


def _identity(node: Path) -> tuple[str, str]:
    """The PCI address and the chip. Neither read reaches the card, so a wedged one answers too."""
    function = DEVICE_CLASS / f"tenstorrent!{node.name}" / "device"
    if not function.exists():
        return "", "Tenstorrent card"
    model = (function / "device").read_text().strip()
    return function.resolve().name, _CHIPS.get(model, f"Tenstorrent chip {model}")
