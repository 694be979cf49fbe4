import io
import json
import os
import pickle
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_hwparity.files import npy
from pytest_hwparity.files.readers import read_file
from pytest_hwparity.files.safetensors import encode, read_facts
from pytest_hwparity.files.stored import BadFile, RawLayout
from pytest_hwparity.tensors.formats import FORMATS

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ARRAYS = {
    "plain": X,
    "big-endian": X.astype(">f4"),
    "fortran": np.asfortranarray(X),
    "reversed": X[::-1, :, ::2],
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), np.int16),
    "complex": (X * (1 + 2j)).astype(">c16"),
}


def load(path, dtype=None, shape=None):
    return {name: found.load() for name, found in read_file(path, RawLayout.parse(dtype, shape)).items()}


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def assert_same(got, wanted):
    assert (got.shape, got.dtype.name) == (wanted.shape, wanted.dtype.name)
    assert np.array_equal(got, wanted)


@pytest.mark.parametrize("name", ARRAYS)
def test_each_layout_survives_each_container(tmp_path, name):
    array = ARRAYS[name]
    for file, data in {
        "a.NPY": saved(np.save, array),
        "a.bin": saved(np.save, array),
        "a.npz": saved(np.savez, x=array),
        "b.Npz": saved(np.savez_compressed, x=array),
        "a.safetensors": encode({"x": array}),
    }.items():
        (tmp_path / file).write_bytes(data)
        (got,) = load(tmp_path / file).values()
        assert_same(got, array)


@pytest.mark.parametrize("fmt", FORMATS.values(), ids=str)
def test_safetensors_keeps_every_format_and_stays_readable_by_the_library(tmp_path, fmt):
    bits = np.random.default_rng(0).integers(0, 2 ** min(8, fmt.bits), (6, 4 * fmt.dtype.itemsize), np.uint8)
    tensors = {"x": bits.view(fmt.dtype).T, "scalar": bits.view(fmt.dtype)[0, 0, ...]}
    path = tmp_path / "a.safetensors"
    path.write_bytes(encode(tensors, note="hello"))
    for name, got in load(path).items():
        assert (got.dtype, got.shape, got.tobytes()) == (
            fmt.dtype,
            tensors[name].shape,
            tensors[name].tobytes(),
        )
    assert read_facts(path)["note"] == "hello"
    assert dict(safetensors.deserialize(path.read_bytes())).keys() == tensors.keys()


def test_a_file_from_the_library_is_read(tmp_path):
    tensors = {"w": X.astype(ml_dtypes.bfloat16), "i": np.arange(3)}
    safetensors.numpy.save_file(tensors, tmp_path / "a.safetensors", {"format": "pt"})
    for name, got in load(tmp_path / "a.safetensors").items():
        assert_same(got, tensors[name])


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_format_that_numpy_dropped_must_be_named(tmp_path, name):
    array = X.astype(FORMATS[name].dtype)
    np.save(tmp_path / "a.npy", array)
    assert_same(load(tmp_path / "a.npy", name)[""], array)
    for wrong in (None, "float16", "uint8"):
        with pytest.raises(BadFile, match="name the format, as in --dtype"):
            load(tmp_path / "a.npy", wrong)


@pytest.mark.parametrize("shape", ["4,6", "4x6", "4X6", "(4, 6)", "[4, 6]", "4 6", "-1,6", "4,6,"])
def test_the_spellings_of_a_shape(tmp_path, shape):
    X.tofile(tmp_path / "a.bin")
    assert_same(load(tmp_path / "a.bin", "f32", shape)[""], X.reshape(4, 6))


@pytest.mark.parametrize("shape", ["", "4,,6", "4.0,6", "-4,-6", "-1,-1", "four"])
def test_what_is_no_shape(shape):
    with pytest.raises(ValueError, match="give whole numbers"):
        RawLayout.parse(None, shape)


def npy_header(shape):
    return saved(
        np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )


def zipped(data, compression=zipfile.ZIP_STORED, names=("x.npy",)):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name in names:
            archive.writestr(name, data)
    return file.getvalue()


def with_header(header, data=bytes(8)):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


