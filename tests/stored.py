"""Reads the folders under fixtures/."""

import hashlib
import json
from pathlib import Path

import numpy as np

from pytest_hwparity.numerics.formats import format_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored(folder, name):
    entry = json.loads((FIXTURES / folder / "manifest.json").read_bytes())["files"][name]
    data = (FIXTURES / folder / name).read_bytes()
    assert hashlib.sha256(data).hexdigest() == entry["sha256"], f"{folder}/{name} does not match its manifest"
    return np.frombuffer(data, format_of(entry["format"]).dtype).reshape(entry["shape"])
