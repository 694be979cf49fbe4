"""Whether the untapped model gives the reference's outputs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families.openvino.graph import name_of
from pytest_hwparity.families.openvino.layers.case import Case
from pytest_hwparity.families.openvino.layers.errors import Limits, relative_error
from pytest_hwparity.families.openvino.layers.survey import MOST_EXPLAINED, explain
from pytest_hwparity.families.openvino.running import label_of
from pytest_hwparity.numerics.pair import json_number


class Verdict:
    """`outputs` has a result for each output of either side, and `errors` those of the wrong ones."""

    def __init__(self, case: Case) -> None:
        job, model = case.job, case.graph.model
        self.feeds = case.feeds
        self.actual, about = case.steps.run(
            "running the model", lambda: case.target.run_and_describe(model, case.feeds)
        )
        self.about = {"model": label_of(job.model), **about}
        case.steps.done = 0.15
        self.expected = case.steps.run("running the reference", lambda: case.reference.outputs(case.feeds))
        self.names = [name_of(port) for port in model.outputs]
        if not self.expected:
            raise ValueError(f"nothing to compare: the reference has none of the outputs {self.names}")
        sides = self.about, case.reference.about
        precisions = tuple(side.get("precision", "") for side in sides)
        self.limits = Limits(precisions, job.tolerance, job.rtol, job.atol)
        self.errors: dict[int, float] = {}
        self.weaknesses: list[str] = []
        self.outputs = [self._judge(case, index) for index in range(len(self.names))]
        self.outputs += [
            {"name": name, "passed": False, "error": None, "message": "the model lacks it"}
            for name in case.reference.spare_outputs
        ]
        self.passed = all(output["passed"] for output in self.outputs)
        if self.passed:
            self._refuse_hollow_pass(sides)

    def _judge(self, case: Case, index: int) -> dict[str, Any]:
        name, got, want = self.names[index], self.actual[index], self.expected.get(index)
        if want is None:
            self.errors[index] = math.inf
            return {"name": name, "passed": False, "error": None, "message": "the reference lacks it"}
        error, limit = relative_error(got, want), self.limits.in_words(got, want)
        size = "by a NaN or an infinity" if error == math.inf else f"by {error:.2g} of its peak"
        result = {
            "name": name,
            "passed": self.limits.accepts(got, want),
            "error": json_number(error),
            "message": case.misfit(got, want) or (f"off {size}" if error else "equal") + f" (limit: {limit})",
        }
        if not result["passed"]:
            self.errors[index] = error
            return result | (explain(got, want, case.job.draw) if len(self.errors) <= MOST_EXPLAINED else {})
        if not np.any(np.isfinite(want) & (want != 0)):
            self.weaknesses.append(
                f'output "{name}" has no finite value but zero, so its match proves little'
            )
        return result

    def _refuse_hollow_pass(self, sides: tuple[dict[str, Any], ...]) -> None:
        if not any(np.isfinite(want).any() for want in self.expected.values()):
            raise ValueError(
                "nothing to compare: the outputs are empty, NaN or infinite; give other --inputs"
            )
        for side in sides:
            precision, layers = side.get("precision"), side.get("layer_precisions")
            if precision in ("bf16", "f16") and layers and precision not in layers:
                raise DeviceUnavailable(
                    f"{side['device']} took the {precision} precision hint, but ran no layer in {precision}: "
                    f"they ran in {', '.join(layers)}"
                )
