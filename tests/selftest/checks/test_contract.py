import numpy as np
import pytest

from pytest_hwparity import DeviceInfo, check_device
from tests.selftest.toy import ToyDevice

SHARED = {}


def shared_upload(self, array):
    buffer = SHARED.setdefault(array.shape, np.empty_like(array))
    buffer[...] = array
    return buffer


def check(info=None, fault=None, **methods):
    device = type("Broken", (ToyDevice,), methods)(info or ToyDevice.discover()[0], fault)
    check_device(device, double=lambda x: device.launch(lambda x: x * 2, x))
    return device


def test_a_sound_device_is_taken_through_both_replays():
    assert check().trace.replays == 2


@pytest.mark.parametrize(
    ("breach", "clause"),
    [
        ({"upload": lambda self, array: array}, "upload must copy"),
        ({"upload": lambda self, array: array + 0}, "the bits of upload"),
        ({"upload": shared_upload}, "a buffer of its own"),
        ({"upload": lambda self, a: a.ravel("K").copy().reshape(a.shape)}, "any strides"),
        ({"download": lambda self, tensor: tensor}, "download must copy"),
        ({"write": lambda self, tensor, array: None}, "write must overwrite"),
        ({"find": classmethod(lambda cls, name: cls.discover()[0])}, "refuse an unknown name"),
        ({"family": "other"}, "the class's family"),
        ({"info": DeviceInfo("toy", "0", "no versions")}, "description and versions"),
        ({"info": DeviceInfo("toy", "0", "a toy", "real")}, "what the device is"),
        ({"info": DeviceInfo("toy", "0", "another toy", versions={"toy": "1"})}, "the same device"),
        ({"fault": "one-replay-only"}, "replay-2"),
    ],
)
def test_each_breach_is_named(breach, clause):
    with pytest.raises(AssertionError, match=clause):
        check(**breach)
