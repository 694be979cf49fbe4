"""Files of other programs, each read by its own library: torch, ONNX, GGUF, HDF5, MATLAB and Polygraphy."""

from __future__ import annotations

import base64
import io
import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from packaging.version import Version

from pytest_hwparity.files.npy import element_type
from pytest_hwparity.files.ordering import natural_order
from pytest_hwparity.files.stored import BadFile, RawLayout, Stored
from pytest_hwparity.tensors.convert import is_instance, to_numpy
from pytest_hwparity.tensors.formats import FORMATS, Array, format_of
from pytest_hwparity.tensors.trees import branches, child_name
from pytest_hwparity.words import some

#: Before this release a file could run code even under `weights_only`: CVE-2025-32434 and CVE-2026-24747.
SAFE_TORCH = Version("2.10")
#: A few bytes of a pickle, or a few links in HDF5, can stand for any number of entries.
MOST_ENTRIES = 200_000


def _library(module: str, extra: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        name = module.partition(".")[0]
        raise BadFile(
            f"reading {path} needs {name}: pip install 'pytest-hwparity[{extra}]' ({error})"
        ) from None


@contextmanager
def _reading(where: object, kind: str) -> Iterator[None]:
    """These libraries meet a damaged file with any kind of error."""
    try:
        yield
    except BadFile:
        raise
    except Exception as error:
        said = " ".join(str(error).split())[:300] or type(error).__name__
        said = "it is empty or cut short" if isinstance(error, EOFError) else said
        raise BadFile(f"{where} cannot be read as {kind}: {said}") from None


def _collect(path: Path, entries: Iterable[tuple[str, Stored | None]]) -> dict[str, Stored]:
    """The tensors by name. An entry without one holds text or the like, and is named in a note."""
    tensors: dict[str, Stored] = {}
    others = []
    for count, (name, tensor) in enumerate(entries):
        if count == MOST_ENTRIES:
            raise BadFile(f"{path} has more than {MOST_ENTRIES:,} entries, which is the limit")
        if tensor is None:
            others.append(name)
        elif tensors.setdefault(name, tensor) is not tensor:
            raise BadFile(f'{path} has two tensors named "{name}"; rename one')
    if not others:
        return tensors
    note = f"{path}: these hold no numbers, and were not compared: {some(others, 8)}"
    return {name: replace(tensor, notes=(*tensor.notes, note)) for name, tensor in tensors.items()}


def _where(path: Path, name: str) -> str:
    return f'{path}, tensor "{name}"' if name else str(path)


def _in_memory(where: str, value: Any, *notes: str) -> Stored:
    try:
        array = to_numpy(value)
    except TypeError as error:
        raise BadFile(f"{where}: {error}") from None
    return Stored(where, array.shape, lambda: array, formats=(format_of(array.dtype),), notes=notes)


def _tree(path: Path, tree: Any, name: str = "") -> Iterator[tuple[str, Stored | None]]:
    """The leaves of nested dicts and lists, by names such as `model.0.weight`."""
    where = _where(path, name)
    if isinstance(tree, list | tuple) and tree and all(isinstance(item, int | float) for item in tree):
        yield name, _in_memory(where, np.array(tree))
    elif children := branches(tree):
        for key, child in children.items():
            yield from _tree(path, child, child_name(name, key))
    elif children == {} or tree is None or isinstance(tree, str | bytes) or _is_torch_setting(tree):
        yield name, None
    elif is_instance(tree, "torch", "Tensor") and tree.is_quantized:
        yield name, _in_memory(where, tree.dequantize(), f"{path}: quantised tensors were read as float32")
    elif is_instance(tree, "torch", "Tensor"):
        yield name, _in_memory(where, tree.to_dense())
    else:
        yield name, _in_memory(where, tree)


def _is_torch_setting(value: Any) -> bool:
    return any(is_instance(value, "torch", kind) for kind in ("dtype", "device", "layout", "qscheme"))


# torch


def read_torch(path: Path, layout: RawLayout) -> dict[str, Stored]:
    with _reading(path, "a torch file"):
        mapped = zipfile.is_zipfile(path)
        if mapped:
            with zipfile.ZipFile(path) as archive:  # torch would map a compressed member as it lies
                mapped = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
        return _collect(path, _tree(path, _load_weights(path, str(path), mapped)))


def _load_weights(path: Path, source: str | io.BytesIO, mapped: bool = False) -> Any:
    """The one place where a pickle is opened."""
    torch = _library("torch", "torch", path)
    if Version(str(torch.__version__)) < SAFE_TORCH:
        raise BadFile(
            f"{path} holds a pickle, and torch {torch.__version__} could run code from it even with "
            f"weights_only; upgrade to torch {SAFE_TORCH} or later, or save the tensors as .safetensors"
        )
    try:
        with warnings.catch_warnings(), torch.sparse.check_sparse_tensor_invariants():
            warnings.simplefilter("ignore")
            return torch.load(source, map_location="cpu", weights_only=True, mmap=mapped)
    except (pickle.UnpicklingError, RuntimeError) as error:
        if "weights_only" not in str(error):
            raise
        # torch's own message advises turning the protection off.
        found = re.search(r"(?<=GLOBAL )\S+|TorchScript", str(error))
        raise BadFile(
            f"{path} is a pickle that holds {found[0] if found else 'more than plain tensors'}, or is "
            "damaged. Such a file could run code and is never loaded; save only torch tensors, with torch's "
            "default protocol, as in torch.save(model.state_dict(), path)"
        ) from None


# Polygraphy


def is_polygraphy(path: Path) -> bool:
    """It names an object's class after the object's data, so the file's end always has such a name."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4096))
        return re.search(rb'"polygraphy_class"|"__polygraphy_encoded_', file.read()) is not None


def read_polygraphy(path: Path, layout: RawLayout) -> dict[str, Stored]:
    """What --save-outputs and --save-inputs write. Polygraphy's own decoder would call any torch's loader."""

    def decoded(entry: dict[str, Any]) -> Any:
        old = (key.removeprefix("__polygraphy_encoded_") for key in entry if key.startswith("__polygraphy_"))
        match entry.get("polygraphy_class") or next(old, None):
            case None:
                return entry
            case "ndarray":
                return np.load(
                    io.BytesIO(base64.b64decode(entry["array"], validate=True)), allow_pickle=False
                )
            case "Tensor":
                return _load_weights(path, io.BytesIO(base64.b64decode(entry["tensor"], validate=True)))
            case "LazyArray" | "LazyNumpyArray":
                return entry["values"]
            case "IterationResult":
                return entry["outputs"]
            case "RunResults":  # a runner's name has the time in it, so it would pair with nothing
                return _numbered("runner", [_numbered("iteration", runs) for _, runs in entry["lst"]])
            case other:
                raise ValueError(f"it holds a {other}, and not inputs or outputs")

    if not is_polygraphy(path):
        raise BadFile(
            f"{path} is neither whole inputs or outputs of Polygraphy's, nor the index of a checkpoint's "
            "shards; no other JSON is read"
        )
    with _reading(path, "Polygraphy's JSON"):
        tree = json.loads(path.read_bytes(), object_hook=decoded)
        return _collect(path, _tree(path, _numbered("iteration", tree) if isinstance(tree, list) else tree))


def _numbered(word: str, items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else {f"{word}{index}": item for index, item in enumerate(items)}


# ONNX


def read_onnx_tensor(path: Path, layout: RawLayout) -> dict[str, Stored]:
    """One `TensorProto`, as in ONNX's test data. Like an .npy file, it goes by the file's name."""
    onnx = _library("onnx", "onnx", path)

    def load() -> Array:
        with _reading(path, "an ONNX tensor"):
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            size = tensor.ByteSize()
            tensor.DiscardUnknownFields()
            # Protobuf parses many a message of another type without complaint.
            if tensor.ByteSize() != size or not tensor.data_type or tensor.HasField("segment"):
                raise ValueError("it is another kind of message, such as a model or a sequence")
            if tensor.data_location == tensor.EXTERNAL:
                raise ValueError("its data is in another file; compare that one, with --dtype and --shape")
            return to_numpy(onnx.numpy_helper.to_array(tensor))

    return {"": replace(_in_memory(str(path), load()), load=load)}


# GGUF


def read_gguf(path: Path, layout: RawLayout) -> dict[str, Stored]:
    gguf = _library("gguf", "gguf", path)

    def get_whole(reader: Any, offset: int, dtype: Any, count: int = 1, *rest: Any, **named: Any) -> Any:
        # Past the file's end the library reads empty values, as many as a damaged count asks for.
        if int(offset) + int(count) * np.dtype(dtype).itemsize > reader.data.size:
            raise ValueError("it is truncated or damaged")
        return gguf.GGUFReader._get(reader, offset, dtype, count, *rest, **named)

    def stored(tensor: Any) -> Stored:
        where, kind = _where(path, tensor.name), tensor.tensor_type
        if tensor.data.dtype != np.uint8:
            return _in_memory(where, tensor.data)
        if reader.byte_order == "S":
            raise BadFile(f"{where} is {kind.name} in the other byte order, which gguf cannot decode")
        if kind.name == "BF16":
            return _in_memory(where, tensor.data.view(FORMATS["bfloat16"].dtype))
        load = _reading(where, kind.name)(partial(gguf.quants.dequantize, tensor.data, kind))
        shape, note = tuple(tensor.shape.tolist()[::-1]), f"{path}: quantised tensors were read as float32"
        return Stored(where, shape, load, formats=(FORMATS["float32"],), notes=(note,))

    with _reading(path, "a GGUF file"):
        reader = type("Reader", (gguf.GGUFReader,), {"_get": get_whole})(path)
        return _collect(path, ((tensor.name, stored(tensor)) for tensor in reader.tensors))


# HDF5 and MATLAB


def read_hdf5(path: Path, layout: RawLayout, *, from_matlab: bool = False) -> dict[str, Stored]:
    """Each dataset by its path, and each field of a compound one. Attributes are not read."""
    h5py = _library("h5py", "mat" if from_matlab else "hdf5", path)

    def load(address: str, fields: tuple[str, ...], dtype: np.dtype[Any]) -> Array:
        with h5py.File(path, "r") as file:
            array = np.asarray(file[address][()])
        for field in fields:
            array = array[field]
        if array.dtype.names:  # MATLAB's complex numbers
            array = np.stack([array["real"], array["imag"]], -1).view(dtype)[..., 0]
        return array.view(dtype).T if from_matlab else array.view(dtype)

    def parts(name: str, dataset: Any, fields: tuple[str, ...], dtype: Any, shape: Any) -> Iterator[Any]:
        shape, dtype, where = shape + dtype.shape, dtype.base, _where(path, name)
        if from_matlab and dtype.names == ("real", "imag") and dtype[0].kind == "f":
            dtype = np.result_type(dtype[0], np.complex64)
        if dtype.names:
            for field in dtype.names:
                yield from parts(f"{name}.{field}", dataset, (*fields, field), dtype[field], shape)
        elif h5py.check_string_dtype(dtype) or h5py.check_ref_dtype(dtype):
            yield name, None
        elif dtype.hasobject:
            raise BadFile(f"{where} has rows of different lengths, which make no tensor")
        else:
            dtype = element_type(where, dtype, layout)
            read = _reading(where, "HDF5 data")(partial(load, dataset.name, fields, dtype))
            yield (
                name,
                Stored(where, shape[::-1] if from_matlab else shape, read, formats=(format_of(dtype),)),
            )

    def walk(group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[Any]:
        keys = list(group)  # by alphabet, unless the writer asked for `track_order`
        for key in sorted(keys, key=natural_order) if keys == sorted(keys) else keys:
            name = prefix + key
            item = None if isinstance(group.get(key, getlink=True), h5py.ExternalLink) else group[key]
            if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
                raise BadFile(f"{_where(path, name)} lies in another file; compare that file itself")
            if isinstance(item, h5py.Dataset) and item.shape is not None:
                yield from parts(name, item, (), item.dtype, item.shape)
            elif isinstance(item, h5py.Group) and len(item) and item not in above:
                yield from walk(item, name + ("." if from_matlab else "/"), (*above, item))
            else:
                yield name, None

    with _reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
        return _collect(path, walk(file, "", (file,)))


def read_matlab(path: Path, layout: RawLayout) -> dict[str, Stored]:
    matlab = _library("scipy.io.matlab", "mat", path)
    with _reading(path, "a MATLAB file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if matlab.matfile_version(str(path))[0] == 2:
            return read_hdf5(path, layout, from_matlab=True)
        # MATLAB stores whole doubles as small integers. `mat_dtype` undoes that, but drops imaginary parts.
        typed, as_stored = (matlab.loadmat(str(path), mat_dtype=restore) for restore in (True, False))
        names = [name for name in typed if not name.startswith("__")]
        return _collect(path, _tree(path, {name: _variable(typed[name], as_stored[name]) for name in names}))


def _variable(typed: Any, as_stored: Any) -> Mapping[str, Any] | list[Any] | Array | None:
    """A struct as a dict, a cell array as a list in MATLAB's order, and text as None."""
    if hasattr(typed, "toarray"):
        typed, as_stored = typed.toarray(), as_stored.toarray()
    if typed.dtype.kind in "SU":
        return None
    if not typed.dtype.hasobject:
        array: Array = as_stored if as_stored.dtype.kind == "c" else typed
        return array
    pairs = zip(typed.ravel("F"), as_stored.ravel("F"), strict=True)
    if not (fields := typed.dtype.names):
        return [None if ours is None else _variable(ours, theirs) for ours, theirs in pairs]
    structs = [{field: _variable(ours[field], theirs[field]) for field in fields} for ours, theirs in pairs]
    return structs[0] if len(structs) == 1 else structs
