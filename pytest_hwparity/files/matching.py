"""The tensors of two files or folders: finding them, and pairing them by name."""

from __future__ import annotations

import filecmp
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch, fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath

from pytest_hwparity.files.foreign import is_polygraphy
from pytest_hwparity.files.ordering import merged_order, natural_order
from pytest_hwparity.files.readers import (
    CONTAINERS,
    FOREIGN,
    PICKLES,
    as_text,
    first_bytes,
    read_file,
    readers,
    share_of_numbers,
)
from pytest_hwparity.files.shards import read_shards, weight_map, whole_name
from pytest_hwparity.files.stored import BadFile, RawLayout, Shape, Stored
from pytest_hwparity.files.text import Text
from pytest_hwparity.tensors.formats import Array, Format

Match = tuple[Stored | None, Stored | None]

_DOCUMENTS = {".html", ".json", ".log", ".md", ".py", ".pyc", ".sh", ".txt", ".xml", ".yaml"}
_RESULT_NAME = re.compile(r"(?<![a-z])(out|output|result|prediction|logit|score)s?(?![a-z])", re.IGNORECASE)
_DOCUMENT_NAMES = {"readme", "license", "manifest.json"}


@dataclass
class TensorFiles:
    """A file or a folder. Its files go by their paths from the folder, and a lone file's path is ""."""

    path: Path
    files: dict[str, dict[str, Stored]] = field(default_factory=dict)
    #: The other files: those that may hold tensors, those that do not, and those that the user left out.
    unread: list[str] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    #: Why each of the unread files that were tried could not be read.
    problems: list[str] = field(default_factory=list)
    sharded: bool = False


def read_source(path: Path, layout: RawLayout, exclude: Sequence[str] = ()) -> TensorFiles:
    """A file, or a folder with its subfolders. `exclude` has patterns for paths below the folder."""
    if not path.is_dir():
        return TensorFiles(path, {"": read_file(path, layout)}, sharded=weight_map(path) is not None)
    source, readable = TensorFiles(path), readers().keys() | PICKLES
    names = [file.relative_to(path).as_posix() for file in _walk(path, ())]
    source.excluded = [name for name in names if _is_excluded(name, exclude)]
    done = {*source.excluded}
    for name in names:
        if name not in done:
            done |= _add_checkpoint(source, PurePosixPath(name), layout)
    for name in (name for name in names if name not in done):
        file = path / name
        suffix = file.suffix.lower()
        named_as_document = suffix in _DOCUMENTS or file.name.lower() in _DOCUMENT_NAMES
        if suffix in FOREIGN:
            _add_foreign(source, name, layout)
        elif suffix in readable or (layout.format and not named_as_document and suffix not in CONTAINERS):
            _add(source, name, read_file(file, layout))
        else:
            (source.unread if _may_hold_tensors(file) else source.documents).append(name)
    return source


def _add(source: TensorFiles, name: str, tensors: dict[str, Stored]) -> None:
    if source.files.setdefault(name, tensors) is not tensors:
        raise BadFile(f"{source.path} has {name} both whole and in shards; leave one out with --exclude")


def _add_checkpoint(source: TensorFiles, name: PurePosixPath, layout: RawLayout) -> set[str]:
    """If `name` is an index, add its shards as one file. Gives the files that this has dealt with."""
    index = source.path / name
    if not index.is_file() or (shards := weight_map(index)) is None:
        return set()
    excluded = {*source.excluded}
    wanted = {tensor: shard for tensor, shard in shards.items() if str(name.parent / shard) not in excluded}
    tensors = read_shards(index, wanted, partial(read_file, layout=layout))
    if tensors:
        _add(source, str(name.parent / whole_name(index, shards)), tensors)
        source.sharded = True
    return {str(name), *(str(name.parent / shard) for shard in shards.values())}


def _add_foreign(source: TensorFiles, name: str, layout: RawLayout) -> None:
    """One that cannot be read may still have the same bytes as its twin, so it stops nothing yet."""
    file = source.path / name
    suffix = file.suffix.lower()
    if suffix in _DOCUMENTS and not (suffix == ".json" and file.is_file() and is_polygraphy(file)):
        suspect = _may_hold_tensors(file)
        if not suspect or suffix == ".json":
            (source.unread if suspect else source.documents).append(name)
            return
    try:
        tensors = read_file(file, layout)
    except BadFile as error:
        source.unread.append(name)
        source.problems.append(str(error))
    else:
        _add(source, name, tensors)


