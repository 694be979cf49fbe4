"""The operator suite as a pytest test. It is imported only by a suite that asks for it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_hwparity.checks.operators.cases import Case, select
from pytest_hwparity.checks.operators.known import Known, setting_of
from pytest_hwparity.plugin.formats import CASES
from pytest_hwparity.plugin.hardware import Hardware
from pytest_hwparity.plugin.options import settings
from pytest_hwparity.report.operators import row_lines


def operator_suite(
    known: str | os.PathLike[str] | None = None,
    *,
    ops: str | Iterable[str] = (),
    dtypes: str | Iterable[str] = (),
    portable: bool = False,
) -> Callable[..., None]:
    """A test with a case for each operator and format: `test_operator = operator_suite()`.

    Args:
        known: a known-deviations file. A relative path starts at pytest's root directory.
        ops: names or glob patterns; by default all.
        dtypes: formats; by default, and with --hw-all-formats, all.
        portable: away from the host and versions that `known` was recorded on, a deviation that it
            lacks is an expected failure too, and no entry is stale.
    """
    ops = ops if isinstance(ops, str) else list(ops)  # it is read twice
    cases = select(ops, dtypes)
    files: dict[Path, Known] = {}

    def known_in(config: pytest.Config) -> Known:
        if known is None:
            return Known()
        if (path := config.rootpath / known) not in files:
            files[path] = Known(path)
        return files[path]

    def test_operator(hw: Hardware, case: Case, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        smallest, entries = settings(request.config).smallest, known_in(request.config)
        depth = "smallest" if smallest else "default"
        row = (replace(case, depth="smallest") if smallest else case)(hw.device)
        elsewhere = portable and entries.recorded_on not in ("", setting_of(hw.info))
        entries.apply(row, hw.info, complete=not (smallest or elsewhere))
        request.node.user_properties += [("hw_verdict", row["verdict"]), ("hw_sweep", depth)]

        if row["stale"] or "fault" in row or (row["deviations"] and not (row["expected"] or elsewhere)):
            pytest.fail("\n".join(row_lines(row)), pytrace=False)
        if row["verdict"] == "unsupported":
            # Not DeviceUnavailable: --hw-require asks for the device, not for every operator.
            request.node.user_properties.append(("hw_unsupported", row["reason"]))
            pytest.skip(f"{hw.info.id}: unsupported operator or format")
        if row["expected"]:
            pytest.xfail("; ".join(dict.fromkeys(found["known"]["reason"] for found in row["deviations"])))
        if row["deviations"]:
            pytest.xfail(
                " ".join(
                    ["not in the baseline, which was recorded elsewhere:", *map(str.strip, row_lines(row))]
                )
            )

    setattr(test_operator, CASES, lambda all_formats: select(ops) if all_formats else cases)
    return test_operator
