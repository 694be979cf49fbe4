"""Blame on a device that really dies. It stands in for a faulty plugin, and runs in the child."""

import os
import resource
import signal
import time
from functools import partial

from pytest_hwparity.blame.search import blame
from pytest_hwparity.families.openvino.layers import open_sides
from pytest_hwparity.families.openvino.model import Target
from pytest_hwparity.families.openvino.runtime import ov


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def hang():
    time.sleep(600)


def refuse():
    raise RuntimeError("Exception from src/plugin.cpp:1:\nunsupported output")


def lose_the_device():
    raise RuntimeError("Exception from src/plugin.cpp:1:\n[GPU] clFinish, error code: -5")


def die_in_a_step(steps):
    steps.run("running", lambda: os._exit(3))


def blame_failing_at(layer, fail, options, steps):
    """`fail` is called whenever `layer` is an output."""

    class Failing(Target):
        def compile(self, model):
            if any(result.input_value(0).get_node().friendly_name == layer for result in model.get_results()):
                fail()
            return super().compile(model)

    return blame(options, partial(open_sides, Failing(ov.Core(), "CPU", {})), steps)[0]
