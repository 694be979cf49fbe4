import pytest

from pytest_hwparity.families.knp.outputs import first_difference
from pytest_hwparity.files.stored import RawLayout


@pytest.fixture
def differ(tmp_path):
    def differ(left, right, suffix=".bin", dtype=None, shape=None):
        files = {name: tmp_path / f"{name}{suffix}" for name in ("cpu", "cuda")}
        for path, data in zip(files.values(), (left, right), strict=True):
            path.write_bytes(data)
        return first_difference(files, RawLayout.parse(dtype, shape), 2)

    return differ


@pytest.mark.parametrize(
    "left, right, line, column",
    [
        (b"1,2\n", b"9,2\n", 1, 1),
        (b'a,b\n"x,y",1,2\n', b'a,b\n"x,y",1,3\n', 2, 3),
        (b"1,2\n3,4\n", b"1,2\r\n3,4\r\n", 1, 2),
        (b"1,2\n", b"1,2\n3,4\n", 2, 1),
        (b"1,2\n3,4", b"1,2\n3,45", 2, 2),
        (b"1,2\n3,4\n", b"1,2\n3,", 2, 2),
        (b"\xff,1\r\xfe,2", b"\xff,1\r\xfe,3", 1, 3),
    ],
)
def test_csv_places(differ, left, right, line, column):
    place = differ(left, right, ".csv").place
    assert (place["line"], place["column"]) == (line, column)


@pytest.mark.parametrize(
    "shape, index", [(None, [1, 4]), ("6", [1, 4]), ("-1,6", [1, 4]), ("2x6", [1, 4]), ("2,3", [1, 1, 1])]
)
def test_a_shape_is_one_images_or_the_files(differ, shape, index):
    place = differ(bytes(24), bytes(21) + b"\1\0\0", dtype="int16", shape=shape).place
    assert place == {"byte": 21, "image": 1, "neuron": index[-1], "index": index}


def test_sizes_that_do_not_fit_the_layout(differ):
    layout = {"dtype": "int16", "shape": "2"}
    assert "no image or neuron is named" in differ(b"abc", b"abd", **layout).text
    assert "image 1, neuron 0: cpu has nothing, cuda has 0" in differ(bytes(5), bytes(8), **layout).text
    assert "past the last image" in differ(bytes(8), bytes(10), **layout).text


def test_a_difference_beyond_the_first_block(differ):
    same = bytes(5 << 20)
    assert differ(same, same) is None
    assert differ(same + b"aa", same + b"ab").place == {"byte": len(same) + 1}