def _walk(folder: Path, above: tuple[str, ...]) -> Iterator[Path]:
    """Follows links, and raises where `os.walk` would pass over an unreadable folder."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry, (*above, real))
        else:
            yield entry


def _is_excluded(name: str, patterns: Sequence[str]) -> bool:
    """A pattern may name the file, or a folder that it is in."""
    paths = [PurePosixPath(name), *PurePosixPath(name).parents[:-1]]
    return any(fnmatch(str(path), Path(pattern).as_posix()) for path in paths for pattern in patterns)


def _may_hold_tensors(file: Path) -> bool:
    """Anything but text that is mostly words, and is not named as a result."""
    suffix = file.suffix.lower()
    if suffix == ".pyc" or file.name.lower() in _DOCUMENT_NAMES:
        return False
    if suffix in CONTAINERS or not file.is_file() or (text := as_text(first_bytes(file))) is None:
        return True
    if text and suffix not in _DOCUMENTS and "\n" not in text:
        return True  # raw elements can be printable
    if suffix != ".log" and _RESULT_NAME.search(file.stem) and share_of_numbers(text):
        return True
    # Settings have a word for each number. So has a .txt file of labels and scores.
    return share_of_numbers(text) >= (1 / 2 if suffix == ".txt" else 2 / 3)


def unchecked_files(actual: TensorFiles, expected: TensorFiles) -> list[Path]:
    """The files that may hold tensors and were not read, unless the other side has the same bytes."""
    twins = actual.unread if actual.path.is_dir() and expected.path.is_dir() else []
    same = filecmp.cmpfiles(actual.path, expected.path, twins, shallow=False)[0]
    return [side.path / name for side in (actual, expected) for name in sorted({*side.unread} - {*same})]


def match_up(actual: TensorFiles, expected: TensorFiles) -> dict[str, Match]:
    """Both sides' tensors by name: the path without its suffix, then the name inside the file."""
    got, want = _by_stem(actual, expected), _by_stem(expected, actual)
    # A checkpoint is the same one however it is split, and whatever its files are called.
    if (actual.sharded or expected.sharded) and len(got) == len(want) == 1 and got.keys() != want.keys():
        got, want = (dict.fromkeys([""], *side.values()) for side in (got, want))
    # A tensor without a name goes with the only tensor of the other file.
    for file in got.keys() & want.keys():
        if len(got[file]) == len(want[file]) == 1 and "" in {*got[file], *want[file]}:
            name = max(*got[file], *want[file]) or ("" if file else _stem(actual.path.name))
            got[file], want[file] = (dict.fromkeys([name], *side[file].values()) for side in (got, want))
    left, right = _by_name(actual, got), _by_name(expected, want)
    return {
        name: (_shaped(left.get(name), right.get(name)), _shaped(right.get(name), left.get(name)))
        for name in merged_order(left, right)
    }


def _by_stem(side: TensorFiles, other: TensorFiles) -> dict[str, dict[str, Stored]]:
    """Where out.bin lies beside out.npy, only the suffix tells them apart."""
    twins = side.files.keys() & other.files.keys()
    stems = [Counter(map(_stem, source.files)) for source in (side, other)]
    lone = [Counter(map(_stem, source.files.keys() - twins)) for source in (side, other)]

    def key(path: str) -> str:
        stem = _stem(path)
        is_clear = max(stems[0][stem], stems[1][stem]) == 1
        return stem if is_clear or (path not in twins and lone[0][stem] == lone[1][stem] == 1) else path

    return {
        key(path): side.files[path] for path in sorted(side.files, key=lambda path: natural_order(key(path)))
    }


def _stem(path: str) -> str:
    suffix = PurePosixPath(path).suffix
    return path.removesuffix(suffix) if suffix.lower() in readers() else path


def _by_name(source: TensorFiles, files: dict[str, dict[str, Stored]]) -> dict[str, Stored]:
    named: dict[str, Stored] = {}
    if len(files) < len(source.files):
        raise BadFile(f"{source.path} has files whose names differ only by a repeated suffix; rename one")
    for file, tensors in files.items():
        for key, tensor in tensors.items():
            name = "/".join(part for part in (file, key) if part) or _stem(source.path.name)
            if name in named:
                raise BadFile(f'{named[name].where} and {tensor.where} are both named "{name}"; rename one')
            named[name] = tensor
    return named


def _shaped(tensor: Stored | None, other: Stored | None) -> Stored | None:
    """A raw file that was given no shape, or a flat list of numbers, takes the other side's."""
    if tensor is None or other is None or other.shapeless or not tensor.shapeless:
        return tensor
    if tensor.size != other.size and isinstance(tensor, Text):
        return tensor
    if tensor.size != other.size:
        raise BadFile(
            f"{tensor.where} has a size of {tensor.size:,} elements, but {other.where} has shape "
            f"{other.shape}, which takes {other.size:,}; the file is truncated, or --dtype is wrong"
        )
    return _reshaped(tensor, other.shape)


