"""numpy's .npy and .npz files. `numpy.load` would read a whole .npz member into memory."""

from __future__ import annotations

import io
import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from pytest_hwparity.files.stored import (
    BadFile,
    RawLayout,
    Shape,
    Stored,
    checked_shape,
    map_array,
    require_bytes,
)
from pytest_hwparity.tensors.formats import FORMATS, Array

NPY_MAGIC = b"\x93NUMPY"
PICKLE_REFUSED = "a pickle, which can run code and is never loaded; save it as plain .npy or .safetensors"

_NPY: Any = np.lib.format
_LONGEST_HEADER = 10_240
_ZIP_ENTRY = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, struct.error, NotImplementedError, UnicodeError)


class _Header(NamedTuple):
    """The arguments of `map_array`."""

    dtype: np.dtype[Any]
    shape: Shape
    offset: int
    order: Literal["C", "F"]


def read_npy(path: Path, layout: RawLayout) -> dict[str, Stored]:
    """The file's one tensor, named ""."""
    with path.open("rb") as file:
        header = _read_header(str(path), file, path.stat().st_size, layout)
    return {"": _stored(str(path), header, partial(map_array, path, *header))}


def _stored(where: str, header: _Header, load: Callable[[], Array]) -> Stored:
    return Stored(where, header.shape, load, formats=(FORMATS[header.dtype.name],))


def read_npz(path: Path, layout: RawLayout) -> dict[str, Stored]:
    with path.open("rb") as file:
        _refuse_pickle(str(path), file.read(2))
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    except _ZIP_ERRORS as error:
        raise BadFile(f"{path} is truncated, or is not an .npz archive: {error}") from None
    tensors: dict[str, Stored] = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        where = f'{path}, member "{name}"'
        if name in tensors:
            raise BadFile(f'{path} has two members named "{name}"')
        with _open_member(where, path, member) as (stream, start):
            header = _read_header(where, stream, member.file_size, layout)
        if member.compress_type == zipfile.ZIP_STORED:
            require_bytes(where, member.file_size, min(member.compress_size, path.stat().st_size - start))
            load = partial(map_array, path, *header._replace(offset=start + header.offset))
        else:
            load = partial(_unpack, where, path, member, header)
        tensors[name] = _stored(where, header, load)
    return tensors


@contextmanager
def _open_member(where: str, path: Path, member: zipfile.ZipInfo) -> Iterator[tuple[IO[bytes], int]]:
    """A member's contents, and where its data starts. ZipFile does not tell the latter."""
    if member.flag_bits & 1:
        raise BadFile(f"{where} is encrypted")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadFile(f"{where} is compressed in a way that numpy never uses; unzip it into a folder")
    if not 0 <= member.header_offset < path.stat().st_size:
        raise BadFile(f"{where} is truncated or damaged: the archive's index points outside the file")
    with path.open("rb") as file:
        try:
            file.seek(member.header_offset)
            signature, *lengths = _ZIP_ENTRY.unpack(file.read(_ZIP_ENTRY.size))
            if signature != b"PK\x03\x04":
                raise zipfile.BadZipFile("it is not where the archive's index says")
            start = file.seek(sum(lengths), io.SEEK_CUR)
            stream: Any = zipfile.ZipExtFile(file, "r", member)
            yield stream, start
        except _ZIP_ERRORS as error:
            raise BadFile(f"{where} is truncated or damaged: {str(error) or 'it ends early'}") from None


def _unpack(where: str, path: Path, member: zipfile.ZipInfo, header: _Header) -> Array:
    """Inflate into a nameless temporary file, which lasts as long as its mapping."""
    scratch = tempfile.gettempdir()
    if member.file_size > (free := shutil.disk_usage(scratch).free):
        raise BadFile(
            f"{where} unpacks to {member.file_size:,} bytes, but {scratch} has {free:,} free; "
            "set TMPDIR to a larger disk"
        )
    with _open_member(where, path, member) as (stream, _), tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(stream, unpacked, 1 << 20)
        unpacked.flush()
        require_bytes(where, member.file_size, unpacked.tell())
        return map_array(unpacked, *header)


def starts_as_pickle(start: bytes) -> bool:
    return b"\x80\x02" <= start[:2] <= b"\x80\x05"


def _refuse_pickle(where: str, start: bytes) -> None:
    if starts_as_pickle(start):
        raise BadFile(f"{where} is {PICKLE_REFUSED}")


def _read_header(where: str, file: IO[bytes], size: int, layout: RawLayout) -> _Header:
    start = file.read(_LONGEST_HEADER)
    _refuse_pickle(where, start)
    if not start.startswith(NPY_MAGIC):
        raise BadFile(f"{where} is {'not an .npy file: it lacks the magic bytes' if start else 'empty'}")
    # numpy writes this type for float8_e5m2, and cannot read it back.
    text = io.BytesIO(start.replace(b"'<f1'", b"'|V1'", 1))
    try:
        major, _ = _NPY.read_magic(text)
        if major not in (1, 2, 3):
            raise ValueError(f"format version {major} is unknown")
        read = _NPY.read_array_header_1_0 if major == 1 else _NPY.read_array_header_2_0
        shape, fortran, dtype = read(text)
    except Exception as error:  # numpy lets its parsers' own errors through
        raise BadFile(f"{where}: its header is truncated or damaged: {error!s:.200}") from None
    dtype, shape = element_type(where, dtype, layout), checked_shape(where, shape)
    require_bytes(where, math.prod(shape) * dtype.itemsize, size - text.tell())
    return _Header(dtype, shape, text.tell(), "F" if fortran else "C")


def element_type(where: str, dtype: np.dtype[Any], layout: RawLayout) -> np.dtype[Any]:
    if dtype.hasobject:
        raise BadFile(f"{where} holds Python objects in {PICKLE_REFUSED}")
    if dtype.name in FORMATS:
        return dtype
    if dtype.type is not np.void or dtype.names or dtype.subdtype or dtype.itemsize not in (1, 2):
        raise BadFile(f"{where} has dtype {dtype}; only bool, integer, float and complex tensors compare")
    # A --dtype of numpy's own was meant for a raw file: numpy.save would have kept it.
    told = layout.format
    if (
        told
        and told.dtype.itemsize == dtype.itemsize
        and not issubclass(told.dtype.type, np.number | np.bool_)
    ):
        return told.dtype
    example = "bfloat16" if dtype.itemsize == 2 else "float8_e4m3fn"
    raise BadFile(
        f"{where} has dtype {dtype.str}, because numpy.save drops formats such as {example}; "
        f"name the format, as in --dtype {example}"
    )
