"""Files of other programs, written here by their own libraries."""

import base64
import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_hwparity.files import foreign
from pytest_hwparity.files.readers import read_file
from pytest_hwparity.files.stored import BadFile, RawLayout
from tests.selftest.files.test_readers import X, assert_same, load, saved


def assert_holds(path, wanted):
    stored = read_file(path, RawLayout())
    assert list(stored) == list(wanted)
    for name, tensor in stored.items():
        assert_same(tensor.load(), np.asarray(wanted[name]))
        assert (tensor.shape, tensor.formats[0].name) == (tensor.load().shape, tensor.load().dtype.name)
    return " ".join(note for tensor in stored.values() for note in tensor.notes)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Touches:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("name", ["a.pt", "a.PTH", "pytorch_model.bin"])
def test_a_torch_file_gives_its_nested_tensors_in_the_saved_order(torch, tmp_path, name, zipped):
    x = torch.from_numpy(X)
    tree = {
        "z": {"w": torch.nn.Parameter(x.bfloat16()), "view": x[1].T},
        "cache": [(x, x.to_sparse())],
        "epoch": 3,
        "losses": [0.5, 1],
        "optimiser": "adam",
    }
    torch.save(tree, tmp_path / name, _use_new_zipfile_serialization=zipped)
    wanted = {"z.w": X.astype(bfloat16), "z.view": X[1].T, "cache.0.0": X, "cache.0.1": X}
    notes = assert_holds(tmp_path / name, wanted | {"epoch": 3, "losses": [0.5, 1]})
    assert "were not compared: optimiser" in notes


def test_a_bare_tensor_is_read_even_after_its_archive_was_compressed(torch, tmp_path):
    with (
        zipfile.ZipFile(io.BytesIO(saved(lambda file: torch.save(torch.from_numpy(X), file)))) as plain,
        zipfile.ZipFile(tmp_path / "a.pt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for member in plain.namelist():
            packed.writestr(member, plain.read(member))
    assert_holds(tmp_path / "a.pt", {"": X})


def polygraphy(value):
    """An array or a torch file's bytes, as Polygraphy 0.53 encodes one."""
    kind, key, data = ("Tensor", "tensor", value) if isinstance(value, bytes) else ("ndarray", "array", None)
    return {key: base64.b64encode(data or saved(np.save, value)).decode(), "polygraphy_class": kind}


def run_results(*iterations):
    def iteration(outputs):
        lazy = {
            name: {"values": polygraphy(v), "polygraphy_class": "LazyArray"} for name, v in outputs.items()
        }
        return {"outputs": lazy, "runtime": 0.1, "runner_name": "r", "polygraphy_class": "IterationResult"}

    runs = [["onnxrt-runner-N0-01/02/26-03:04:05", list(map(iteration, iterations))]]
    return json.dumps({"lst": runs, "polygraphy_class": "RunResults"})


@pytest.mark.parametrize("name", ["a.pt", "a.bin", "a.json"])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickles_code_never_runs(torch, tmp_path, monkeypatch, name, zipped):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    data = saved(
        lambda file: torch.save(Touches(tmp_path / "ran"), file, _use_new_zipfile_serialization=zipped)
    )
    (tmp_path / name).write_bytes(run_results({"y": data}).encode() if name == "a.json" else data)
    with pytest.raises(BadFile, match="could run code and is never loaded") as caught:
        load(tmp_path / name)
    assert not (tmp_path / "ran").exists()
    assert "weights_only" not in str(caught.value)


@pytest.mark.parametrize("version", ["2.5.1", "2.9.1+cu128", "2.10.0a0+git1234"])
def test_a_torch_with_a_known_hole_is_not_given_the_file(torch, tmp_path, monkeypatch, version):
    torch.save(torch.ones(1), tmp_path / "a.pt")
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch, "load", pytest.fail)
    with pytest.raises(BadFile, match=r"upgrade to torch 2\.10 or later"):
        load(tmp_path / "a.pt")


def test_a_small_file_cannot_stand_for_endless_entries(torch, tmp_path, monkeypatch):
    monkeypatch.setattr(foreign, "MOST_ENTRIES", 100)
    tree = [None]
    for _ in range(60):
        tree = [tree, tree]
    torch.save(tree, tmp_path / "a.pt")
    with pytest.raises(BadFile, match="more than 100 entries"):
        load(tmp_path / "a.pt")


def test_polygraphys_outputs_and_inputs(tmp_path):
    path = tmp_path / "a.json"
    path.write_text(run_results({"z": X, "a": X + 1}), encoding="utf-8-sig")
    assert_holds(path, {"z": X, "a": X + 1})
    path.write_text(run_results({"y": X}, {"y": X + 1}))
    assert_holds(path, {"iteration0.y": X, "iteration1.y": X + 1})
    path.write_text(json.dumps([{"x": polygraphy(X)}]))
    assert_holds(path, {"x": X})
    path.write_text(run_results({"y": np.array([Touches(tmp_path / "ran")])}))
    with pytest.raises(BadFile, match="Object arrays"):
        load(path)
    assert not (tmp_path / "ran").exists()


def test_onnx_tensors_and_no_other_message(tmp_path):
    onnx, path = pytest.importorskip("onnx"), tmp_path / "output_0.pb"
    for array in (X, X.astype(bfloat16), np.array(True), X[:0]):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, "y"), path)
        assert_holds(path, {"": array})
    elsewhere = onnx.TensorProto(data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    for message, cause in (
        (onnx.numpy_helper.from_list([X, X]), "another kind of message"),
        (onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [])), "another kind of message"),
        (elsewhere, "its data is in another file"),
    ):
        path.write_bytes(message.SerializeToString())
        with pytest.raises(BadFile, match=cause):
            load(path)


