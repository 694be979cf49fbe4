import socket
import threading
from collections import OrderedDict, namedtuple

import numpy as np

from pytest_hwparity.plugin.supervision.channel import Channel


def test_any_object_arrives_as_plain_data_however_long_the_message():
    class Local(str):
        pass

    odd = [np.float64(1.5), np.float32(2.5), OrderedDict(a=Local("b")), namedtuple("P", "x")(1), int]
    near, far = socket.socketpair()
    with near, far:
        sender = threading.Thread(target=Channel(far).send, args=[odd, "x" * 1_000_000])
        sender.start()
        channel = Channel(near)
        while not channel.messages:
            assert channel.read()
        sender.join()
    plain, text = channel.messages.pop()
    assert repr(plain) == repr([1.5, "2.5", {"a": "b"}, (1,), "<class 'int'>"])
    assert len(text) == 1_000_000
