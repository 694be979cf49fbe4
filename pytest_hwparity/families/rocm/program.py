"""Compiled code, and what is known of its kernels before any is launched."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

#: AMD's metadata says only "pointer" or "value", and PTX says nothing reliable.
Kind = Literal["pointer", "integer", "float", "struct", "value", "unknown"]

MAX_THREADS = 1024


@dataclass(frozen=True)
class Parameter:
    size: int
    kind: Kind


@dataclass(frozen=True)
class Signature:
    symbol: str
    parameters: tuple[Parameter, ...]
    max_threads: int = MAX_THREADS
    #: Bytes of static shared memory, where the compiler tells.
    shared: int = 0


@dataclass(frozen=True)
class Program:
    """`image` is what the runtime loads. `kernels` are in the order in which they were asked for."""

    image: bytes
    kernels: tuple[Signature, ...]