def write_gguf(path, tensors):
    writer = pytest.importorskip("gguf").GGUFWriter(path, "test")
    writer.add_array("sizes", [7, 7, 7])
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_gguf_tensors_have_numpys_shape_and_their_real_values(tmp_path):
    gguf = pytest.importorskip("gguf")
    kinds, exact = gguf.GGMLQuantizationType, np.resize(np.float32([127, -3, 5, 64]), (3, 64))
    packed = {kind.name: (gguf.quants.quantize(exact, kind), kind) for kind in (kinds.Q8_0, kinds.BF16)}
    write_gguf(tmp_path / "a.gguf", {"z": (X, None), **packed})
    notes = assert_holds(tmp_path / "a.gguf", {"z": X, "Q8_0": exact, "BF16": exact.astype(bfloat16)})
    assert "quantised tensors were read as float32" in notes


def test_a_damaged_count_in_gguf_is_refused_at_once(tmp_path):
    write_gguf(path := tmp_path / "a.gguf", {"x": (X, None)})
    seven = np.int32(7).tobytes()
    path.write_bytes(
        path.read_bytes().replace(np.int64(3).tobytes() + seven, np.int64(2**60).tobytes() + seven)
    )
    with pytest.raises(BadFile, match="truncated or damaged"):
        load(path)


def test_hdf5_groups_compounds_and_links(tmp_path):
    h5py, path = pytest.importorskip("h5py"), tmp_path / "a.h5"
    with h5py.File(path, "w", track_order=True) as file:
        file.create_dataset("z", data=X.astype(">f4"), compression="gzip")
        file["g/l10"], file["g/l2"], file["g/up"], file["about"] = 1.5, X * 1j, file["/"], "text"
        file["table"] = np.array([(1, (2, 3))], [("n", "i2"), ("v", "f4", 2)])
    wanted = {"z": X, "g/l2": X * 1j, "g/l10": 1.5, "table.n": np.int16([1]), "table.v": np.float32([[2, 3]])}
    assert "were not compared: g/up, about" in assert_holds(path, wanted)
    with h5py.File(path, "a") as file:
        file["far"] = h5py.ExternalLink("b.h5", "/x")
    with pytest.raises(BadFile, match='"far" lies in another file'):
        load(path)


def test_matlab_structs_cells_and_complex_numbers(tmp_path):
    variables = {"z": X, "c": X * (1 + 2j), "s": {"on": np.array([[True]]), "name": "run"}}
    cell = np.empty((1, 2), object)
    cell[0, 0], cell[0, 1] = X[0], X[1]
    pytest.importorskip("scipy.io").savemat(tmp_path / "a.mat", variables | {"cell": cell})
    wanted = {"z": X, "c": X * (1 + 2j), "s.on": [[True]], "cell.0": X[0], "cell.1": X[1]}
    assert "were not compared: s.name" in assert_holds(tmp_path / "a.mat", wanted)


def test_matlab_7_3_is_hdf5_with_its_axes_reversed(tmp_path):
    pytest.importorskip("scipy")
    with pytest.importorskip("h5py").File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["x"], file["s/c"] = X.T, np.rec.fromarrays([X.T, -X.T], names="real,imag")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_holds(path, {"s.c": X - 1j * X, "x": X})


LIBRARIES = {
    "pt": ("torch", "torch"),
    "pb": ("onnx", "onnx"),
    "gguf": ("gguf", "gguf"),
    "h5": ("h5py", "hdf5"),
    "mat": ("scipy.io.matlab", "mat"),
}


@pytest.mark.parametrize("suffix", LIBRARIES)
def test_damage_and_a_missing_library_are_named(tmp_path, monkeypatch, suffix):
    library, extra = LIBRARIES[suffix]
    pytest.importorskip(library)
    for data in (b"", X.tobytes()):
        (path := tmp_path / f"a.{suffix}").write_bytes(data)
        with pytest.raises(BadFile, match=rf"a\.{suffix} (cannot be read as|is a pickle)"):
            load(path)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(
        BadFile, match=rf"needs {library.split('.')[0]}: pip install 'pytest-hwparity\[{extra}\]'"
    ):
        load(path)
