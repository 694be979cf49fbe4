"""A checkpoint that is split over several files, with an index that says which has each tensor."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from pytest_hwparity.files.ordering import is_natural, natural_order
from pytest_hwparity.files.stored import BadFile, Stored


def weight_map(path: Path) -> dict[str, str] | None:
    """Each tensor's shard, if `path` is an index such as model.safetensors.index.json."""
    if not re.search(r"(^|\.)index\.json$", path.name, re.I):
        return None
    try:
        index = json.loads(path.read_bytes())
    except (RecursionError, ValueError):
        return None  # it is not known to be a checkpoint's
    shards = index.get("weight_map") if isinstance(index, dict) else None
    if shards is None:
        return None
    if not isinstance(shards, dict) or not all(isinstance(shard, str) for shard in shards.values()):
        raise BadFile(f"{path} is damaged: its weight_map should give a file's name for each tensor")
    for shard in map(PurePosixPath, {*shards.values()}):
        if shard.is_absolute() or ".." in shard.parts or shard.suffix.lower() == ".json":
            raise BadFile(f"{path} names the shard {shard}, which is not a tensor file within its folder")
    return {name: str(PurePosixPath(shard)) for name, shard in shards.items()}


def whole_name(index: Path, shards: dict[str, str]) -> str:
    """What the checkpoint would be called as one file: model.safetensors."""
    unsplit = {re.sub(r"-\d+-of-\d+", "", shard) for shard in shards.values()}
    return unsplit.pop() if len(unsplit) == 1 else index.name[: -len(".index.json")] or index.name


def read_shards(
    index: Path, shards: dict[str, str], read: Callable[[Path], dict[str, Stored]]
) -> dict[str, Stored]:
    tensors: dict[str, Stored] = {}
    ordered = False
    for shard in sorted({*shards.values()}, key=natural_order):
        if not (index.parent / shard).exists():
            raise BadFile(f"{index} names the shard {shard}, which does not exist")
        held = read(index.parent / shard)
        if repeated := held.keys() & tensors.keys():
            raise BadFile(f'{index}: "{min(repeated)}" is in {shard}, and in another shard too')
        tensors |= held
        ordered |= not is_natural(held)
    if missing := shards.keys() - tensors.keys():
        raise BadFile(f'{index} says that "{min(missing)}" is in {shards[min(missing)]}, but it is not')
    return tensors if ordered else {name: tensors[name] for name in sorted(tensors, key=natural_order)}
