"""What a repro.py does in torch. These replace the functions of report/reproducer/script.py."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

from pytest_hwparity.report.reproducer.script import Host, download, in_poison, poison, stored


def settings(device: Any) -> list[str]:
    from pytest_hwparity.families.torch.device import float32_modes
    from pytest_hwparity.families.torch.triton import INTERPRET

    kind, modes = device.handle.type, float32_modes(device.handle.type)
    lines = [f"os.environ.setdefault({INTERPRET!r}, '1')"] * bool(os.environ.get(INTERPRET))
    lines.append(f"use_device({str(device.handle)!r})")
    if (matmul := modes.get("float32 matmul", "ieee")) != "ieee":
        lines.append(f"torch.set_float32_matmul_precision({'high' if matmul == 'tf32' else 'medium'!r})")
    if kind == "cuda":
        lines.append(f"torch.backends.cudnn.allow_tf32 = {modes['float32 convolution'] == 'tf32'}")
    if torch.get_default_dtype() != torch.float32:
        lines.append(f"torch.set_default_dtype({torch.get_default_dtype()})")
    if torch.is_autocast_enabled(kind):
        lines.append(f"torch.autocast({kind!r}, {torch.get_autocast_dtype(kind)}).__enter__()")
    if torch.are_deterministic_algorithms_enabled():
        lines.append("torch.use_deterministic_algorithms(True, warn_only=True)")
    return lines + ["torch.set_grad_enabled(False)"] * (not torch.is_grad_enabled())


def tuning(launches: Any) -> list[str]:
    from pytest_hwparity.families.torch.triton import INTERPRET

    used = [launches.config] if launches.config else [words for words, ran in launches.configs.items() if ran]
    # The interpreter cannot time a configuration, so one must be chosen for it in any case.
    return (
        [f"use_configs({used!r})"] if used or (os.environ.get(INTERPRET) and "triton" in sys.modules) else []
    )


def doubt(launches: Any) -> str:
    if launches.simulator and launches.hints:
        return "the plugin's additions to Triton's interpreter may have exposed this one, and it lacks them"
    if launches.config and " runs with " not in launches.config:
        return "it does not repeat the launches that the autotuner makes while it tunes"
    return ""


def use_configs(used: list[str]) -> None:
    """Each Triton kernel runs with the configuration that is named in `used`, or else with its first."""
    from triton.runtime.autotuner import Autotuner

    def is_used(tuner: Any, config: Any) -> bool:
        own = {f"{name}={value}" for name, value in config.all_kwargs().items()}
        parts = (words.partition(" runs with ") for words in used)
        return any(name == tuner.base_fn.__name__ and own >= set(rest.split(", ")) for name, _, rest in parts)

    def run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        chosen = max(tuner.prune_configs(kwargs), key=lambda config: is_used(tuner, config))
        with mock.patch.object(tuner, "configs", [chosen]):
            return tune(tuner, *args, **kwargs)

    tune, Autotuner.run = Autotuner.run, run


DEVICE: list[Any] = []


def use_device(name: str) -> None:
    DEVICE.append(device := torch.device(name))
    if device.type not in ("cpu", "mps"):
        getattr(torch, device.type).set_device(device)


def to_device(bits: Any, dtype: str) -> Any:
    made = torch.zeros(bits.shape, dtype=getattr(torch, dtype), device="cpu")
    if bits.size:
        made.view(-1).view(torch.uint8).numpy()[:] = np.ascontiguousarray(bits).reshape(-1).view(np.uint8)
    return made.to(DEVICE[0])


def to_host(tensor: Any) -> Host:
    if DEVICE[0].type != "cpu":  # a copy waits for its own stream only
        getattr(torch, DEVICE[0].type).synchronize()
    copy = torch.as_tensor(tensor).detach().to_dense().resolve_conj().resolve_neg().to("cpu", copy=True)
    dtype = str(copy.dtype).removeprefix("torch.")
    if not dtype.startswith(("bfloat", "float8")):
        return Host(dtype, *[np.array(copy.numpy(), order="C")] * 2)
    bits = copy.view(torch.int16 if dtype == "bfloat16" else torch.int8).numpy()
    return Host(dtype, np.array(bits, order="C").view(f"u{bits.itemsize}"), copy.float().numpy())


def write(tensor: Any, values: Any) -> None:
    if isinstance(tensor, torch.Tensor) and not tensor._is_zerotensor():
        once = tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())
        with torch.inference_mode(tensor.is_inference()):
            tensor.detach()[once].copy_(values[once])


def view(buffer: Any, shape: Any, strides: Any, offset: int) -> Any:
    return buffer.as_strided(shape, strides, offset)


def far_apart(key: str, dtype: str, strides: Any) -> Any:
    """Its last row is over 2**31 elements from its first. An offset that wraps lands in the room in front."""
    values = to_device(stored(key), dtype)
    length = 2**31 + strides[0] * (len(values) - 1) + values.numel()
    if values.device.type == "cpu":  # 0x4000 is MAP_NORESERVE, so only the pages that are touched cost memory
        pages = mmap.mmap(-1, length * values.itemsize, mmap.MAP_SHARED | 0x4000)
        buffer = torch.frombuffer(pages, dtype=values.dtype)
    else:
        buffer = values.new_empty(length)
    return buffer.as_strided(values.shape, strides, 2**31).copy_(values)


@contextmanager
def poisoned_allocations(offset: int, after: int) -> Iterator[None]:
    """Poison lies in and around each tensor that the kernel leaves uninitialised."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Allocating(TorchDispatchMode):  # type: ignore[misc]
        ignore_compile_internals = classmethod(lambda cls: True)

        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            made = op(*args, **(kwargs or {}))
            if (
                not op.__name__.startswith(("empty", "new_empty"))
                or not made.numel()
                or made.device != DEVICE[0]
            ):
                return made
            inside = in_poison(
                "a new tensor", *to_host(made)[:2], made.stride(), offset, after, written=False
            )
            return made.set_(inside.untyped_storage()[offset * made.itemsize :], 0, made.shape, made.stride())

    with Allocating():
        yield


