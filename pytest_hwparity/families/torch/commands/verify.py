"""Judge a generated kernel, or a folder of them, in KernelBench's format.

The problem defines Model, get_inputs and get_init_inputs, and the candidate defines ModelNew. Exits 0 if
every candidate passes, 1 if any is wrong, and otherwise 2 if any has no verdict. Both files are run as
Python, with your rights: this is no sandbox.
"""

from __future__ import annotations

import argparse
import ast
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytest_hwparity.cli.arguments import add_timeout
from pytest_hwparity.cli.output import show, write
from pytest_hwparity.families.torch.generated.pairs import EXIT_CODES, FilePair, Job, Verdict, find_pairs
from pytest_hwparity.families.torch.generated.source import SizedFile
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.words import some

_HEADLINES = {
    "wrong": "wrong on the problem's own shape and layout",
    "wrong beyond": "right on the problem's own shape and layout, but wrong beyond them",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("problem", type=Path, help="a problem's file, or a folder of them")
    add("candidate", type=Path, help="a candidate's file, or a folder of them")
    add("--set", action="append", default=[], type=_setting, metavar="NAME=VALUE", help="override a size")
    add("--no-shrink", action="store_true", help="keep the problem's sizes, however large they are")
    add(
        "--without",
        action="append",
        default=[],
        metavar="AXIS",
        help="leave out an axis or a round of values",
    )
    add("--intermediates", metavar="FORMAT", help="allow operands to be rounded to tf32, float16 or bfloat16")
    add("--device", metavar="torch:NAME", help="such as torch:cuda:0 (default: every GPU, or else the CPU)")
    add(
        "--jobs",
        "-n",
        type=_whole(1),
        metavar="N",
        help="pairs to judge at once (default: one for each core)",
    )
    add(
        "--seed",
        type=_whole(0),
        default=0,
        metavar="N",
        help="decides the weights and the inputs (default: 0)",
    )
    add_timeout(parser, 600, "pair")
    add("--reset", metavar="COMMAND", help="run this after a hang or a crash")


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = map(str.strip, text.partition("="))
    with suppress(ValueError, SyntaxError):
        parsed = ast.literal_eval(value)
        parts = parsed if isinstance(parsed, tuple | list) else [parsed]
        if name.isidentifier() and all(isinstance(part, int | float) for part in parts):
            return name, parsed
    raise argparse.ArgumentTypeError(f"give a name and a number, as in dim=64 or shape=(8,64), not {text!r}")


def _whole(least: int) -> Any:
    def parse(text: str) -> int:
        if text.isdecimal() and least <= int(text) < 2**31:
            return int(text)
        raise argparse.ArgumentTypeError(f"give a whole number from {least} to {2**31 - 1}, not {text!r}")

    return parse


def run(arguments: argparse.Namespace) -> int:
    from pytest_hwparity.families.torch.generated.session import judge_all

    pairs = find_pairs(arguments.problem, arguments.candidate)
    job, options = _job(arguments, pairs), _pytest_options(arguments)
    verdicts = [pair.verdict() for pair in pairs]
    complete = [verdict for verdict in verdicts if verdict.problem and verdict.candidate]
    many, terminal, finished = arguments.candidate.is_dir(), sys.stderr, iter(range(1, len(complete) + 1))

    def done(verdict: Verdict) -> None:
        if many:
            write(terminal, f"{next(finished)} of {len(complete)}: {verdict.name}: {verdict.verdict}\n")

    if complete:
        workers = min(arguments.jobs or len(os.sched_getaffinity(0)), len(complete))
        judged = iter(judge_all(complete, job, workers, options, done))
        verdicts = [
            next(judged) if verdict.problem and verdict.candidate else verdict for verdict in verdicts
        ]
    codes = {EXIT_CODES[verdict.verdict] for verdict in verdicts}
    report = {
        "format": "hwparity-verify",
        "version": FORMAT_VERSION,
        "passed": codes == {0},
        "counts": {word: sum(verdict.verdict == word for verdict in verdicts) for word in EXIT_CODES},
        "pairs": list(map(asdict, verdicts)),
    }
    show(report, _table(verdicts) if many else _lines(verdicts[0]), arguments.json)
    return 1 if 1 in codes else max(codes)


def _job(arguments: argparse.Namespace, pairs: Sequence[FilePair]) -> Job:
    """Refuses a misspelt option here, before any pair has run."""
    from pytest_hwparity.checks.limits import float_format
    from pytest_hwparity.checks.verify.search import parts_left_out

    if not find_spec("torch"):
        raise ValueError('it needs torch; install the extra, as with pip install ".[torch]"')
    without = [name.strip().lower() for names in arguments.without for name in names.split(",")]
    try:
        parts_left_out(without)
        float_format("intermediates", arguments.intermediates)
    except (TypeError, ValueError) as error:
        raise ValueError(str(error).replace("`without`", "--without")) from None
    settings = dict(arguments.set)
    names: dict[str, None] = {}
    for problem in {pair.problem for pair in pairs if pair.problem and settings}:
        with suppress(SyntaxError, ValueError):  # its own verdict will say so
            names |= dict.fromkeys(SizedFile(problem).names)
    if unknown := settings.keys() - names:
        raise ValueError(
            f"--set {min(unknown)}: the problem assigns only {', '.join(sorted(names)) or 'nothing'}"
        )
    return Job(settings, tuple(without), arguments.intermediates, not arguments.no_shrink, arguments.seed)


def _pytest_options(arguments: argparse.Namespace) -> list[str]:
    options = [f"--timeout={arguments.timeout}", f"--hw-seed={arguments.seed}"]
    if arguments.device:
        name = arguments.device.lower().removeprefix("torch").lstrip(":")
        options += [f"--hw-device=torch:{name}"] * bool(name)
    return options + [f"--hw-reset={arguments.reset}"] * bool(arguments.reset)


def _lines(verdict: Verdict) -> Iterator[str]:
    yield f"{verdict.name}: {_HEADLINES.get(verdict.verdict, verdict.verdict)}"
    if verdict.reason:
        yield textwrap.indent(verdict.reason, "  ")
    if verdict.ran_on:
        yield f"  ran on {verdict.ran_on}"
    if verdict.sizes:
        yield "  the problem is too large to run as it is written, so these sizes were shrunk:"
    for name, size in verdict.sizes.items():
        longest = f", and tried once at {size['longest']}" * (size["longest"] > size["used"])
        yield f"    {name} from {size['written']} to {size['used']}{longest}"
    yield from (f"  {note}" for note in verdict.notes)
    tried = [f"{axis} {one['tried']}" for axis, one in verdict.coverage.items() if one["tried"]]
    if tried:
        yield f"  calls that passed: {', '.join(tried)}"
    for axis, one in verdict.coverage.items():
        yield from (f"  declined, among {axis}: {reason}" for reason in one["declined"])


def _table(verdicts: Sequence[Verdict]) -> Iterator[str]:
    from pytest_hwparity.report.tables import table_lines

    def why(verdict: Verdict) -> str:
        declined = [f"declined: {why}" for one in verdict.coverage.values() for why in one["declined"]]
        words = verdict.reason.partition("\n")[0].partition(", at stage")[0]
        return textwrap.shorten(words or "; ".join([*verdict.notes, *declined]), 110)

    failures_first = sorted(verdicts, key=lambda verdict: [2, 0, 1][EXIT_CODES[verdict.verdict]])
    judged = [one for one in failures_first if one.candidate]
    rows = [(one.name, one.verdict, "shrunk" * bool(one.sizes), why(one)) for one in judged]
    yield from table_lines(("candidate", "verdict", "sizes", "why"), rows, text_columns=4)
    if alone := [one.name for one in verdicts if not one.candidate]:
        yield f"no candidate for {some(alone, 3)}"
    counts = Counter(verdict.verdict for verdict in failures_first)
    places = ", ".join(sorted({verdict.ran_on for verdict in verdicts} - {""}))
    yield ""
    yield ", ".join(f"{count} {word}" for word, count in counts.items()) + f"; ran on {places}" * bool(places)
