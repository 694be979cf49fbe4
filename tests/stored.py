"""Reads the folders under fixtures/."""

from pathlib import Path

from pytest_hwparity.families.rocm.captured import CapturedFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored(folder, name):
    return CapturedFolder(FIXTURES / folder).read(name)
