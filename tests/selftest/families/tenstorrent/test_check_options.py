"""What `hw.check` offers to any family: upload options, a look at the second call, and an early opt-out."""

from contextlib import contextmanager

import numpy as np
import pytest

from tests.selftest.checks.test_protocol import double, run
from tests.selftest.toy import ToyDevice


class Scaling(ToyDevice):
    def upload(self, array, scale=1, offset=0):
        return array * scale + offset


def uploaded(upload):
    ones = np.ones(2, np.float32)
    seen = []

    def kernel(x, xs):
        seen.append([float(tensor[0]) for tensor in (x, *xs)])
        return x + 0

    device = Scaling(ToyDevice.discover()[0])
    run(
        kernel,
        inputs=lambda rng: {"x": ones, "xs": [ones, ones]},
        baseline=kernel,
        device=device,
        upload=upload,
    )
    assert seen == [seen[0]] * 3  # both eager calls, and the baseline
    return seen[0]


@pytest.mark.parametrize(
    ("upload", "expected"),
    [
        (None, [1, 1, 1]),
        ({"x": {"scale": 2}}, [2, 1, 1]),
        ({"xs.1": {"scale": 5}, "xs": {"scale": 3}, "*": {"offset": 10}}, [11, 13, 15]),
    ],
)
def test_each_input_gets_its_own_options(upload, expected):
    assert uploaded(upload) == expected


@pytest.mark.parametrize(
    ("upload", "message"),
    [({"y": {}}, "names 'y'; choose from"), ({"scale": 2}, "maps inputs"), ([{}], "maps inputs")],
)
def test_misplaced_options_are_refused(upload, message):
    with pytest.raises((TypeError, ValueError), match=message):
        uploaded(upload)


def test_a_device_can_watch_the_second_call_and_decline_the_trace():
    events = []

    class Watching(ToyDevice):
        no_trace_reason = "not today"

        @contextmanager
        def repeating_call(self):
            events.append("before")
            yield
            events.append("after")

    def noted(event):
        return lambda x: events.append(event) or double(x)

    stages = run(
        noted("call"), baseline=noted("baseline"), device=Watching(ToyDevice.discover()[0]), traced=True
    )
    assert events == ["call", "baseline", "before", "call", "after"]
    assert stages["capture"] == "not today"
