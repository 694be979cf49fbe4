"""Reads the folders under fixtures/."""

from pathlib import Path

from pytest_hwparity.files.captured import CapturedFiles

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored(folder, name):
    return CapturedFiles(FIXTURES / folder).read(name)
