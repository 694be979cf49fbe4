"""Arguments that several commands take."""

from __future__ import annotations

import argparse
import math
from pathlib import Path


def limit(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a finite number, 0 or more, such as 0.001, not {text!r}")


def make_way_for_page(path: Path) -> None:
    """An earlier page goes now, so that it cannot be taken for the result of a run that exits early."""
    from pytest_hwparity.report.extras import require_extra
    from pytest_hwparity.report.page import is_our_page

    require_extra("--html", "jinja2")
    if path.exists() and not path.is_file():
        raise ValueError(f"--html {path}: that is not a regular file; name one, such as report.html")
    if path.exists() and path.stat().st_size and not is_our_page(path):
        raise ValueError(f"--html {path}: that file is not a page of ours; remove it, or choose another name")
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
