"""Compiles one program with hiprtc or nvrtc, as a script: hiprtc crashes on some bad input.

It reads request.json in its working folder, and writes the outputs and symbols.json there.
"""

from __future__ import annotations

import ctypes
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

_STRINGS = POINTER(c_char_p)

#: Each name follows "hiprtc" or "nvrtc".
CALLS: dict[str, tuple[Any, ...]] = {
    "CreateProgram": (POINTER(c_void_p), c_char_p, c_char_p, c_int, _STRINGS, _STRINGS),
    "AddNameExpression": (c_void_p, c_char_p),
    "CompileProgram": (c_void_p, c_int, _STRINGS),
    "GetLoweredName": (c_void_p, c_char_p, _STRINGS),
}
#: Each is read with GetXSize and GetX.
OUTPUTS = {"hiprtc": ("ProgramLog", "Code"), "nvrtc": ("ProgramLog", "CUBIN", "PTX")}


def calls_of(prefix: str) -> dict[str, tuple[Any, ...]]:
    calls = dict(CALLS)
    for output in OUTPUTS[prefix]:
        calls |= {f"Get{output}Size": (c_void_p, POINTER(c_size_t)), f"Get{output}": (c_void_p, c_char_p)}
    return calls


class _Compiler:
    def __init__(self, path: str, prefix: str) -> None:
        self._library, self._prefix = ctypes.CDLL(path), prefix

    def status(self, name: str, *arguments: Any) -> int:
        function = self._library[self._prefix + name]
        function.argtypes = calls_of(self._prefix)[name]
        return int(function(*arguments))

    def call(self, name: str, *arguments: Any) -> None:
        self.check(name, self.status(name, *arguments))

    def check(self, name: str, status: int) -> None:
        if status:
            describe = self._library[self._prefix + "GetErrorString"]
            describe.restype = c_char_p
            sys.exit(f"{self._prefix}{name} returned {describe(status).decode()} ({status})")

    def output(self, name: str, program: c_void_p) -> bytes:
        size = c_size_t()
        self.call(f"Get{name}Size", program, byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        if size.value:
            self.call(f"Get{name}", program, buffer)
        return buffer.raw[: size.value]


def main() -> None:
    request = json.loads(Path("request.json").read_bytes())
    for library in request["preload"]:
        ctypes.CDLL(library)
    compiler, program = _Compiler(request["library"], request["prefix"]), c_void_p()
    text, name = request["text"].encode(), request["name"].encode()
    compiler.call("CreateProgram", byref(program), text, name, 0, None, None)
    kernels = [kernel.encode() for kernel in request["kernels"]]
    for kernel in kernels:
        compiler.call("AddNameExpression", program, kernel)
    flags = [flag.encode() for flag in request["flags"]]
    status = compiler.status("CompileProgram", program, len(flags), (c_char_p * len(flags))(*flags))
    log, *outputs = OUTPUTS[request["prefix"]]
    sys.stderr.buffer.write(compiler.output(log, program).rstrip(b"\0"))
    sys.stderr.buffer.flush()
    compiler.check("CompileProgram", status)
    for output in outputs:
        Path(output).write_bytes(compiler.output(output, program))
    symbols = []
    for kernel in kernels:
        symbol = c_char_p()
        compiler.call("GetLoweredName", program, kernel, byref(symbol))
        symbols.append((symbol.value or b"").decode())
    Path("symbols.json").write_text(json.dumps(symbols))


if __name__ == "__main__":
    main()
