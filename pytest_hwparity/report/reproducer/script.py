"""The functions that a repro.py is made of. Each script gets a copy of those that it uses.

So this file imports nothing but numpy and the standard library. It suits kernels on numpy arrays, and a
family's own `script` part replaces functions by name. This package calls only the first three.
"""

from __future__ import annotations

import faulthandler
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial  # noqa: F401 - for a kernel that is one
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import numpy as np


def settings(device: Any) -> list[str]:
    """The statements that make a new process as this one is now, before the kernel is imported."""
    return []


def tuning(launches: Any) -> list[str]:
    """The statements that make an autotuner choose as it did in these launches."""
    return []


def doubt(launches: Any) -> str:
    """Why a script may miss a fault in these launches, if it may."""
    return ""


class Verdict(BaseException):
    """An exit status, and the words for it."""


def stop(status: int, words: str) -> NoReturn:
    raise Verdict(status, words)


def fill_in(what: str) -> Any:
    stop(2, f"CANNOT TELL: replace fill_in(...) in {__file__} with {what}")


def imported(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(import_module(module))
    except (ImportError, AttributeError) as error:
        stop(2, f"CANNOT TELL: importing {name} from {module} raises {error!r}")


def unpickled(key: str) -> Any:
    """An object as the test built it. Its methods are today's, but its __init__ does not run again."""
    try:
        return pickle.loads(stored(key).tobytes())
    except (ImportError, AttributeError) as error:
        stop(2, f"CANNOT TELL: loading {key} raises {error!r}")


def do_without(*modules: str) -> None:
    """The kernel's file imports these for its tests."""
    for name in [name for name in modules if not find_spec(name.partition(".")[0])]:
        sys.modules[name] = mock.MagicMock(unsafe=True, importorskip=lambda name, **_: import_module(name))


def stored(key: str) -> Any:
    """A format that numpy lacks is stored as unsigned integers with the same bits."""
    with np.load(Path(__file__).with_name("tensors.npz")) as file:
        return file[key]


def to_device(bits: Any, dtype: str) -> Any:
    return bits if bits.dtype.name == dtype else bits.view(getattr(import_module("ml_dtypes"), dtype))


def tensor(key: str, dtype: str) -> Any:
    return to_device(stored(key), dtype)


class Host(NamedTuple):
    """A copy of a tensor. Its `values` are float32 if numpy lacks its format."""

    dtype: str
    bits: Any
    values: Any


def to_host(tensor: Any) -> Host:
    array = np.array(tensor, order="C")
    if array.dtype.type.__module__ == "numpy":
        return Host(array.dtype.name, array, array)
    return Host(array.dtype.name, array.view(f"u{array.itemsize}"), array.astype(np.float32))


def expected(key: str, dtype: str) -> Host:
    values = stored(key)
    return Host(dtype, values if values.dtype.name == dtype else stored(f"{key}.bits"), values)


def leaves(tree: Any, name: str = "") -> dict[str, Any]:
    """Each tensor of nested tuples, lists and dicts, by name. A bare tensor's name is empty."""
    if not isinstance(tree, (tuple, list, Mapping)):
        return {} if tree is None else {name: tree}
    found: dict[str, Any] = {}
    for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        found.update(leaves(branch, f"{name}.{key}" if name else str(key)))
    return found


def download(tensors: Mapping[str, Any]) -> dict[str, Host]:
    return {name: to_host(tensor) for name, tensor in tensors.items()}


def write(tensor: Any, values: Any) -> None:
    if isinstance(tensor, np.ndarray) and tensor.flags.writeable:
        tensor[...] = values


def refill(tensors: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    for name, tensor in tensors.items():
        write(tensor, values[name])
    return tensors


def poison(dtype: str, like: Any, shape: Any, serial: int = 0) -> Any:
    """The bits of NaN, or of nearly the largest integer. `serial` tells one buffer's from another's."""
    octets = np.full(like.itemsize, 1 if dtype == "bool" else 0xFF, np.uint8)
    octets[-1] >>= dtype.startswith("int")
    octets[0] -= serial % 7 * (like.itemsize > 1 or "int" in dtype)
    return np.full(shape, octets.view(like.dtype)[0])


def spoil(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
    """Leave poison in these buffers, and in the memory that the allocator will hand out next."""
    for buffer in [*inputs.values(), *outputs.values()]:
        dtype, bits, _ = to_host(buffer)
        # Integers stay in their range, since they may be indices.
        is_index = "int" in dtype and bits.size and any(buffer is given for given in inputs.values())
        far = np.where(bits == bits.min(), bits.max(), bits.min()) if is_index else None
        write(buffer, to_device(poison(dtype, bits, bits.shape) if far is None else far, dtype))
    hosts = [*download(outputs).values()] * (3 + 2 * len(inputs))  # `run` copies each input
    [to_device(poison(dtype, bits, bits.shape), dtype) for dtype, bits, _ in hosts]


def view(buffer: Any, shape: Any, strides: Any, offset: int) -> Any:
    size = buffer.itemsize
    return np.ndarray(shape, buffer.dtype, buffer, offset * size, [stride * size for stride in strides])


GUARDED: list[Any] = []


def in_poison(
    name: str, dtype: str, bits: Any, strides: Any, offset: int, after: int, written: bool = True
) -> Any:
    """A view into a larger buffer. Strides and offsets count elements."""
    end = sum((side - 1) * stride for side, stride in zip(bits.shape, strides, strict=True)) + 1
    before = poison(dtype, bits, offset + max(end, bits.size) + after, serial=len(GUARDED) + 1)
    outside = np.ones(before.shape, bool)
    size = before.itemsize
    np.ndarray(bits.shape, bool, outside, offset, strides)[...] = False
    if written:
        np.ndarray(bits.shape, bits.dtype, before, offset * size, [s * size for s in strides])[...] = bits
    buffer = to_device(before.copy(), dtype)
    GUARDED.append((name, buffer, before, outside, offset))
    return view(buffer, bits.shape, strides, offset)


def strided(key: str, dtype: str, strides: Any, offset: int, after: int) -> Any:
    return in_poison(key, dtype, stored(key), strides, offset, after)


def require_guards_intact() -> None:
    while GUARDED:
        name, buffer, before, outside, offset = GUARDED.pop()
        if (stray := np.flatnonzero(differ(to_host(buffer).bits, before) & outside)).size:
            stop(1, f"FAULT: the kernel wrote outside {name}, at offsets {stray - offset}")


@contextmanager
def poisoned_allocations(offset: int, after: int) -> Iterator[None]:
    """Poison lies in and around each tensor that the kernel leaves uninitialised."""

    def replacing(function: Any) -> Any:
        def allocate(*args: Any, **kwargs: Any) -> Any:
            made = function(*args, **kwargs)
            if not made.size or made.dtype.kind in "OSUMm" or made.dtype.names:
                return made
            strides = [stride // made.itemsize for stride in made.strides]
            return in_poison("a new tensor", *to_host(made)[:2], strides, offset, after, written=False)

        return allocate

    with mock.patch.multiple(np, empty=replacing(np.empty), empty_like=replacing(np.empty_like)):
        yield


def differ(one: Any, other: Any) -> Any:
    return one.view(f"V{one.itemsize}") != other.view(f"V{other.itemsize}")


def run(call: Any, kernel: Any, inputs: dict[str, Any], read_only: list[str]) -> dict[str, Any]:
    before = {name: to_host(inputs[name]) for name in read_only}
    outputs: dict[str, Any] = call(kernel, inputs)
    for name in read_only:
        if (count := differ(to_host(inputs[name]).bits, before[name].bits).sum()) > 0:
            stop(1, f"FAULT: the kernel changed {count} elements of its input {name!r}")
    return outputs


def show(name: str, got: Host, want: Host, wrong: Any, limit: str) -> None:
    """`wrong` marks the elements that break the limit, or is one verdict on them all."""
    with np.printoptions(threshold=24, edgeitems=3, linewidth=110):
        print(f"{name or 'the result'}: {got.dtype} {got.values.shape}; limit: {limit}")
        print("  got     ", np.array2string(got.values, prefix=" " * 11))
        print("  expected", np.array2string(want.values, prefix=" " * 11))
    if np.any(wrong) and np.shape(wrong) == got.values.shape:
        at = tuple(map(int, np.argwhere(wrong)[0]))
        first = f"first at {at}: got {got.values[at]!s}, expected {want.values[at]!s}"
        stop(1, f"FAULT: {np.sum(wrong)} of {got.values.size} elements are wrong; {first}")
    if np.any(wrong):
        stop(1, f"FAULT: {name or 'the result'} is beyond its limit")


def require_shapes(got: dict[str, Host], want: dict[str, Host]) -> None:
    for name in want.keys() - got.keys():  # a gradient of zeros may be left out
        if name.startswith("gradient of ") and not want[name].values.any():
            got[name] = want[name]
    for name in got.keys() - want.keys():  # and the reference may have none
        if name.startswith("gradient of "):
            del got[name]
    ours, theirs = ({name: host.values.shape for name, host in side.items()} for side in (got, want))
    if ours != theirs:
        stop(1, f"FAULT: the outputs have the names and shapes {ours}; expected {theirs}")


def hold(
    got: dict[str, Host], want: dict[str, Host], name: str, rule: Any, *args: Any, **limits: Any
) -> None:
    with np.errstate(all="ignore"):
        show(name, got[name], want[name], *rule(got[name], want[name], *args, **limits))


def wide(values: Any) -> Any:
    return values.astype(np.result_type(values, np.float64))


def distance(got: Any, want: Any) -> Any:
    """NaN matches NaN, and an infinity only itself. The distance is NaN where they are unmatched."""
    if got.dtype.kind in "biu" and want.dtype.kind in "biu":
        return np.asarray(abs(got.astype(object) - want.astype(object)), np.float64)
    a, b = wide(got), wide(want)
    same = [(x == y) | ((x != x) & (y != y)) for x, y in ((a.real, b.real), (a.imag, b.imag))]
    return np.where(same[0] & same[1], 0, np.where(np.isfinite(a) & np.isfinite(b), abs(a - b), np.nan))


def same_bits(got: Host, want: Host, any_nan: bool = False) -> tuple[Any, str]:
    if got.dtype != want.dtype:
        return True, f"the format {want.dtype}"
    wrong = differ(got.bits, want.bits)
    if any_nan:
        wrong = wrong & ~(np.isnan(got.values) & (distance(got.values, want.values) == 0))
    return wrong, "the same bits"


def close(
    got: Host, want: Host, rtol: float, atol: float, of_peak: float = 0, peak: float = 0
) -> tuple[Any, str]:
    size = np.nan_to_num(abs(wide(want.values)))
    allowed = atol + rtol * size + of_peak * np.maximum(size, peak)
    return ~(
        distance(got.values, want.values) <= allowed
    ), f"{atol + of_peak * peak:g} + {rtol:g} * |expected|"


def within_ulp(got: Host, want: Host, most: float, precision: int, min_exponent: int) -> tuple[Any, str]:
    def position(values: Any) -> Any:
        exponent = np.frexp(np.maximum(abs(values), 2.0**min_exponent))[1]
        return np.array(
            [np.sign(values) * (exponent - min_exponent - 1), np.ldexp(values, precision - exponent)]
        )

    error, a, b = distance(got.values, want.values), wide(got.values), wide(want.values)
    if precision:
        apart = [position(x) - position(y) for x, y in ((a.real, b.real), (a.imag, b.imag))]
        steps = np.maximum(*(abs(binades * 2.0 ** (precision - 1) + rest) for binades, rest in apart))
        error = np.where(error > 0, steps, error)
    return ~(error <= most), f"{most:g} ULP"


def psnr(got: Host, want: Host, min_db: float, max_abs: float, peak: float) -> tuple[Any, str]:
    error = abs(wide(got.values) - wide(want.values))
    db = -10 * np.log10(np.mean((error / peak) ** 2)) if error.any() else np.inf
    return not (db >= min_db and np.all(error <= max_abs)), f"PSNR {min_db:g} dB, and it is {db:.4g}"


def pcc(got: Host, want: Host, min_pcc: float) -> tuple[Any, str]:
    a, b = wide(got.values).ravel(), wide(want.values).ravel()
    found = np.corrcoef(a, b)[0, 1].real if (a - b).any() else 1.0
    return not found >= min_pcc, f"PCC {min_pcc!r}, and it is {found:.8g}"


def within_rounding(got: Host, want: Host, key: str, formats: list[str]) -> tuple[Any, str]:
    """The limits under `key` were worked out from the reference, element by element."""
    if got.dtype not in formats:
        return True, f"one of the formats {formats}"
    values, exact = got.values.ravel(), stored(f"{key}.exact")
    # The bits of `excused` say where any number passes, and where zero, NaN, inf and -inf do.
    kinds = [np.isnan(values), values == -np.inf, np.isinf(values), values == 0]
    excused = (stored(f"{key}.excused") >> np.select(kinds, [2, 4, 3, 1], 0)) & 1 > 0
    wrong = ~excused & ~(distance(values, exact) <= stored(f"{key}.allowed"))
    sample = stored(f"{key}.sample")
    if wrong.any() or not (kept := ~excused[sample]).any():
        return wrong.reshape(got.values.shape), "the rounding of the reference's own steps"
    sigma, slack, rounded = (stored(f"{key}.{part}")[kept] for part in ("sigma", "slack", "rounded"))
    values, exact = wide(values[sample][kept]), wide(exact[sample][kept])

    def figures(errors: Any) -> Any:
        sigmas = np.nan_to_num(errors / abs(errors) * np.clip((abs(errors) - slack) / sigma, 0, 7))
        gain = np.conj(np.nan_to_num(exact / abs(exact))) * sigmas
        return np.array([np.sqrt(np.mean(abs(sigmas) ** 2)), abs(gain.mean().real), abs(sigmas.mean().real)])

    found, most = figures(values - exact), stored(f"{key}.most")
    found[1:] = np.minimum(found, figures(values - rounded))[1:]  # even perfect rounding may lean one way
    words = (
        f"an rms, gain and offset of {most.round(2)} times the rounding error, and they are {found.round(2)}"
    )
    return (found > most).any(), words


def require_accepted(accept: Any, got: dict[str, Host], want: dict[str, Host], nested: Any) -> None:
    for name in want:
        show(name, got[name], want[name], False, "what `accept` allows")
    try:
        answer = accept(*(nested({name: host.values for name, host in side.items()}) for side in (got, want)))
    except AssertionError as error:
        stop(1, f"FAULT: {error}")
    if isinstance(answer, (bool, np.bool_)) and not answer:
        stop(1, "FAULT: `accept` returned False")


def require_same(got: dict[str, Host], first: dict[str, Host]) -> None:
    require_shapes(got, first)
    for name in first:
        if np.any(wrong := same_bits(got[name], first[name])[0]):
            show(name, got[name], first[name], wrong, "the same bits as in the first call")


def warm_up(*calls: Callable[[], object]) -> bool:
    """Whether the kernel took any of these calls."""
    taken = False
    for call in calls:
        with suppress(Exception):
            call()
            taken = True
    return taken


@contextmanager
def may_decline(takes_others: bool) -> Iterator[None]:
    """`verify` lets a kernel refuse any call but the example, as long as it gives no wrong result."""
    try:
        yield
    except Exception as error:
        if takes_others:
            stop(0, f"OK: the kernel now declines this call, with {error!r}")
        stop(2, f"CANNOT TELL whether the kernel declines this call or all calls: it raises {error!r}")


def status_of(main: Callable[[], None]) -> int:
    try:
        main()
    except Verdict as verdict:
        print(verdict.args[1])
        return int(verdict.args[0])
    return 1


def status_apart(main: Callable[[], None]) -> int:
    """In another process, which may hang or crash. A kernel that exits with 0 has crashed too."""
    if "--here" in sys.argv:
        faulthandler.enable()
        return 100 + status_of(main)
    status = subprocess.run([sys.executable, __file__, "--here"]).returncode
    if status in (100, 101, 102):
        return status - 100
    print(f"FAULT: the call hung, crashed or raised; its process ended with status {status}")
    return 1
