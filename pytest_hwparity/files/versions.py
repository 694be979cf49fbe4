"""The version of the files that we write: reports, evidence and goldens."""

from __future__ import annotations

from pathlib import Path

FORMAT_VERSION = 1


class NewerFormat(ValueError):
    """A later release wrote the file, so it is neither read nor replaced."""


def require_known_version(path: Path, version: object) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is damaged: {version!r:.40} is not a format version")
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} that this "
            "release reads; upgrade pytest-hwparity"
        )
