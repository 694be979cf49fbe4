"""Giving a candidate the reference's weights, however it names and stores them.

Both are built from one seed, so a weight that the candidate reshapes or transposes is known by its values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

__tracebackhide__ = True


class _Place(NamedTuple):
    """Where a model keeps one of the shared weights."""

    weight: str
    transposed: bool = False


class _WithWeights(torch.nn.Module):  # type: ignore[misc]
    """A model of which `verify` sees only the shared weights. Its buffers are its own business."""

    def __init__(
        self,
        model: Any,
        weights: Mapping[str, Any],
        places: Mapping[str, _Place],
        around: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(weights.values())
        own = _tensors_of(model)

        @functools.wraps(model.forward)  # so that a failure names the arguments
        def forward(*args: Any) -> Any:
            given, state = dict(zip(weights, self.weights, strict=True)), {}
            for name, (weight, transposed) in places.items():
                tensor = given[weight].mT if transposed else given[weight]
                state[name] = _like(own[name], tensor.reshape(own[name].shape))
            with around():
                return torch.func.functional_call(model, state, args)

        self.forward = forward


def _like(own: Any, tensor: Any) -> Any:
    """In the format and the layout that the model chose."""
    if (own.dtype, own.stride()) == (tensor.dtype, tensor.stride()):
        return tensor
    return torch.empty_like(own, device=tensor.device).copy_(tensor)


@contextmanager
def _without_onednn() -> Iterator[None]:
    """A candidate that lets torch round float32 to bfloat16 must not lower the reference's precision too."""
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before


def _tensors_of(model: Any) -> dict[str, Any]:
    """Parameters first, then buffers, then tensors that are plain attributes."""
    plain = {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    }
    return {**dict(model.named_parameters()), **dict(model.named_buffers()), **plain}


def _holds(own: Any, weight: Any) -> bool:
    return bool(torch.equal(own.cpu().flatten(), weight.flatten().to(own.dtype)))


def share_weights(candidate: Any, reference: Any) -> tuple[Any, Any, list[str]]:
    """The two as `verify` takes them, and the reference's weights that must stay as they are.

    A weight for which the candidate has no place at all is shared too: if it matters, the candidate fails.
    """
    weights, theirs = dict(reference.named_parameters()), _tensors_of(reference)
    own = {
        name: tensor
        for name, tensor in _tensors_of(candidate).items()
        if tensor.is_floating_point() and (name in weights or name not in theirs)
    }
    parameters = dict(candidate.named_parameters())

    def same_name(name: str, weight: str) -> bool:
        return name == weight

    def same_last_name(name: str, weight: str) -> bool:
        return name.rpartition(".")[2] == weight.rpartition(".")[2]

    def same_values(name: str, weight: str) -> _Place | None:
        if _holds(own[name], weights[weight]):
            return _Place(weight)
        return (
            _Place(weight, True)
            if weights[weight].ndim > 1 and _holds(own[name], weights[weight].mT)
            else None
        )

    def same_shape(name: str, weight: str) -> _Place | None:
        return _Place(weight) if name in parameters and own[name].shape == weights[weight].shape else None

    places: dict[str, _Place] = {}
    unplaced = list(weights)
    for match in (same_values, same_shape):
        for related in (same_name, same_last_name, lambda name, weight: True):
            for name in (name for name in own if name not in places):
                found = (match(name, weight) for weight in unplaced if related(name, weight))
                if place := next(filter(None, found), None):
                    places[name] = place
                    unplaced.remove(place.weight)
    # What is left over on both sides may be the same weights, packed or folded together.
    packed = any(
        own[name].numel() >= weights[weight].numel() for name in own.keys() - places for weight in unplaced
    )
    kept = unplaced if packed else []
    shared = {name: weight for name, weight in weights.items() if name not in kept}
    of_reference = {name: _Place(name) for name in shared}
    return (
        _WithWeights(candidate, shared, places),
        _WithWeights(reference, shared, of_reference, _without_onednn),
        kept,
    )
