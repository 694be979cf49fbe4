"""Name the layer to blame when an OpenVINO model's outputs are wrong.

The verdict comes from the untapped model. On a mismatch, each layer is fed the reference's values and ranked
by its own error. Exits 0 for a match, 1 for a mismatch or a crash of the model, and 2 for unusable input.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_hwparity.cli.arguments import limit
from pytest_hwparity.cli.output import make_way_for_page, show
from pytest_hwparity.families.openvino.commands import add_run_options, require_openvino, shapes_of

if TYPE_CHECKING:
    from pytest_hwparity.blame.steps import Steps
    from pytest_hwparity.families.openvino.layers import LayerOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an IR or ONNX file")
    add(
        "--reference",
        required=True,
        metavar="REF",
        help="a device with its settings, another model file, onnxruntime[:FILE], or a folder of IEB dumps",
    )
    add("--reference-device", metavar="DEVICE", help="where a reference model runs (default: CPU, in f32)")
    add("--ov-version", metavar="VERSION", help="the release that wrote the dumps, if they leave it open")
    add("--seed", type=int, default=0, help="for the inputs that are drawn (default: 0)")
    add("--save", type=Path, metavar="FOLDER", help="save the guilty layer as a model, with its inputs")
    add("--html", type=Path, metavar="FILE", help="also write a page with a plot and heatmaps")
    add_run_options(parser)
    limits = parser.add_argument_group("limits: an output may be off by T * its peak + A + R * abs(expected)")
    for flag, metavar, about in (
        ("--tolerance", "T", "default: 1e-4 in f32, 1e-2 in f16 and 5e-2 in bf16, or 0 if A or R is given"),
        ("--atol", "A", "default: 0"),
        ("--rtol", "R", "default: 0"),
    ):
        limits.add_argument(flag, type=limit, metavar=metavar, help=about)


def run(arguments: argparse.Namespace) -> int:
    require_openvino()
    from pytest_hwparity.blame.report import layer_lines, write_layers_page
    from pytest_hwparity.families.openvino.commands._isolation import on_devices
    from pytest_hwparity.families.openvino.layers import LayerOptions

    if arguments.html:
        make_way_for_page(arguments.html)
    shared = {
        name: value for name, value in vars(arguments).items() if name in LayerOptions.__dataclass_fields__
    }
    options = LayerOptions(**shared, shapes=shapes_of(arguments.shape))
    devices = [arguments.device, *filter(None, [options.reference_runs_on])]
    report = on_devices(partial(_blame, options, arguments.device), devices, arguments.timeout)
    if arguments.html:
        write_layers_page(arguments.html, report)
    show(report, layer_lines(report), arguments.json)
    return 0 if report["passed"] else 1


def _blame(options: LayerOptions, device: str, steps: Steps) -> dict[str, Any]:
    from pytest_hwparity.blame.judging import has_signal, is_float
    from pytest_hwparity.families.openvino.device import target_named
    from pytest_hwparity.families.openvino.layers import blame_layers
    from pytest_hwparity.families.openvino.runtime import ov

    report, check = blame_layers(options, target_named(ov.Core(), device), target_named, steps)
    # A test gets a warning, but a script reads only the exit code. An index or a count may rightly be 0.
    answers = (want for want in check.expected.values() if want.size) if check and check.passed else None
    if answers and all(is_float(want) and not has_signal(want) for want in answers):
        raise ValueError("nothing to compare: the outputs have no finite value but zero; give other --inputs")
    return report