NPY = saved(np.save, X)
BAD = [
    ("a.npy", b"", "is empty"),
    ("a.npy", b"hello, world", "not an .npy file"),
    ("a.npy", NPY[:40], "header is truncated"),
    ("a.npy", NPY[:-1], "promises 96 bytes of data, but it holds 95"),
    ("a.npy", NPY + NPY, "appended to"),
    ("a.npy", NPY[:6] + b"\x09" + NPY[7:], "version 9 is unknown"),
    ("a.npy", npy_header((2**40, 2**40)), "is truncated"),
    ("a.npy", npy_header((0, 2**70)), "no array can have the shape"),
    ("a.npy", npy_header((-1,)), "damaged"),
    ("a.npy", npy_header((1,) * 40), "40 dimensions"),
    ("a.npy", saved(np.save, np.array([{}])), "pickle"),
    ("a.npy", saved(np.save, np.array(["text"])), "has dtype <U4"),
    ("a.npy", pickle.dumps(X), "pickle"),
    ("a.npz", pickle.dumps(X), "pickle"),
    ("a.pkl", zipped(b""), "pickle"),
    ("a.pt", zipped(b""), "torch"),
    ("a.npz", saved(np.savez, x=np.array([None])), 'member "x" holds Python objects in a pickle'),
    ("a.npz", zipped(NPY)[:-30], "truncated"),
    ("a.npz", zipped(NPY, zipfile.ZIP_BZIP2), "numpy never uses"),
    ("a.npz", zipped(NPY)[10:], "points outside the file"),
    ("a.npz", zipped(npy_header((2**40,)), zipfile.ZIP_DEFLATED), "promises"),
    ("a.npz", zipped(NPY, names=["x.npy", "x"]), "two members"),
    ("a.npz", zipped(NPY).replace(X.tobytes(), bytes(96)), "CRC"),
    ("a.safetensors", b"", "truncated"),
    ("a.safetensors", encode({"x": X})[:-1], "promises 96 bytes of data, but it holds 95"),
    ("a.safetensors", b"\xff" * 20, "header promises"),
    ("a.safetensors", b"version https://git-lfs", "git lfs pull"),
    ("a.safetensors", with_header(" " * (17 << 20)), "the limit is"),
    ("a.safetensors", with_header([1]), "damaged"),
    ("a.safetensors", with_header('{"x": 1, "x": 2}'), "appears twice"),
    ("a.safetensors", with_header({"x": {}}), "damaged"),
    ("a.safetensors", with_header({"x": entry(dtype="F6_E2M3")}), "not supported"),
    ("a.safetensors", with_header({"x": entry(shape=[3])}), "promises 12 bytes"),
    ("a.safetensors", with_header({"x": entry(), "y": entry()}), "overlap"),
    ("a.bin", X.tobytes(), "give --dtype and --shape"),
]


@pytest.mark.parametrize(("name", "data", "cause"), BAD, ids=[f"{name}: {cause}" for name, _, cause in BAD])
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BadFile, match=cause) as caught:
        load(tmp_path / name)
    assert name in str(caught.value)


@pytest.mark.parametrize(
    ("dtype", "shape", "cause"),
    [
        ("float32", "5,5", "96 bytes, but shape .5, 5. of float32 takes 100"),
        ("float16", "4,6", "too long"),
        ("float32", "-1,5", "multiple of 20"),
        ("float32", "-1,0", "multiple of 0"),
        ("int4", None, "many ways to pack"),
    ],
)
def test_a_raw_file_must_fit(tmp_path, dtype, shape, cause):
    X.tofile(tmp_path / "a.bin")
    with pytest.raises(BadFile, match=cause):
        load(tmp_path / "a.bin", dtype, shape)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_before_it_can_block(tmp_path):
    os.mkfifo(tmp_path / "a.npy")
    with pytest.raises(BadFile, match="not a regular file"):
        load(tmp_path / "a.npy")


def test_a_member_that_the_disk_cannot_hold_is_refused(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", x=X)
    usage = npy.shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(npy.shutil, "disk_usage", lambda path: usage)
    with pytest.raises(BadFile, match="set TMPDIR"):
        load(tmp_path / "a.npz")


@pytest.mark.filterwarnings("ignore")  # numpy's, about headers that damage made old-fashioned
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.npy", NPY),
        ("a.npz", zipped(NPY)),
        ("b.npz", zipped(NPY, zipfile.ZIP_DEFLATED)),
        ("a.safetensors", encode({"x": X, "z": X + 1j})),
    ],
    ids=["npy", "npz", "compressed", "safetensors"],
)
def test_any_damage_gives_tensors_or_a_clear_error(tmp_path, name, data):
    @settings(max_examples=150, deadline=None, database=None, derandomize=True)
    @given(st.dictionaries(st.integers(0, len(data) - 1), st.integers(0, 255), min_size=1, max_size=3))
    def damage(changes):
        (tmp_path / name).write_bytes(bytes(changes.get(at, byte) for at, byte in enumerate(data)))
        try:
            load(tmp_path / name)
        except ValueError as error:
            assert name in str(error)

    damage()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_member_is_not_read_into_memory(tmp_path, save):
    save(tmp_path / "a.npz", x=np.zeros(32 << 20, np.uint8))
    tracemalloc.start()
    try:
        assert not load(tmp_path / "a.npz")["x"].max()
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
