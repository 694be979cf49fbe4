"""Arguments that several commands take."""

from __future__ import annotations

import argparse
import math

_A_DAY = 86400


def limit(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a finite number, 0 or more, such as 0.001, not {text!r}")


def add_timeout(parser: argparse._ActionsContainer, default: float, each: str) -> None:
    parser.add_argument(
        "--timeout",
        type=lambda text: min(limit(text) or _A_DAY, _A_DAY),
        default=default,
        metavar="SECONDS",
        help=f"for each {each} (default: {default}; 0: a day)",
    )
