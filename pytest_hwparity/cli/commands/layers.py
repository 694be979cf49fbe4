"""Name the layer to blame when an OpenVINO model's outputs are wrong.

The verdict comes from the untapped model. On a mismatch, each layer is fed the reference's values and ranked
by its own error. Exits 0 for a match, 1 for a mismatch or a crash of the model, and 2 for unusable input.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from pytest_hwparity.cli import models
from pytest_hwparity.cli.arguments import limit
from pytest_hwparity.cli.output import make_way_for_page, show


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
    models.add_run_options(parser)
    limits = parser.add_argument_group("limits: an output may be off by T * its peak + A + R * abs(expected)")
    for flag, metavar, about in (
        ("--tolerance", "T", "default: 1e-4 in f32, 1e-2 in f16 and 5e-2 in bf16, or 0 if A or R is given"),
        ("--atol", "A", "default: 0"),
        ("--rtol", "R", "default: 0"),
    ):
        limits.add_argument(flag, type=limit, metavar=metavar, help=about)


def run(arguments: argparse.Namespace) -> int:
    models.require_openvino()
    from pytest_hwparity.families.openvino.layers.blame import blame_on
    from pytest_hwparity.families.openvino.layers.job import Job
    from pytest_hwparity.report.layers import layer_lines, summary_of, write_layers_page

    if arguments.html:
        make_way_for_page(arguments.html)
    shared = {name: value for name, value in vars(arguments).items() if name in Job.__dataclass_fields__}
    job = Job(**shared, shapes=models.shapes_of(arguments.shape), draw=bool(arguments.html))
    devices = [arguments.device, *filter(None, [job.reference_runs_on])]
    report = models.in_child(partial(blame_on, job, arguments.device), devices, arguments.timeout)
    report["summary"] = summary_of(report)
    if arguments.html:
        write_layers_page(arguments.html, report)
    show(report, layer_lines(report), arguments.json)
    return 0 if report["passed"] else 1
