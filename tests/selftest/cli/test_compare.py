import gzip
import io
import json
import pickle
import re
import sys
import tracemalloc
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_hwparity.cli import main
from pytest_hwparity.files import readers
from pytest_hwparity.files.safetensors import encode
from pytest_hwparity.files.stored import Stored

X = np.linspace(1, 2, 64 * 64).astype(np.float16).reshape(64, 64)


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Gives the exit code and all that was printed."""
    monkeypatch.chdir(tmp_path)
    return lambda words: (main(["compare", *words.split()]), "".join(capsys.readouterr()))


def write(files):
    for name, content in files.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, content)
            elif path.suffix == ".npz":
                np.savez(file, **content)
            else:
                file.write(encode(content) if isinstance(content, dict) else bytes(content))


def statuses(compare, words):
    code, text = compare(f"{words} --json")
    return code, {tensor["name"]: tensor["status"] for tensor in json.loads(text)["tensors"]}


def nudged(steps):
    array = X.copy()
    array.view(np.uint16)[3, 5] += steps
    return array


@pytest.mark.parametrize("actual", ["a.npy", "a.npz", "a.safetensors", "a.bin", "a.f16"])
def test_any_format_compares_with_any_other(compare, actual):
    for array, code in ((X, 0), (nudged(1), 1)):
        write({actual: {"y": array} if actual in ("a.npz", "a.safetensors") else array, "e.npy": X})
        found, text = compare(f"{actual} e.npy --dtype float16 --shape 64x64")
        assert found == code
        assert ("worst at (3, 5)" in text) == bool(code)


@pytest.mark.parametrize(
    ("passing", "failing"),
    [
        ("--ulp 2", "--ulp 1"),
        ("--ulp 2", "--ulp 0"),
        ("--psnr 90", "--psnr 100"),
        ("--psnr 100 --peak 100", "--psnr 100 --peak 2"),
        ("--peak 2", "--peak 0.001"),
        ("--max-abs 0.002", "--max-abs 0.001"),
        ("--psnr 60 --max-abs 0.002", "--psnr 60 --max-abs 0.001"),
        ("--rtol 0.002", "--rtol 0"),
        ("--rtol 0 --atol 0.002", "--rtol 0 --atol 0.001"),
        ("--psnr 60 --ulp 2 --atol 0.01", "--psnr 60 --ulp 1 --atol 0.01"),
    ],
)
def test_each_limit_passes_and_fails(compare, passing, failing):
    write({"a.npy": nudged(2), "e.npy": X})
    assert [compare(f"a.npy e.npy {limits}")[0] for limits in (passing, failing)] == [0, 1]


@pytest.mark.parametrize("limit", ["--psnr nan", "--ulp -1", "--atol inf", "--rtol 0,1"])
def test_a_limit_that_is_no_number_is_refused(compare, limit):
    with pytest.raises(SystemExit, match="2"):
        compare(f"a.npy e.npy {limit}")


def test_json_has_the_figures_of_matches_and_the_cause_of_mismatches(compare):
    write({"a.npz": {"right": X, "wrong": X * 2}, "e.npz": {"right": X, "wrong": X}})
    code, text = compare("a.npz e.npz --json --html page.html")
    report = json.loads(text)
    right, wrong = report["tensors"]
    assert (code, report["passed"], report["version"]) == (1, False, 1)
    assert (right["metrics"]["psnr_db"], wrong["metrics"]["max_abs"]) == ("inf", 2)
    assert wrong["explanations"][0]["id"] == "scale"
    assert "heatmap" not in wrong and "data-heatmap" in Path("page.html").read_text()


def test_folders_match_by_path_across_formats(compare):
    write(
        {"a/l2.bin": X, "a/l10.NPY": X, "a/sub/l2.npy": X + 1, "a/set.npz": {"p": X, "q": X}, "a/new.npy": X}
    )
    write({"e/l2.npy": X, "e/l10.npz": {"y": X}, "e/sub/l2.npy": X, "e/set.safetensors": {"p": X, "r": X}})
    write({"a/manifest.json": b"{}", "e/.hidden.npy": X})
    Path("a/sub/loop").symlink_to("..")
    code, found = statuses(compare, "a e --dtype f16")
    assert code == 1
    assert list(found.items()) == [
        ("l2", "match"),
        ("l10/y", "match"),
        ("new", "only in actual"),
        ("set/p", "match"),
        ("set/q", "only in actual"),
        ("set/r", "only in expected"),
        ("sub/l2", "mismatch"),
    ]
    assert "not read as tensors: a/manifest.json" in compare("a e --dtype f16")[1]


def test_files_that_differ_only_in_suffix_are_all_compared(compare):
    write({"a/x.npy": X, "a/x.bin": X + 1, "a/x.0": X, "e/x.npy": X, "e/x.bin": X, "e/x.0": X})
    assert statuses(compare, "a e --dtype f16") == (
        1,
        {"x.0": "match", "x.bin": "mismatch", "x.npy": "match"},
    )


def test_an_archive_compares_with_a_folder(compare):
    write({"a.npz": {"p": X, "q": X}, "e/p.npy": X, "e/q.npy": X})
    assert statuses(compare, "a.npz e") == (0, {"p": "match", "q": "match"})


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        ({"x": X}, {"y": X}, '"x" is only in actual'),
        ({"x": X}, {}, "missing from expected"),
        ({"x": X}, {"x": X[:1]}, "got shape (64, 64), expected (1, 64)"),
        ({"x": X[:0]}, {"x": X}, "got shape (0, 64)"),
        ({"x": X}, {"x": X.astype("f4")}, "got format float16, expected float32"),
        ({"x": -X * 0}, {"x": X * 0}, "signed-zero"),
    ],
)
def test_mismatches_without_a_wrong_value(compare, actual, expected, words):
    write({"a.npz": actual, "e.npz": expected})
    code, text = compare("a.npz e.npz --html page.html")
    assert code == 1 and words in text


def test_a_match_that_proves_little_says_so(compare):
    write({"a.npz": {"zeros": X * 0, "empty": X[:0]}})
    code, text = compare("a.npz a.npz")
    assert code == 0
    assert "all zeros" in text and "it is empty" in text and "the same path" in text


@pytest.mark.parametrize(
    ("files", "words", "cause"),
    [
        ({"e.npy": X}, "a.npy e.npy", "a.npy does not exist"),
        ({"a.npy": X[:0], "e.npy": X[:0]}, "a.npy e.npy", "nothing to compare: every tensor is empty"),
        ({"a.bin": b"", "e.bin": b""}, "a.bin e.bin --dtype f16", "nothing to compare"),
        (
            {"a/x.f16": X, "e/x.f16": X},
            "a e",
            "neither side holds a tensor; not read as tensors (raw files need",
        ),
        (
            {"a.bin": X[1:], "e.npy": X},
            "a.bin e.npy --dtype f16",
            "4,032 elements, but e.npy has shape (64, 64)",
        ),
        ({"a.bin": X, "e.npy": X}, "a.bin e.npy --dtype float17", "--dtype: float17 is not a supported"),
        ({"a.npy": X, "e.npy": X}, "a.npy e.npy --dtype bfloat16", "they hold float16; leave it out"),
        ({"a.npy": X.view("i2"), "e.npy": X.view("i2")}, "a.npy e.npy --dtype f16", "nothing but uint16"),
        ({"a.npz": {"x": X.view("u2"), "y": X}}, "a.npz a.npz --dtype bfloat16", "applies to no file"),
        ({"a.npy": X, "e.npy": X}, "a.npy e.npy --shape 32,128", "has shape (64, 64); leave it out"),
        ({"a/x.npy": X, "a/y.pkl": b"", "e/x.npy": X}, "a e", "pickle"),
        ({"a/x/y.npy": X, "a/x.npz": {"y": X}, "e/x.npy": X[:0], "e/z.npy": X}, "a e", 'both named "x/y"'),
        ({"a/x.npy": X, "a/x.bin": X, "a/x.npy.bin": X}, "a a --dtype f16", "repeated suffix"),
        ({"a.npy": X, "e.npy": X}, "a.npy e.npy --html e.npy", "not a page of ours"),
        ({"a.npy": X, "e.npy": X}, "a.npy e.npy --html .", "not a regular file"),
    ],
)
def test_unusable_input(compare, files, words, cause):
    write(files)
    code, text = compare(words)
    assert code == 2 and cause in text
    assert all(Path(name).exists() for name in files)


def test_an_earlier_page_does_not_outlive_a_run_that_exits_early(compare):
    write({"a.npy": X, "e.npy": X})
    assert compare("a.npy e.npy --html out/page.html")[0] == 0
    assert Path("out/page.html").exists()
    assert compare("gone.npy e.npy --html out/page.html")[0] == 2
    assert not Path("out/page.html").exists()


def test_only_the_page_needs_the_extra(compare, monkeypatch):
    write({"a.safetensors": {"x": X}, "e.npy": X})
    for library in ("jinja2", "safetensors"):
        monkeypatch.setitem(sys.modules, library, None)
    assert compare("a.safetensors e.npy")[0] == 0
    assert compare("a.safetensors e.npy --html page.html") == (
        2,
        "hwparity compare: --html needs jinja2: pip install 'pytest-hwparity[report]'\n",
    )


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(compare, monkeypatch, terminal):
    stderr = type("Stream", (io.StringIO,), {"isatty": lambda self: terminal})()
    write({"a.npz": {"[/red]": X}, "e.npz": {"[/red]": X}})
    with monkeypatch.context() as patch:
        patch.setenv("TERM", "xterm")
        patch.setattr(sys, "stderr", stderr)
        assert json.loads(compare("a.npz e.npz --json")[1])["passed"]
    assert "1 of 1: [/red]" in stderr.getvalue() if terminal else not stderr.getvalue()


def test_files_larger_than_the_memory_allowed(compare):
    array = np.lib.format.open_memmap("a.npy", "w+", ">f8", (3000, 3000), fortran_order=True)
    array[1234, 567] = 1
    array.flush()
    with open("e.bin", "wb") as file:
        file.truncate(array.nbytes)
    tracemalloc.start()
    try:
        code, text = compare("a.npy e.bin --dtype float64 --html page.html")
        assert tracemalloc.get_traced_memory()[1] < 64 << 20 < array.nbytes
    finally:
        tracemalloc.stop()
    assert code == 1 and "worst at (1234, 567)" in text


@pytest.mark.parametrize("order", "<>")
def test_bit_patterns_are_read_as_the_format_named(compare, order):
    def bits(values):
        return values.astype(bfloat16).view("u2").astype(f"{order}u2")

    write({"far.npy": bits(X * 1.3), "near.npy": bits(X * 1.002), "e.npy": bits(X)})
    code, text = compare("far.npy e.npy --dtype bfloat16 --rtol 0.01")
    assert code == 1 and "read as the bits of bfloat16" in text
    assert compare("near.npy e.npy --dtype bfloat16 --rtol 0.01")[0] == 0


def test_a_layout_that_agrees_with_the_files_is_accepted(compare):
    write({"a.npy": X, "e.safetensors": {"y": X}})
    assert compare("a.npy e.safetensors --dtype float16 --shape=-1,64")[0] == 0


def test_integers_beside_raw_files_stay_integers_and_the_note_says_so(compare):
    write({"a/x.bin": X, "e/x.bin": X, "a/ids.npy": np.uint16([1, 2]), "e/ids.npy": np.uint16([1, 3])})
    code, text = compare("a e --dtype float16 --atol 0.01")
    assert code == 1 and "compared as integers, not as the bits of float16: a/ids.npy" in text


def zipped_pickle():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(X))
    return file.getvalue()


NOT_RAW = {
    "torch": (zipped_pickle(), "torch"),
    "old torch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2) + bytes(9), "torch"),
    "pickle": (pickle.dumps(X), "is a pickle"),
    "text": (b"1.5 -2e-3 nan 4\n" * 9, "looks like text"),
    "UTF-16 text": ("1.5,2.25\r\n".encode("utf-16"), "looks like text"),
    "short": (X.tobytes()[:-4], "truncated"),
}


@pytest.mark.parametrize("shape", ["", "--shape 64,64"])
@pytest.mark.parametrize("kind", NOT_RAW)
def test_a_raw_file_that_does_not_fit_is_called_what_it_is(compare, kind, shape):
    content, cause = NOT_RAW[kind]
    write({"a.bin": content, "e.npy": X})
    code, text = compare(f"a.bin e.npy --dtype float32 {shape}")
    assert code == 2 and cause in text
    assert ("truncated" in text) == (kind == "short")


@pytest.mark.parametrize("output", ["", "--json"])
def test_two_formats_get_a_remedy_for_the_command_line(compare, output):
    write({"a.npy": X, "e.npy": X.astype(np.float32)})
    code, text = compare(f"a.npy e.npy {output}")
    assert code == 1 and "give --ulp or --rtol" in text and "assert_ulp" not in text


def saved(save, values):
    save(file := io.BytesIO(), values)
    return file.getvalue()


def tensor_proto(values):
    return b"\x08\x40\x08\x40\x10\x01\x4a\x80\x80\x01" + values.tobytes()


CONTAINERS = {
    "GGUF": lambda values: b"GGUF\3\0\0\0\1" + bytes(19) + b"\xff\xff\xff\x7e" + values.tobytes(),
    "MATLAB": lambda values: b"MATLAB 5.0 MAT-file".ljust(128, b"z") + values.tobytes(),
    "HDF5": lambda values: b"\x89HDF\r\n\x1a\n" + values.tobytes(),
    "zip archive": lambda values: saved(np.savez, values),
    "compressed": lambda values: gzip.compress(values.tobytes()),
    "pickle": pickle.dumps,
    "protobuf": tensor_proto,
    "text": lambda values: saved(np.savetxt, values),
    "Git LFS": lambda values: b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_container_is_not_read_as_raw_even_if_its_size_fits(compare, kind, dtype):
    for name, values in {"a.bin": X * 1.5, "e.bin": X}.items():
        content = CONTAINERS[kind](values.astype("f4"))
        write({name: content[:-1] + b" " * (-len(content) % 4) + content[-1:]})
    for options in (f"--dtype {dtype} --psnr 60", ""):
        code, text = compare(f"a.bin e.bin {options}")
        assert code == 2 and kind in text and "give --dtype" not in text


@pytest.mark.parametrize("suffix", ["tflite", "ONNX", "csv"])
def test_a_container_without_a_signature_is_told_by_its_name(compare, suffix):
    write({f"a.{suffix}": X})
    code, text = compare(f"a.{suffix} a.{suffix} --dtype f16")
    assert code == 2 and "name it .bin" in text


def test_a_readable_container_is_read_under_any_name(compare):
    write({"a.bin": {"y": X * 1.5}, "e.bin": {"y": X}})
    assert statuses(compare, "a.bin e.bin --psnr 60") == (1, {"y": "mismatch"})
    write({"a.pt": {"y": X}})
    assert statuses(compare, "a.pt e.bin") == (0, {"y": "match"})


def test_raw_elements_that_resemble_text_can_still_be_read(compare):
    write({"dull.bin": np.random.default_rng(0).integers(32, 127, 999, np.uint8), "halves.bin": b" 8" * 8})
    assert compare("dull.bin dull.bin --dtype uint8")[0] == 0
    code, text = compare("halves.bin halves.bin --dtype f16")
    assert code == 2 and "give its whole shape" in text
    assert compare("halves.bin halves.bin --dtype f16 --shape 8")[0] == 0


UNREAD = {
    "output_0.pb": tensor_proto,
    "output.csv": lambda values: f"logit,{values[0, 0]}".encode(),
    "output.txt": lambda values: saved(np.savetxt, values) + b"done\n",
    "scores.txt": lambda values: f"cat {values[0, 0]}\r\ndog {values[0, 1]}\r\n".encode("utf-16"),
    "bytes.txt": np.ndarray.tobytes,
    "output.json": lambda values: json.dumps({"logits": values.tolist()}).encode(),
    "Outputs_0.json": lambda values: json.dumps([{"label": "cat", "p": float(values.sum())}]).encode(),
    "output.png": lambda values: b"\x89PNG" + values.tobytes(),
}


@pytest.mark.parametrize("options", ["", "--dtype f16"])
@pytest.mark.parametrize("name", UNREAD)
def test_folders_do_not_match_while_a_file_went_unread(compare, name, options):
    write({"a/input.npy": X, "e/input.npy": X, f"e/{name}": UNREAD[name](X)})
    assert compare(f"a e {options}")[0] == 2
    write({f"a/{name}": UNREAD[name](X * 1.5)})
    code, text = compare(f"a e {options} --html page.html")
    assert code == 2 and f"were not read: a/{name}, e/{name}" in text
    assert not Path("page.html").exists()
    assert compare(f"a e {options} --exclude {name}")[0] == 0
    write({f"a/{name}": UNREAD[name](X)})
    assert compare(f"a e {options}")[0] == 0


def test_raw_files_are_not_passed_over_for_want_of_a_dtype(compare):
    write({"a/input.npy": X, "e/input.npy": X, "a/y.bf16": b"@@" * 9, "e/y.bf16": b"AA" * 9})
    code, text = compare("a e")
    assert code == 2 and "give --dtype if they are raw" in text


def test_a_mismatch_is_still_reported_beside_an_unread_file(compare):
    write({"a/y.npy": X * 2, "e/y.npy": X, "a/z.pb": b"1"})
    code, text = compare("a e")
    assert code == 1 and "likely cause: scale" in text and "a/z.pb" in text


def test_documents_that_differ_do_not_stop_a_match(compare):
    for side, run in (("a", 1), ("e", 2)):
        documents = {
            "README": "The outputs of run {}.",
            "notes.txt": "Made on the bench, in run {}.\n",
            "run.log": "2026-01-01 12:00:01 step {} took 0.5\n",
            "settings.json": '{{"seed": {}, "batch": 4}}',
            "manifest.json": '{{"shape": [1, 4, 4, {}]}}',
            "Makefile": "all:\n\tlaunch --run {}\n",
        }
        write({f"{side}/{name}": text.format(run).encode() for name, text in documents.items()})
    write({"a/y.npy": X, "e/y.npy": X})
    assert compare("a e")[0] == 0


def test_excluded_files_are_named_and_never_opened(compare):
    write({"a/y.npy": X, "e/y.npy": X, "a/input.bin": X, "a/weights/w.pt": b""})
    code, text = compare("a e --exclude in*.bin --exclude ./weights/")
    assert code == 0 and "left out by --exclude: a/input.bin, a/weights/w.pt" in text
    code, text = compare("a e --exclude *")
    assert code == 2 and "nothing to compare" in text


@pytest.mark.parametrize(
    "files",
    [{"notes.md": b"hello"}, {"y.npz": {}}, {"y.safetensors": {}}, {".y.npy": X}, {"y.csv": b"1,2"}],
    ids=lambda files: next(iter(files)),
)
def test_equal_folders_without_a_tensor_are_no_match(compare, files):
    write({f"{side}/{name}": content for side in "ae" for name, content in files.items()})
    code, text = compare("a e")
    assert code == 2 and "nothing to compare" in text


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_the_table_shows_a_lone_nan_or_infinity(compare, special):
    spoiled = X.copy()
    spoiled[3, 5] = special
    write({"a.npy": spoiled, "e.npy": X, "near.npy": nudged(1)})
    code, text = compare("a.npy e.npy")
    headings, row = (line for line in text.splitlines() if line.startswith(("tensor ", "a ")))
    assert code == 1 and "non_finite" in headings
    assert "NaN or inf" in row and "0" not in row.split()
    assert "non_finite" not in compare("near.npy e.npy")[1]


def test_a_family_adds_a_reader(compare, monkeypatch):
    def read_acme(path, layout):
        values = np.frombuffer(path.read_bytes()[4:], X.dtype).reshape(X.shape)
        return {"": Stored(str(path), values.shape, lambda: values)}

    acme = SimpleNamespace(READERS={".acme": read_acme}, SIGNATURES={".acme": b"ACME"})
    monkeypatch.setattr(readers, "_family_parts", lambda: [acme])
    write({"a/x.acme": b"ACME" + X.tobytes(), "a/y.bin": b"ACME" + nudged(1).tobytes()})
    write({"e/x.npy": X, "e/y.npy": X})
    assert statuses(compare, "a e") == (1, {"x": "match", "y": "mismatch"})


def write_shards(folder, tensors, count, name="model"):
    files = {key: f"{name}-{1 + i % count:05}-of-{count:05}.safetensors" for i, key in enumerate(tensors)}
    for file in {*files.values()}:
        write({f"{folder}/{file}": {key: tensors[key] for key in tensors if files[key] == file}})
    write({f"{folder}/{name}.safetensors.index.json": json.dumps({"weight_map": files}).encode()})


LAYERS = {f"h.{layer}": X + layer for layer in (1, 2, 10, 11)}


@pytest.mark.parametrize(
    "expected", ["e", "e/model.safetensors.index.json", "whole.npz", "single", "renamed"]
)
def test_a_checkpoint_is_the_same_however_it_is_split(compare, expected):
    write_shards("a", LAYERS | {"h.10": X}, 2)
    write_shards("e", LAYERS, 4)
    write_shards("renamed", LAYERS, 3, "weights")
    write({"whole.npz": LAYERS, "single/model.safetensors": LAYERS})
    code, found = statuses(compare, f"a {expected}")
    assert (code, [name.removeprefix("model/") for name in found]) == (1, list(LAYERS))
    assert list(found.values()) == ["match", "match", "mismatch", "match"]


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({"x": "gone.safetensors"}, "gone.safetensors, which does not exist"),
        ({"x": "1.safetensors", "y": "1.safetensors"}, '"y" is in 1.safetensors, but it is not'),
        ({"x": "1.safetensors", "y": "2.safetensors"}, "in another shard too"),
        ({"x": "../e.npy"}, "not a tensor file within its folder"),
        ({"x": "index.json"}, "not a tensor file within its folder"),
        (["x"], "is damaged"),
    ],
)
def test_an_index_must_agree_with_its_shards(compare, weight_map, cause):
    write({"a/1.safetensors": {"x": X}, "a/2.safetensors": {"x": X}, "e.npy": X})
    write({"a/index.json": json.dumps({"weight_map": weight_map}).encode()})
    code, text = compare("a e.npy")
    assert code == 2 and cause in text


def test_the_saved_order_is_kept_and_the_first_and_the_worst_lead(compare):
    right = {"wte": X, "h.2.mlp.act": X, "h.2": X / 100, "h.10": X * 100}
    wrong = right | {"h.2.mlp.act": nudged(1), "h.2": X / 50, "h.10": X * 110}
    write({"a.safetensors": wrong, "e.npz": right, "e.safetensors": right})
    report = json.loads(compare("a.safetensors e.npz --json")[1])
    assert [tensor["name"] for tensor in report["tensors"]] == list(right)
    assert (report["first"], report["worst"]) == ("h.2.mlp.act", "h.2")
    text = compare("a.safetensors e.npz")[1]
    assert (
        text.index("first mismatch: h.2.mlp.act\n")
        == 0
        < text.index("worst mismatch: h.2\n")
        < text.index("wte")
    )
    # With no saved order on either side, a module still follows its parts.
    assert list(statuses(compare, "a.safetensors e.safetensors")[1]) == ["h.2.mlp.act", "h.2", "h.10", "wte"]


def test_the_page_starts_with_the_worst_and_draws_it(compare, monkeypatch):
    monkeypatch.setattr("pytest_hwparity.report.file_comparison.MOST_DRAWN", 2)
    wrong = {"shape": X[0], "slight": nudged(1), "gross": X * 2, "clear": nudged(9), "<nan>": X * np.nan}
    write({"a.npz": wrong, "e.npz": dict.fromkeys(wrong, X)})
    assert compare("a.npz e.npz --html page.html")[0] == 1
    cards = Path("page.html").read_text().split('class="card failure"')[1:]
    names = [re.search("<code>(.*?)</code>", card)[1] for card in cards]
    assert names == ["&lt;nan&gt;", "gross", "clear", "slight", "shape"]
    assert ["data-heatmap=" in card for card in cards] == [True, True, False, False, False]
    assert "no room for its heatmap" in cards[2]


def test_tensors_are_selected_by_name(compare):
    right = dict.fromkeys(["h.1.w", "h.1.b", "h.2.w", "out[0]"], X)
    write({"a/set.npz": right | {"h.2.w": X * 2}, "e/set.npz": right})
    assert statuses(compare, "a e --only h.1.* --only out[0] --skip *.b") == (
        0,
        {"set/h.1.w": "match", "set/out[0]": "match"},
    )
    assert "left out by --only or --skip: set/h.2.w" in compare("a e --skip h.2.w")[1]
    for options, cause in (("--only h.1.* --only h.3.*", "h.3.* fits no tensor"), ("--skip *", "left out")):
        code, text = compare(f"a e {options}")
        assert code == 2 and cause in text


def test_axes_of_length_one_are_ignored_on_request(compare):
    write({"a.npy": nudged(1)[None], "e.npy": X[:, None], "other.npy": X.reshape(1, 32, 128)})
    assert "give --squeeze" in compare("a.npy e.npy --ulp 1")[1]
    assert compare("a.npy e.npy --ulp 1 --squeeze")[0] == 0
    assert "worst at (3, 5)" in compare("a.npy e.npy --squeeze")[1]
    code, text = compare("other.npy e.npy --squeeze")
    assert code == 1 and "got shape (1, 32, 128)" in text and "--squeeze" not in text


def test_the_correlation_is_a_limit(compare):
    write({"a.npy": nudged(300), "doubled.npy": X * 2, "e.npy": X})
    assert [compare(f"a.npy e.npy --pcc {least}")[0] for least in (0.999, 0.99999, 99)] == [0, 1, 2]
    code, text = compare("doubled.npy e.npy --pcc 0.999")
    assert code == 0 and "PCC hid a gain" in text and "give --psnr" in text


def test_text_meets_a_binary_file_in_its_format_and_shape(compare):
    special = X.copy()
    special[0, :3] = -np.nan, np.inf, -0.0
    write({"e.npy": special, "whole.npy": np.int32([[1, 2], [3, 4]])})
    write({"a.txt": saved(np.savetxt, special), "flat.txt": "\n".join(map(str, special.flat)).encode()})
    write({"far.txt": saved(np.savetxt, nudged(1)), "x.npy": X, "pairs.csv": b"1,2\n3,4\n"})
    assert [compare(f"{name} e.npy")[0] for name in ("a.txt", "flat.txt")] == [0, 0]
    assert [compare(f"far.txt x.npy {limit}")[0] for limit in ("", "--ulp 1")] == [1, 0]
    assert [compare(f"pairs.csv whole.npy {mark}")[0] for mark in ("", "--decimal point")] == [2, 0]


def test_two_tables_meet_by_their_headings(compare):
    write({"a.csv": b"y;x\r\n2;1\r\n4;3\r\n", "e.csv": b"x,y\n1.0,2.0\n3.0,4.0\n"})
    code, text = compare("a.csv e.csv")
    assert code == 0 and "by their headings" in text


def test_a_folders_text_is_compared_and_its_labels_are_not(compare):
    write({"a/y.txt": saved(np.savetxt, nudged(1)), "e/y.npy": X, "a/z.bin": X, "e/z.npy": X})
    for side in "ae":
        write({f"{side}/labels.csv": b"cat,0\ndog,1\n", f"{side}/z.csv": b"1.5\n"})
    assert statuses(compare, "a e --dtype f16") == (1, {"y": "mismatch", "z": "match", "z.csv": "match"})
    assert compare("a e --dtype f16 --ulp 1")[0] == 0
    write({"a/labels.csv": b"cow,0\ndog,1\n"})
    code, text = compare("a e --dtype f16 --ulp 1")
    assert code == 2 and "a/labels.csv, line 1: 'cow'" in text
