"""Name the layer to blame when a model is wrong, on OpenVINO or ONNX Runtime.

The untapped model's outputs are compared with the reference's. Each layer is then fed the reference's values,
and judged on its own error. Exits 0 for a match, 1 for a mismatch or a crash of the model, and 2 for unusable
input.
"""

from __future__ import annotations

import argparse
import re
from functools import partial
from pathlib import Path
from typing import Any

from pytest_hwparity.blame.options import ModelOptions
from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.cli.arguments import limit
from pytest_hwparity.cli.model_runs import add_run_options, on_devices, shapes_of
from pytest_hwparity.cli.output import make_way_for_page, show
from pytest_hwparity.family import installed

#: That of a device which is named without its family.
_DEFAULT_FAMILY = "openvino"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an IR or ONNX file")
    add(
        "--reference",
        required=True,
        metavar="REF",
        help="a device with its settings, another model file, onnxruntime[:FILE], a file of named "
        "activations, or a folder of IEB dumps",
    )
    add("--reference-device", metavar="DEVICE", help="where a reference model runs (default: CPU, in f32)")
    add("--ov-version", metavar="VERSION", help="the release that wrote the dumps, if they leave it open")
    add("--seed", type=int, default=0, help="for the inputs that are drawn (default: 0)")
    add("--save", type=Path, metavar="FOLDER", help="save the guilty layer as a model, with its inputs")
    add("--html", type=Path, metavar="FILE", help="also write a page with a plot and heatmaps")
    add_run_options(parser, "GPU, CPU,INFERENCE_PRECISION_HINT=bf16, onnxruntime or onnxruntime:CUDA")
    limits = parser.add_argument_group("limits: an output may be off by T * its peak + A + R * abs(expected)")
    for flag, metavar, about in (
        ("--tolerance", "T", "default: 1e-4 in f32, 1e-2 in f16 and 5e-2 in bf16, or 0 if A or R is given"),
        ("--atol", "A", "default: 0"),
        ("--rtol", "R", "default: 0"),
    ):
        limits.add_argument(flag, type=limit, metavar=metavar, help=about)


def run(arguments: argparse.Namespace) -> int:
    from pytest_hwparity.blame.report import layer_lines, write_layers_page

    if arguments.html:
        make_way_for_page(arguments.html)
    shared = {
        name: value for name, value in vars(arguments).items() if name in ModelOptions.__dataclass_fields__
    }
    options = ModelOptions(**shared, shapes=shapes_of(arguments.shape))
    family, _, device = re.sub(r"^(\w+),", _with_its_cpu, arguments.device).partition(":")
    if (family := family.strip().lower()) not in installed():
        family, device = _DEFAULT_FAMILY, arguments.device
    elif family == "cpu" and not device:  # OpenVINO's, not the family of that name
        family = _DEFAULT_FAMILY
    device = device or "CPU"
    devices = [device, *filter(None, [options.reference_runs_on])]
    report = on_devices(partial(_blame, options, family, device), family, devices, arguments.timeout)
    if arguments.html:
        write_layers_page(arguments.html, report)
    show(report, layer_lines(report), arguments.json)
    return 0 if report["passed"] else 1


def _with_its_cpu(start: re.Match[str]) -> str:
    """Settings may follow a runtime's name at once, as in `onnxruntime,optimization=none`."""
    return start[0] if start[1].lower() not in set(installed()) - {"cpu"} else f"{start[1]}:CPU,"


def _blame(options: ModelOptions, family: str, device: str, steps: Steps) -> dict[str, Any]:
    from pytest_hwparity.blame.errors import has_signal, is_float
    from pytest_hwparity.blame.search import blame
    from pytest_hwparity.families import Families

    Families().load(family)  # which names a library that is missing
    open_sides = getattr(installed()[family].part("layers"), "open_sides", None)
    if open_sides is None:
        raise ValueError(f"the {family} family does not read model files; use openvino or onnxruntime")
    report, check = blame(options, partial(open_sides, device), steps)
    # A test gets a warning, but a script reads only the exit code. An index or a count may rightly be 0.
    answers = [want for want in check.expected.values() if want.size] if check and report["passed"] else []
    if answers and all(is_float(want) and not has_signal(want) for want in answers):
        raise ValueError("nothing to compare: the outputs have no finite value but zero; give other --inputs")
    return report
