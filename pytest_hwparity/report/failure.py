"""The evidence of one failure, as plain data of bounded size that can cross between processes."""

from __future__ import annotations

import base64
from typing import Any, NamedTuple

from pytest_hwparity.files.safetensors import BARE_NAME, encode
from pytest_hwparity.numerics.convert import to_numpy
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.pair import TensorComparison
from pytest_hwparity.numerics.trees import named_leaves
from pytest_hwparity.report.finding import finding

MOST_OUTPUTS, MOST_DRAWN = 32, 4
MIB = 1 << 20


class Tensors(NamedTuple):
    """What a failed comparison was about. Each of the three is a tensor, or a tuple or dict of them."""

    against: str
    actual: Any
    expected: Any
    inputs: Any = None


def failed_outputs(error: ParityError) -> dict[str, TensorComparison]:
    outputs = error.comparison.outputs if error.comparison else {}
    failed = {name: pair for name, pair in outputs.items() if pair.passed is False}
    return failed or {name: pair for name, pair in outputs.items() if pair.mismatches} or outputs


def evidence(error: ParityError, tensors: Tensors | None, limit: int) -> dict[str, Any]:
    """`files` holds safetensors files in base64, with at most `limit` bytes of tensors among them."""
    failed = failed_outputs(error)
    shown = list(failed.items())[:MOST_OUTPUTS]
    outputs = [finding(name, pair, draw=rank < MOST_DRAWN) for rank, (name, pair) in enumerate(shown)]
    notes = []
    if len(failed) > MOST_DRAWN:
        notes.append(f"Of {len(failed):,} wrong outputs, {len(shown)} are listed and {MOST_DRAWN} drawn.")
    if any(
        out["heatmap"]["mismatches"] != out["metrics"]["mismatches"] for out in outputs if "heatmap" in out
    ):
        notes.append("The tensors were overwritten after the check; pictures and files show the new values.")
    if tensors is None and error.comparison:
        pairs = error.comparison.outputs.items()
        tensors = Tensors("", {n: p.actual for n, p in pairs}, {n: p.expected for n, p in pairs})
    files = {} if tensors is None else _pack(tensors, list(failed), limit, notes)
    return {"outputs": outputs, "files": files, "notes": notes}


def _pack(tensors: Tensors, failed: list[str], limit: int, notes: list[str]) -> dict[str, str]:
    """Wrong outputs come first, then inputs, then right outputs. An output keeps both sides or neither."""
    sides = {
        role: {name: to_numpy(leaf) for name, leaf in named_leaves(tree).items()}
        for role in ("actual", "expected", "inputs")
        if (tree := getattr(tensors, role)) is not None
    }
    both, inputs = ("actual", "expected"), ("inputs",)
    others = [name for name in sides["actual"] | sides["expected"] if name not in failed]
    wanted: list[tuple[str, str, tuple[str, ...]]] = [
        *(("output", name, both) for name in failed),
        *(("input", name, inputs) for name in sides.get("inputs", ())),
        *(("output", name, both) for name in others),
    ]
    kept: dict[str, dict[str, Any]] = {}
    left_out, room, total = [], limit, 0
    for noun, name, roles in wanted:
        arrays = {role: sides[role][name] for role in roles if name in sides[role]}
        size = sum(array.nbytes for array in arrays.values())
        total += size
        if size > room:
            left_out.append(f'{noun} "{name}"' if name else f"the {noun}")
            continue
        room -= size
        for role, array in arrays.items():
            kept.setdefault(role, {})[name or BARE_NAME] = array
    if left_out:
        names = ", ".join(left_out[:8]) + (f" and {len(left_out) - 8:,} more" if len(left_out) > 8 else "")
        notes.append(
            f"Not saved, because the limit is {limit / MIB:g} MiB a failure: {names}. "
            f"--hw-report-limit {-(-total // MIB)} saves everything."
        )
    return {role: base64.b64encode(encode(arrays, kind="evidence")).decode() for role, arrays in kept.items()}
