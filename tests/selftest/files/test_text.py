import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_hwparity.files import text
from pytest_hwparity.files.readers import read_file
from pytest_hwparity.files.stored import BadFile, RawLayout, Stored
from pytest_hwparity.tensors.formats import FORMATS

TABLE = [[1.5, -2], [1234.25, 0.125]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "a.csv"

    def read(content, **layout):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(path, RawLayout(**layout))[""]

    return read


SAME_TABLE = {
    "plain": "1.5,-2\n1234.25,0.125\n",
    "Windows": "\ufeff1.5,-2\r\n1234.25,0.125\r\n\x1a",
    "old Mac": "1.5,-2\r1234.25,0.125",
    "savetxt": "# a, b\n1.5e+00 -2.0e+00\n1.23425e+03 1.25e-01\n",
    "aligned": "      1.5 \t  -2\n\n  1234.25   .125  \n",
    "tabs": "1.5\t-2\t\n1234.25\t0.125\t\n",
    "printf": "1.5, -2, \n1234.25, 0.125, \n",
    "bars": "|1.5|-2|\n|1234.25|0.125|\n",
    "quoted": '"1.5","-2"\n"1,234.25","0.125"\n',
    "German": "a;b\n1,5;-2\n1.234,25;1,25E-01\n",
    "French": "1,5\t\N{MINUS SIGN}2\n1\N{NARROW NO-BREAK SPACE}234,25\t0,125\n",
    "quoted commas": '"1,5",-2\n"1234,25","0,125"\n',
    "spaced commas": "1,5 -2\n1234,25 0,125\n",
    "declared": "sep=;\n1.5;-2\n1234.25;0.125\n",
    "titled": "Run 3; on the bench,,\n,,\na,b,\n1.5,-2,\n,,\n1234.25,0.125,\n,,\n",
    "indented": ",a,b\n,1.5,-2\n,1234.25,0.125\n",
    "pandas": ",0,1\n0,1.5,-2.0\n1,1234.25,0.125\n",
    "R": '"","V1","V2"\n"1",1.5,-2\n"2",1234.25,0.125\n',
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_is_the_same_however_it_was_saved(read, form):
    assert read(SAME_TABLE[form]).load().tolist() == TABLE


def test_what_was_passed_over_is_noted(read):
    notes = " ".join(read(SAME_TABLE["titled"]).notes)
    assert "line 3 was read as a heading: a, b" in notes and "first at line 5" in notes
    assert "empty columns" in notes and not read("1.5\n2.5\n\n").notes
    assert "first at line 2" in read("1.5\n\n2.5\n").notes[0]


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("9007199254740993\n-1\n", np.int64([2**53 + 1, -1])),
        ("18446744073709551615 0", np.uint64([2**64 - 1, 0])),
        ("-0 1", np.array([-0.0, 1])),
        ("1.#INF00 -1.#INF -inf Infinity", np.array([np.inf, -np.inf, -np.inf, np.inf])),
        ("NaN,-nan(ind),1.#QNAN0,-1.#IND,2", np.array([*[np.nan] * 4, 2])),
        (" (1.0e+00-2.0e+00j)  (0+1j)\n", np.array([1 - 2j, 1j])),
        ("0,1,2\n3,4,5\n", np.arange(6).reshape(2, 3)),
    ],
)
def test_spellings_of_numbers(read, content, wanted):
    assert repr(read(content).load()) == repr(wanted)


@pytest.mark.parametrize(
    ("content", "point", "comma"),
    [
        ("1,5\n2,25\n", [[1, 5], [2, 25]], [1.5, 2.25]),
        ("1.234,5\n\N{MINUS SIGN}2,25\n", [[1.234, 5], [-2, 25]], [1234.5, -2.25]),
        ("1,234;5,678\n", [1234, 5678], [1.234, 5.678]),
        ("1.234;5\n", [1.234, 5], [1234, 5]),
    ],
)
def test_an_ambiguous_mark_is_never_guessed(read, content, point, comma):
    with pytest.raises(BadFile, match=r"line 1: .* could be .*; give --decimal"):
        read(content)
    assert [read(content, decimal=mark).load().tolist() for mark in ".,"] == [point, comma]
    assert read(SAME_TABLE["plain"], decimal=",").load().tolist() == TABLE


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1.5,2\n".encode("utf-16"), "not UTF-8 text. Windows may have saved it as UTF-16"),
        ("1.5,2\n".encode("utf-16-le"), "not UTF-8"),
        ("\N{MICRO SIGN}s\n1.5\n".encode("cp1252"), "code page"),
        ("# nothing\n", "no line of numbers"),
        ("1.5,2,3\n1.5,,3\n", "line 2: column 2 is empty"),
        ("a,b\n1.5,\n2.5,\n", "line 2: column 2 is empty"),
        ("1.5,2\n1.5\n", "line 2: it has 1 filled cells, and line 1 has 2"),
        ("1.5,2\n1.5,2,3\n", "line 2: it has 3 filled cells"),
        ("a,b\n,1.5\n,2.5\n", "line 2: column 1 is empty"),
        ("1.5,x\n1.5,2\n", "line 1: 'x' in column 2 is not a number"),
        ("1.5f\n2\n", "line 1: '1.5f'"),
        ("#N/A\n2\n", "line 1: '#N/A'"),
        ("2\n#DIV/0!\n", "line 2: '#DIV/0!'"),
        ("1.5,2\n####,9.5\n", "line 2: '####' in column 1 is a spreadsheet's error"),
        ("1,5;2\n#NV;9,5\n", "line 2: '#NV'"),
        ("NA\n2\n", "line 1: 'NA'"),
        ("cat 0.5\ndog 0.25\n", "'cat' in column 1"),
        ("1_000\n", "'1_000'"),
        ("1.5;2,5\n", "another decimal mark"),
        ('1.5,"2\n3,4\n', "line 1: its quotes"),
        ("0,1\n1.5,2.5\n", "the column numbers that pandas writes"),
        (",a\n7,1.5\n", "does not count the rows"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(BadFile, match=cause):
        read(content)


def test_a_comment_among_the_rows_is_noted(read):
    assert not read("#####\n# a, b\n1.5\n2.5\n").notes
    assert read("1.5\n#NV\n2.5\n").notes[0].endswith("start with # were passed over, first at line 2")


def test_a_huge_file_is_refused_before_it_is_read(read, monkeypatch):
    monkeypatch.setattr(text, "LARGEST_FILE", 4)
    with pytest.raises(BadFile, match="the limit for text is 4"):
        read("1 2 3")


def beside(printed, name):
    """The text as it is compared with a binary tensor of that format."""
    return text.settle_text(printed, Stored("e", printed.shape, list, formats=(FORMATS[name],)), None)[0]


@settings(max_examples=40, deadline=None, database=None, derandomize=True)
@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=9))
def test_printed_floats_get_their_bits_back(read, values):
    values = np.float32(values)
    for form in (str, "{:.9g}".format, "{:.18e}".format):
        assert beside(read("\n".join(map(form, values))), "float32").load().tobytes() == values.tobytes()


@pytest.mark.parametrize(
    ("number", "name"),
    [
        ("0.5004", "bfloat16"),
        ("1e10", "float16"),
        ("1e-10", "float16"),
        ("70000", "bfloat16"),
        ("1.5", "int32"),
        ("256", "uint8"),
    ],
)
def test_text_is_not_rounded_into_agreement(read, number, name):
    settled = beside(read(number), name)
    assert settled.load().tolist() == [float(number)] and f"{name} cannot hold" in settled.notes[0]
