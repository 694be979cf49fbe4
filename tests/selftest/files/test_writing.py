import os
import re

import pytest

from pytest_hwparity.files.writing import file_stem, write_atomically


def test_names_that_look_alike_get_safe_stems_of_their_own():
    parts = [("t[a/b]",), ("t[a_b]",), ("t[A/B]",), ("t", "a"), ("t-a",), ("../..",), ("é",), ("\udcff",)]
    stems = [file_stem(*each) for each in [*parts, ("a" + "x" * 999,), ("b" + "x" * 999,)]]
    assert len({stem.lower() for stem in stems}) == len(stems)
    assert all(re.fullmatch(r"\w[\w-]{12,100}", stem, re.ASCII) for stem in stems)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("disk full")

    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="disk full"):
        write_atomically(tmp_path / "file", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}