def _reshaped(tensor: Stored, shape: Shape) -> Stored:
    return replace(tensor, shape=shape, load=lambda: tensor.load().reshape(shape))


def select(matches: dict[str, Match], only: Sequence[str], skip: Sequence[str]) -> dict[str, Match]:
    """A pattern may give a tensor's whole name, or what follows any slash in it."""

    def fits(name: str, pattern: str) -> bool:
        # A name such as "out[0]" is also a pattern, for "out0".
        return f"/{name}".endswith(f"/{pattern}") or fnmatchcase(f"/{name}", f"*/{pattern}")

    for pattern in only:
        if not any(fits(name, pattern) for name in matches):
            raise BadFile(
                f"--only {pattern} fits no tensor; the names begin with {', '.join(list(matches)[:5])}"
            )
    return {
        name: match
        for name, match in matches.items()
        if (not only or any(fits(name, pattern) for pattern in only))
        and not any(fits(name, pattern) for pattern in skip)
    }


def squeezed(match: Match) -> Match:
    """Both tensors without their axes of length one, if they differ in nothing else."""
    actual, expected = match
    if actual is None or expected is None or actual.shape == expected.shape:
        return match
    shape, theirs = (tuple(side for side in tensor.shape if side != 1) for tensor in (actual, expected))
    return (_reshaped(actual, shape), _reshaped(expected, shape)) if shape == theirs else match


def reconcile(sources: Sequence[TensorFiles], layout: RawLayout) -> list[str]:
    """Refuse a layout that fits no tensor, or read bit patterns as its format. Gives the notes on that."""
    fmt, notes = layout.format, []
    undescribed = [tensor for tensor in _tensors(sources) if tensor.is_raw]
    if fmt and all(isinstance(tensor, Text) for tensor in undescribed):
        notes += [_read_as(source, fmt) for source in sources if _only_bit_patterns(source, fmt)]
    if not undescribed:
        _refuse_contradiction(_tensors(sources), layout)
    if fmt and (integers := [tensor.where for tensor in _tensors(sources) if _could_be_bits(tensor, fmt)]):
        more = f" and {len(integers) - 1:,} more" * (len(integers) > 1)
        notes.append(f"compared as integers, not as the bits of {fmt}: {integers[0]}{more}")
    return notes


def _tensors(sources: Iterable[TensorFiles]) -> list[Stored]:
    return [tensor for source in sources for file in source.files.values() for tensor in file.values()]


def _could_be_bits(tensor: Stored, fmt: Format) -> bool:
    as_wide = any(held.kind == "int" and held.bits == fmt.bits for held in tensor.formats)
    return fmt.kind == "float" and as_wide and not isinstance(tensor, Text)


def _only_bit_patterns(source: TensorFiles, fmt: Format) -> bool:
    """Beside tensors of other formats, an unsigned one may well hold indices."""
    held = {held.name for tensor in _tensors([source]) for held in tensor.formats}
    return fmt.kind == "float" and held == {f"uint{fmt.bits}"}


def _read_as(source: TensorFiles, fmt: Format) -> str:
    def viewed(tensor: Stored) -> Stored:
        def load() -> Array:
            return tensor.load().astype(f"=u{fmt.dtype.itemsize}", copy=False).view(fmt.dtype)

        return replace(tensor, load=load, formats=(fmt,))

    for file in source.files.values():
        file.update({name: viewed(tensor) for name, tensor in file.items()})
    return f"{source.path} holds uint{fmt.bits}, which was read as the bits of {fmt}"


def _refuse_contradiction(tensors: Sequence[Stored], layout: RawLayout) -> None:
    if not tensors:
        return
    fmt, shape = layout.format, layout.shape
    if fmt and not any(fmt in tensor.formats for tensor in tensors):
        held = ", ".join(sorted({held.name for tensor in tensors for held in tensor.formats}))
        bits = f", or save them raw or with nothing but uint{fmt.bits} if they are the bits of {fmt}"
        raise BadFile(
            f"--dtype {fmt} applies to no file: none is raw, and they hold {held}; leave it out to compare "
            f"them as they are{bits * any(_could_be_bits(tensor, fmt) for tensor in tensors)}"
        )
    if shape is not None and not any(_has_shape(tensor, shape) for tensor in tensors):
        raise BadFile(
            f"--shape {','.join(map(str, shape))} applies to no file: none is raw, and {tensors[0].where} "
            f"has shape {tensors[0].shape}; leave it out, or save the tensors in the shape you mean"
        )


def _has_shape(tensor: Stored, shape: Shape) -> bool:
    sides = zip(shape, tensor.shape, strict=False)
    return len(shape) == len(tensor.shape) and all(told in (-1, held) for told, held in sides)
