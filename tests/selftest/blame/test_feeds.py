import numpy as np
import pytest

from pytest_hwparity.blame import feeds
from tests.selftest.families.openvino.graphs import ops, ov

graph = pytest.importorskip("pytest_hwparity.families.openvino.graph")


def embedding():
    kinds = {
        "ids": np.int64,
        "attention_mask": np.int64,
        "gain": np.float32,
        "divisor": np.int32,
        "pixels": np.uint8,
    }
    inputs = {name: ops.parameter([1, -1], kind, name=name) for name, kind in kinds.items()}
    rows = ops.gather(np.zeros((50, 2), np.float32), ops.convert(inputs["ids"], np.int32), 0)
    return ov.Model([rows], list(inputs.values()))


def drawn(given=None, shapes=None, seed=0):
    return feeds.feeds_for(
        graph.signature_of(embedding()),
        given,
        {"": (1, 4000)} if shapes is None else shapes,
        feeds.suited(seed),
    )


def test_inputs_suit_their_type_and_use():
    *_, gain, _, _ = arrays = drawn()
    ranges = [(array.min(), array.max()) for array in arrays if array is not gain]
    assert ranges == [(0, 49), (1, 1), (1, 9), (0, 255)]
    assert gain.dtype == np.float32 and gain.std() == pytest.approx(1, abs=0.05)


def test_the_seed_decides_the_values():
    assert np.array_equal(drawn()[0], drawn()[0])
    assert not np.array_equal(drawn()[0], drawn(seed=1)[0])


def test_a_file_gives_some_inputs_and_a_named_shape_wins(tmp_path):
    np.savez(tmp_path / "in.npz", gain=np.array([[0.5, 2.0]]))
    arrays = drawn(tmp_path / "in.npz", {"": (1, 3), "ids": (1, 7)})
    assert [array.shape[1] for array in arrays] == [7, 3, 2, 3, 3]
    assert arrays[2].dtype == np.float32 and arrays[2].tolist() == [[0.5, 2]]


@pytest.mark.parametrize(
    ("given", "shapes", "words"),
    [
        (None, {}, "dynamic shape .* --shape ids=1,128"),
        (None, {"": (2, 3)}, r"takes the shape \[1,\?\], not \(2, 3\)"),
        (None, {"": (1, -1)}, "takes the shape"),
        (None, {"": (1, 2**40)}, "over the limit"),
        (None, {"idz": (1, 3)}, 'given for "idz", but the inputs are'),
        ({"idz": np.ones((1, 3))}, None, 'given for "idz"'),
        ({"ids": np.array([[0.5]])}, None, "int64, which cannot hold"),
        ({"pixels": np.array([[256]])}, None, "uint8, which cannot hold"),
        ({"gain": np.array([[1e300]])}, None, "float32, which cannot hold"),
        ([np.ones((1, 3))], None, "1 arrays were given"),
    ],
)
def test_unusable_inputs(given, shapes, words):
    with pytest.raises(ValueError, match=words):
        drawn(given, shapes)
