"""What the families that run whole models have in common: device names, model files and named inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_hwparity.device import UnknownDevice


def split_settings(family: str, name: str) -> tuple[str, dict[str, str]]:
    """The device and the settings in a name such as `CPU,KEY=VALUE`, with or without `FAMILY:`."""
    name = name.removeprefix(f"{family}:")
    device, *parts = (part.strip() for part in name.split(","))
    settings = {}
    for setting in parts:
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not (key and equals and value):
            raise UnknownDevice(f"{setting!r} in {family}:{name} is not a setting; write KEY=VALUE")
        settings[key] = value
    return device, settings


def join_settings(device: str, settings: Mapping[str, Any]) -> str:
    return ",".join([device, *(f"{key}={value}" for key, value in settings.items())])


def model_file(path: Path, kinds: str = "an IR or ONNX file") -> Path:
    if not path.is_file():
        raise FileNotFoundError(f"there is no model file at {path}; give the path of {kinds}")
    return path


def bind_inputs(
    names: Sequence[str],
    by_position: Sequence[Any],
    by_name: Mapping[str, Any],
    aliases: Sequence[Collection[str]] = (),
) -> list[Any]:
    """A call's arguments in the order of the model's inputs. `aliases` has further names for each input."""
    index_of = {alias: index for index, known in enumerate(aliases) for alias in known}
    index_of |= {name: index for index, name in enumerate(names)}
    given = dict(enumerate(by_position)) | {index_of.get(name, -1): value for name, value in by_name.items()}
    if sorted(given) != list(range(len(names))) or len(by_position) + len(by_name) != len(names):
        raise TypeError(
            f"the model's inputs are {list(names)}, but it was given {len(by_position)} by position "
            f"and {list(by_name)} by name; give each input once"
        )
    return [given[index] for index in range(len(names))]
