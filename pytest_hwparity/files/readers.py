"""Which reader a file gets, and raw files: bare elements, little-endian and row-major, with no header.

A family's `readers.py` may define:

- `READERS`: a `Reader` for each suffix, in lower case
- `SIGNATURES`: for a suffix, a pattern for the first bytes, which tells such a file under any name
- `settle(actual, expected, passes, remedy)`: for files that may hold one of several formats. It gives the
  two `Stored` tensors with their formats fixed, and a list of notes
"""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from pytest_hwparity.family import parts
from pytest_hwparity.files import foreign
from pytest_hwparity.files.npy import NPY_MAGIC, PICKLE_REFUSED, read_npy, read_npz, starts_as_pickle
from pytest_hwparity.files.safetensors import read_safetensors
from pytest_hwparity.files.shards import read_shards, weight_map
from pytest_hwparity.files.stored import BadFile, RawLayout, Shape, Stored, checked_shape, map_array
from pytest_hwparity.files.text import read_text, settle_text
from pytest_hwparity.tensors.formats import Array, Format

#: Checks a file's header and names each tensor. A format without names gives the name "".
Reader = Callable[[Path, RawLayout], dict[str, Stored]]

#: Files with these suffixes often hold something else, such as labels, and some need a library.
FOREIGN: dict[str, Reader] = {
    **dict.fromkeys((".pt", ".pth", ".ckpt"), foreign.read_torch),
    ".pb": foreign.read_onnx_tensor,
    ".gguf": foreign.read_gguf,
    **dict.fromkeys((".h5", ".hdf5"), foreign.read_hdf5),
    ".mat": foreign.read_matlab,
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_text),
    ".json": foreign.read_polygraphy,
}
PICKLES = {".pkl", ".pickle"}
#: Formats that may hold tensors, and that we cannot read.
CONTAINERS = {
    suffix: name
    for name, suffixes in {
        "an HDF4 file or a Keras model": ".hdf .keras",
        "a netCDF file": ".nc",
        "a protobuf message": ".onnx .protobuf",
        "a TensorFlow Lite model": ".tflite",
        "an Arrow or Parquet table": ".parquet .arrow .feather",
        "an image": ".png .jpg .jpeg .tif .tiff .bmp .exr .pgm .ppm .pfm",
        "a sound file": ".wav .flac",
        "a compressed file or an archive": ".gz .tgz .bz2 .xz .zst .7z .tar .zip",
    }.items()
    for suffix in suffixes.split()
}

# Each has 32 fixed bits or more, so raw elements do not start that way by chance.
_SIGNATURES = {
    ".npy": NPY_MAGIC,
    ".safetensors": rb'.{4}\0{4}\{"',
    # A zip archive that starts with a pickle, or torch's older form.
    ".pt": rb"PK\x03\x04.{26}[^/]*/data\.pkl"
    rb"|\x80.(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    ".gguf": rb"GGUF",
    ".mat": rb"MATLAB \d\.\d MAT-file",
    ".h5": rb"\x89HDF\r\n",
    ".nc": rb"CDF[\x01\x02\x05]",
    ".tflite": rb".{4}TFL3",
    ".parquet": rb"PAR1|ARROW1",
    ".png": rb"\x89PNG|\xff\xd8\xff\xe0..JFIF",
    ".wav": rb"RIFF....WAVE|fLaC",
    ".gz": rb"\x1f\x8b\x08[\0\x08]|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar",
}
# The first fields of an ONNX tensor, a TensorFlow tensor and an ONNX model. Protobuf has no signature.
_PROTOBUF = re.compile(
    rb"(\x08[\x80-\xff]{0,4}[\x01-\x7f])+\x10[\x01-\x1a][\x22\x2a\x3a\x42\x4a\x52\x5a]"
    rb"|\x08[\x01-\x18]\x12[\x04-\x7f]\x12[\x02-\x06]\x08"
    rb"|\x08[\x03-\x0f]\x12[\x04-\x3f][ -~]{4}"
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?[fj]?|[-+]?(nan|inf)|(0x)?[a-f]*\d[0-9a-f]*", re.I)
_FIRST_BYTES = 4096
_CONVERT = "convert it to .npy or .safetensors"


@cache
def _family_parts() -> list[Any]:
    return parts("readers")


def _table(name: str, ours: dict[str, Any]) -> dict[str, Any]:
    return {key: value for part in _family_parts() for key, value in getattr(part, name, {}).items()} | ours


def readers() -> dict[str, Reader]:
    """By suffix."""
    ours = {".npy": read_npy, ".npz": read_npz, ".safetensors": read_safetensors}
    return _table("READERS", ours | FOREIGN | dict.fromkeys((".bin", ".raw", ".dat"), read_raw))


def read_file(path: Path, layout: RawLayout) -> dict[str, Stored]:
    """A file's tensors, in the order of saving. Where the format allows, data waits for `Stored.load`."""
    if not path.exists():
        raise BadFile(f"{path} does not exist")
    if not path.is_file():
        raise BadFile(f"{path} is not a regular file, so it cannot be mapped; save it to disk first")
    suffix, table = path.suffix.lower(), readers()
    if (shards := weight_map(path)) is not None:
        return read_shards(path, shards, partial(read_file, layout=layout))
    start = first_bytes(path)
    _refuse_pointer(path, start)
    named, signed = table.get(suffix, read_raw), table.get(_suffix_by_signature(start))
    if suffix in PICKLES:
        raise BadFile(f"{path} is {PICKLE_REFUSED}")
    # People put one format under another's suffix, but a table's heading may spell a signature.
    if signed and (named is read_raw or (suffix in FOREIGN and named is not read_text)):
        return signed(path, layout)
    if named is not read_raw:
        return named(path, layout)
    if suffix in CONTAINERS:
        raise BadFile(
            f"{path} is named as {CONTAINERS[suffix]}, which cannot be read; {_CONVERT}, "
            "or name it .bin if it holds only raw elements"
        )
    return read_raw(path, layout)


def settle(
    actual: Stored, expected: Stored, passes: Callable[[Array, Array], bool], told: Format | None
) -> tuple[Stored, Stored, list[str]]:
    """The pair with any format that its files leave open fixed, and notes on that."""
    notes = []
    for part in _family_parts():
        if hasattr(part, "settle"):
            actual, expected, said = part.settle(actual, expected, passes, "give the format with --dtype")
            notes += said
    return (*settle_text(actual, expected, told), notes)


def read_raw(path: Path, layout: RawLayout) -> dict[str, Stored]:
    """The file's one tensor, named "". Without a shape it is flat."""
    fmt, held, start = layout.format, path.stat().st_size, first_bytes(path)
    told = (-1,) if layout.shape is None else layout.shape
    _refuse_container(path, start)
    # Raw elements can resemble these by chance, so a whole shape that fits the file outweighs the likeness.
    if fmt is None or -1 in told or math.prod(told) * fmt.dtype.itemsize != held:
        _refuse_lookalike(path, start, fmt)
    if fmt is None:
        raise BadFile(
            f"{path} is read as a raw file, which does not say what it holds; "
            "give --dtype and --shape, as in --dtype float16 --shape 64,64"
        )
    if fmt.kind != "bool" and fmt.bits < 8:
        raise BadFile(f"{path}: there are many ways to pack {fmt}; compare the bytes with --dtype uint8")
    shape = _fit(path, held, fmt, told)
    load = partial(map_array, path, fmt.dtype, shape)
    return {"": Stored(str(path), shape, load, shapeless=layout.shape is None, formats=(fmt,), is_raw=True)}


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_FIRST_BYTES)


