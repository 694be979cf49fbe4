"""Which device each test runs on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_hwparity.plugin.options import Settings, settings
from pytest_hwparity.plugin.roles import is_child

if TYPE_CHECKING:
    from pytest_hwparity.device import DeviceInfo

# Only our `hw` asks for this fixture, which tells it from a suite's own fixture of that name.
PLACEMENT_FIXTURE = "_hwparity_placement"


class Placement(NamedTuple):
    """A device as it was asked for. The name "" means the family's default."""

    family: str
    name: str

    def __str__(self) -> str:
        return f"{self.family}:{self.name}" if self.name else self.family


_ASSIGNED = pytest.StashKey[str]()
_LOCATED = pytest.StashKey["dict[Placement, DeviceInfo | str]"]()


def uses_hw(test: pytest.Item | pytest.Metafunc) -> bool:
    return PLACEMENT_FIXTURE in getattr(test, "fixturenames", ())


def parameters(item: pytest.Item) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def _placements(node: pytest.Item) -> list[Placement]:
    """Each chosen device of each family that the closest marked node names."""
    chosen = settings(node.config)
    marked = [
        (owner, mark.name)
        for owner, mark in node.iter_markers_with_node()
        if mark.name in chosen.families.names
    ]
    families = sorted({name for owner, name in marked if owner is marked[0][0]}) or ["cpu"]
    return [Placement(family, name) for family in families for name in chosen.devices.get(family, [""])]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if uses_hw(metafunc) and len(matrix := _placements(metafunc.definition)) > 1:
        metafunc.parametrize(PLACEMENT_FIXTURE, matrix, ids=str, indirect=True)


def _asked_for(item: pytest.Item) -> Placement:
    placement: Placement = parameters(item).get(PLACEMENT_FIXTURE) or _placements(item)[0]
    return placement


def placement_of(item: pytest.Item) -> Placement:
    family, name = _asked_for(item)
    return Placement(family, name or assigned_card(item))


def assign_card(item: pytest.Item, name: str) -> None:
    """Give a test that would take any device of its family this one."""
    item.stash[_ASSIGNED] = name


def assigned_card(item: pytest.Item) -> str:
    return item.stash.get(_ASSIGNED, "")


def device_of(item: pytest.Item) -> DeviceInfo | None:
    """None if the test uses no device, or an absent one."""
    info = locate(item.config, placement_of(item)) if uses_hw(item) else ""
    return None if isinstance(info, str) else info


@pytest.fixture(name=PLACEMENT_FIXTURE)
def _placement(request: pytest.FixtureRequest) -> Placement:
    wanted, placement = _placements(request.node), _asked_for(request.node)
    if placement not in wanted or (len(wanted) > 1 and not hasattr(request, "param")):
        pytest.fail(
            f"this test should run on {', '.join(map(str, wanted))}, but it got its family's marker or `hw` "
            "too late to be parametrised; take `hw` as an argument, and mark the function, class or module",
            pytrace=False,
        )
    return placement_of(request.node)


def locate(config: pytest.Config, placement: Placement) -> DeviceInfo | str:
    """The device, or the reason why it is absent. Nothing is opened."""
    from pytest_hwparity.device import DeviceUnavailable

    located = config.stash.setdefault(_LOCATED, {})
    if placement not in located:
        try:
            located[placement] = _find(settings(config), placement)
        except DeviceUnavailable as reason:
            located[placement] = str(reason)
    return located[placement]


def _find(chosen: Settings, placement: Placement) -> DeviceInfo:
    from pytest_hwparity.device import DeviceUnavailable

    required = placement.family in chosen.required
    try:
        info = _named(chosen, placement)
    except DeviceUnavailable:
        if chosen.emulate and not required and (stand_in := chosen.families.stand_in(placement.family)):
            return stand_in
        raise
    if required and info.kind == "stand-in":
        raise DeviceUnavailable(f"{info.id} is only a stand-in")
    return info


def _named(chosen: Settings, placement: Placement) -> DeviceInfo:
    from pytest_hwparity.device import DeviceUnavailable, UnknownDevice

    try:
        return chosen.families.find(*placement)
    except UnknownDevice:
        if placement.name not in chosen.listed.get(placement.family, ()):
            raise
    raise DeviceUnavailable(f"only another host has {placement}")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """A misspelt device stops the run at once. A child need not import the other families to know."""
    if is_child(session.config):
        return
    for family, names in settings(session.config).devices.items():
        for name in names:
            try:
                locate(session.config, Placement(family, name))
            except ValueError as error:
                raise pytest.UsageError(f"--hw-device: {error}") from None
