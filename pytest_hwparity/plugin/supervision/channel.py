"""Messages between a supervisor and its child: tuples of plain data, over a socket."""

from __future__ import annotations

import marshal
import socket
import struct
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

_LENGTH = struct.Struct("=Q")
_PLAIN = (str, bytes, int, float, bool, type(None))


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.messages: deque[tuple[Any, ...]] = deque()
        self.descriptors: list[int] = []
        self._unread = bytearray()
        self._sending = threading.Lock()

    def send(self, *message: Any, descriptors: Sequence[int] = ()) -> None:
        body = marshal.dumps(_plain(message))
        with self._sending:
            if descriptors:
                socket.send_fds(self.socket, [_LENGTH.pack(len(body))], descriptors)
            self.socket.sendall(body if descriptors else _LENGTH.pack(len(body)) + body)

    def read(self) -> bool:
        """Read once, so that a peer frozen in mid-message cannot block us. False at the end of the stream."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, 2)
        except ConnectionError:
            return False
        self.descriptors += descriptors
        self._unread += data
        while len(self._unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                break
            self.messages.append(marshal.loads(self._unread[_LENGTH.size : end]))
            del self._unread[:end]
        return bool(data)


def _plain(value: Any) -> Any:
    """Tests and plugins can attach any object to a report. Those travel as text."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return float(value) if isinstance(value, float) else str(value)