def as_text(start: bytes) -> str | None:
    """The first bytes of a file as text, if they are text."""
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = start.decode("utf-16" if wide else "utf-8-sig", "replace")
    # Allows for a character that was cut in two, and for a few from another encoding.
    odd = len(re.findall("[\0-\x08\x0e-\x1a\x1c-\x1f\ufffd]", text))
    return text if odd <= len(text) // 50 else None


def share_of_numbers(text: str) -> float:
    words = [word.strip(":") for word in re.findall(r"""[^\s,;=|()\[\]{}"']+""", text) if word != ":"]
    return sum(bool(_NUMBER.fullmatch(word)) for word in words) / max(1, len(words))


def _suffix_by_signature(start: bytes) -> str:
    signatures = _table("SIGNATURES", _SIGNATURES).items()
    return next((suffix for suffix, pattern in signatures if re.match(pattern, start, re.DOTALL)), "")


def _refuse_pointer(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise BadFile(f"{path} is a Git LFS pointer, not the file itself; run git lfs pull")


def _refuse_container(path: Path, start: bytes) -> None:
    if start.startswith(b"PK\x03\x04"):
        raise BadFile(
            f"{path} is a zip archive, not raw elements. If numpy.savez wrote it, name it .npz; "
            "if torch.save did, name it .pt"
        )
    _refuse_pointer(path, start)
    if suffix := _suffix_by_signature(start):
        remedy = f"; {_CONVERT}" if suffix in CONTAINERS else ""
        raise BadFile(f"{path} is {CONTAINERS.get(suffix, f'a {suffix} file')}, not raw elements{remedy}")


def _refuse_lookalike(path: Path, start: bytes, fmt: Format | None) -> None:
    if_raw = "If it is raw after all, give its whole shape"
    if starts_as_pickle(start):
        with path.open("rb") as file:
            file.seek(-1, 2)
            if file.read() == b".":
                raise BadFile(f"{path} is {PICKLE_REFUSED}. {if_raw}")
    if _PROTOBUF.match(start):
        raise BadFile(
            f"{path} looks like a protobuf message, not raw elements; name it .pb if it is an ONNX tensor, "
            f"or {_CONVERT}. {if_raw}"
        )
    text = as_text(start) or ""
    # Many wide elements are hardly ever all printable. A few may be, and so are the bytes of a dull image.
    could_be_chance = len(text) < 32 or (fmt is not None and fmt.dtype.itemsize == 1)
    if re.search(r"[0-9][\s,;\]]", text) and (not could_be_chance or share_of_numbers(text) > 0.5):
        raise BadFile(
            f"{path} looks like text, not raw elements: it starts {text[:24]!r}; "
            f"name it .txt to read it as a table of numbers. {if_raw}"
        )


def _fit(path: Path, held: int, fmt: Format, shape: Shape) -> Shape:
    known = math.prod(side for side in shape if side != -1) * fmt.dtype.itemsize
    if -1 not in shape:
        if held != known:
            raise BadFile(
                f"{path} has a size of {held:,} bytes, but shape {shape} of {fmt} takes {known:,}; "
                f"the file is {'truncated' if held < known else 'too long'}, or the dtype or shape is wrong"
            )
    elif known == 0 or held % known:
        unit = fmt.name if shape == (-1,) else f"shape {shape} of {fmt}"
        raise BadFile(
            f"{path} has a size of {held:,} bytes, but {unit} takes a multiple of {known:,}; "
            "the file is truncated, or the dtype or shape is wrong"
        )
    return checked_shape(
        str(path), [held // known if side == -1 else side for side in shape], "its shape is wrong"
    )
