"""What each of a test's checks was given and gave, in a size that does not grow with their number."""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.numerics.comparison import Comparison, TensorComparison, json_number
from pytest_hwparity.results import Judgement
from pytest_hwparity.tensors.blocks import blocks
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import format_of
from pytest_hwparity.tensors.trees import named_leaves

MOST_LISTED, GROUPS = 512, 128
DIGITS = 16

#: A stage, an oracle and an output.
Label = tuple[str | None, str, str]


class DigestEntry(NamedTuple):
    """One output of one check or, once folded, the sum of `checks` of them."""

    stage: str | None
    against: str
    output: str
    #: None where they are not known, as in a bare assertion.
    inputs: str | None
    actual: str
    expected: str
    passed: bool = True
    deterministic: bool = True
    #: The largest error, and the same in steps of the actual format at the largest expected value.
    max_abs: float = 0.0
    steps: float = 0.0
    size: int = 0
    checks: int = 1
    #: The format and shape of the result or, once folded, a digest of them. Empty if they are not known.
    form: str = ""

    @property
    def label(self) -> Label:
        return self.stage, self.against, self.output

    @property
    def repeatable(self) -> bool:
        """Whether its bits should come back. A wrong result may well be whatever was in memory."""
        return self.passed and self.deterministic

    def data(self) -> dict[str, Any]:
        return self._asdict() | {"max_abs": json_number(self.max_abs), "steps": json_number(self.steps)}


def tensor_digest(tensor: Any) -> str:
    """Of the format, the shape, and the bits in row-major, little-endian order."""
    array = to_numpy(tensor)
    fmt = format_of(array.dtype)
    hashed = hashlib.sha256(f"{fmt.name} {array.shape}\n".encode())
    for _, (piece,) in blocks(array):
        octets = (piece if sys.byteorder == "little" else piece.byteswap()).view(np.uint8)
        # The rest of a 4-bit value's byte is padding.
        hashed.update((octets & (2**fmt.bits - 1) if 1 < fmt.bits < 8 else octets).data)
    return hashed.hexdigest()[:DIGITS]


def tree_digest(tree: Any) -> str:
    """Of each tensor and its name, in whatever order a dict has them."""
    return _digest_of(sorted((name, tensor_digest(leaf)) for name, leaf in named_leaves(tree).items()))


def _digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:DIGITS]


class Digests:
    """A test's entries. Past `MOST_LISTED`, all of them are folded into groups."""

    def __init__(self) -> None:
        self._listed: list[DigestEntry] = []
        self._groups: dict[str, DigestEntry] = {}
        self._varies = False

    def add(self, judgement: Judgement) -> None:
        """Its `inputs` are None if they are not known, and `expected` if there is no tensor to expect."""
        self._varies |= not judgement.deterministic
        given = None if judgement.inputs is None else tree_digest(judgement.inputs)
        # Without inputs, it may be judging what a kernel that varies has returned.
        verdict = not judgement.error, judgement.deterministic if given else not self._varies
        wanted = {} if judgement.expected is None else named_leaves(judgement.expected)
        for name, leaf in named_leaves(judgement.actual).items():
            got, want = to_numpy(leaf), wanted.get(name)
            sides = tensor_digest(got), _digest_of() if want is None else tensor_digest(want)
            entry = DigestEntry(judgement.stage, judgement.against, name, given, *sides, *verdict)._replace(
                size=math.prod(got.shape), form=f"{format_of(got.dtype).name} {list(got.shape)}"
            )
            pair = outputs_of(judgement.comparison).get(name)
            if pair is None and want is not None and got.shape == want.shape:
                pair = TensorComparison(got, want)
            self._listed.append(
                _with_error(entry, pair) if pair is not None and sides[0] != sides[1] else entry
            )
        if self._groups or len(self._listed) > MOST_LISTED:
            fold(self._listed, self._groups)
            self._listed.clear()

    def data(self) -> dict[str, Any]:
        entries = [self._groups[name] for name in sorted(self._groups)] or self._listed
        return {"folded": bool(self._groups), "entries": [entry.data() for entry in entries]}


def outputs_of(comparison: Comparison | None) -> dict[str, TensorComparison]:
    return {} if comparison is None else comparison.outputs


def _with_error(entry: DigestEntry, pair: TensorComparison) -> DigestEntry:
    error = math.inf if pair.non_finite or math.isnan(pair.max_abs) else pair.max_abs
    return entry._replace(max_abs=error, steps=in_steps(error, pair.peak, pair.formats[0].name))


def in_steps(error: float, peak: float, format_name: str) -> float:
    fmt = format_of(format_name)
    if not fmt.inexact or not 0 < error < math.inf:
        return error
    return error / max(peak * fmt.epsilon, fmt.smallest_subnormal)


def fold(entries: Iterable[DigestEntry], groups: dict[str, DigestEntry]) -> dict[str, DigestEntry]:
    """Add each entry to the group that its inputs choose, so a change to one leaves the others comparable.

    A group's digests are sums, which do not depend on the order of the checks.
    """
    for entry in entries:
        known = entry.inputs is not None
        identity = entry.inputs if known else entry.repeatable and entry.expected
        key = _digest_of(entry.label, identity)
        sort = 4 * (not known) + 2 * (not entry.passed) + (not entry.deterministic)
        name = f"group {sort * GROUPS + int(key, 16) % GROUPS}"
        # Without inputs, what is expected stands for them, here as in a single entry.
        inputs, expected = (key, _digest_of(key, entry.expected)) if known else (None, key)
        part = entry._replace(
            stage=None,
            against=name,
            output="",
            inputs=inputs,
            actual=_digest_of(key, entry.actual),
            expected=expected,
            form=entry.form and _digest_of(key, entry.form),
        )
        groups[name] = _merged(groups[name], part) if name in groups else part
    return groups


def _merged(group: DigestEntry, part: DigestEntry) -> DigestEntry:
    return group._replace(
        inputs=group.inputs and part.inputs and _sum(group.inputs, part.inputs),
        actual=_sum(group.actual, part.actual),
        expected=_sum(group.expected, part.expected),
        form=group.form and part.form and _sum(group.form, part.form),
        max_abs=max(group.max_abs, part.max_abs),
        steps=max(group.steps, part.steps),
        size=min(group.size, part.size),
        checks=group.checks + part.checks,
    )


def _sum(one: str, other: str) -> str:
    return f"{(int(one, 16) + int(other, 16)) % 16**DIGITS:0{DIGITS}x}"