def with_state(module: Any, state: dict[str, Any]) -> Any:
    return lambda *args, **kwargs: torch.func.functional_call(module, state, args, kwargs)


def differentiate(
    forward: Any, inputs: dict[str, Any], gradients: dict[str, str], upstream: dict[str, str] | None
) -> dict[str, Any]:
    """`gradients` names the gradient of each input, and `upstream` the input that is each output's."""
    wanted = {name: inputs[name].detach().requires_grad_() for name in gradients}
    outputs: dict[str, Any] = forward(inputs | wanted)
    pairs = [(outputs.get(name), inputs[given]) for name, given in (upstream or {}).items()]
    if not (pairs := [pair for pair in pairs if getattr(pair[0], "requires_grad", False)]):
        return outputs
    kept = {name: output.detach().clone() for name, output in outputs.items()}  # backward may reuse them
    tracked, given = zip(*pairs, strict=True)
    found = torch.autograd.grad(tracked, list(wanted.values()), given, allow_unused=True)
    return kept | {name: x for name, x in zip(gradients.values(), found, strict=True) if x is not None}


def trace(record: Any, buffers: Any) -> Any:
    """A CUDA or HIP graph or, on the CPU, the operators that make_fx records."""
    if DEVICE[0].type == "cpu":
        from torch.fx.experimental.proxy_tensor import make_fx

        return torch.no_grad()(make_fx(record)(buffers))
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        record(buffers)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        results = record(buffers)
    given = {tensor.data_ptr() for inputs in buffers for tensor in inputs.values()}

    def replay(buffers: Any) -> Any:
        for outputs in results:
            for name, (dtype, bits, _) in download(outputs).items():
                if outputs[name].data_ptr() not in given:
                    write(outputs[name], to_device(poison(dtype, bits, bits.shape), dtype))
        graph.replay()
        return results

    return replay
