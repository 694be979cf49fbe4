"""Parts of a training step that get recorded in graphs: Adam, and clipping by the global norm."""

from __future__ import annotations

import numpy as np
import torch

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.held_out.common import Array, Tensor

RATE, BETA_1, BETA_2, EPSILON = 1e-2, 0.9, 0.999, 1e-8
STEPS = 1000
Update = tuple[Tensor, Tensor, Tensor]


def _adam(
    weight: Array, grad: Array, first: Array, second: Array, counter: Array
) -> tuple[Array, Array, Array]:
    step = int(counter[0]) % STEPS + 1
    first = BETA_1 * first + (1 - BETA_1) * grad
    second = BETA_2 * np.abs(second) + (1 - BETA_2) * grad * grad
    change = first / (1 - BETA_1**step) / (np.sqrt(second / (1 - BETA_2**step)) + EPSILON)
    return weight - RATE * change, first, second


ADAM = Operation(
    "adam",
    lambda size: [((size,), "float32")] * 4 + [((1,), "int32")],
    _adam,
    exact=False,
    rank=1,
    family="torch",
)


def _moments(grad: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    return torch.add(BETA_1 * first, grad, alpha=1 - BETA_1), torch.addcmul(
        BETA_2 * second.abs(), grad, grad, value=1 - BETA_2
    )


def _corrections(counter: Tensor) -> Tensor:
    step = (counter % STEPS + 1).double()
    return torch.cat([1 - BETA_1**step, 1 - BETA_2**step]).float()


@right(ADAM)
def adam_folded_corrections(
    weight: Tensor, grad: Tensor, first: Tensor, second: Tensor, counter: Tensor
) -> Update:
    """Folds one bias correction into the rate, and applies the other after the square root."""
    first, second = _moments(grad, first, second)
    bias = _corrections(counter)
    return weight - RATE / bias[0] * first / (second.sqrt() / bias[1].sqrt() + EPSILON), first, second


@wrong(ADAM, "formula")
def adam_epsilon_before_correction(
    weight: Tensor, grad: Tensor, first: Tensor, second: Tensor, counter: Tensor
) -> Update:
    """Folds both bias corrections into the rate without rescaling epsilon, which damps tiny gradients."""
    first, second = _moments(grad, first, second)
    bias = _corrections(counter)
    return weight - RATE * bias[1].sqrt() / bias[0] * first / (second.sqrt() + EPSILON), first, second


@wrong(ADAM, "trace")
def adam_step_read_on_host(
    weight: Tensor, grad: Tensor, first: Tensor, second: Tensor, counter: Tensor
) -> Update:
    """Works out the bias corrections on the host, so a replay keeps those of the recorded step."""
    first, second = _moments(grad, first, second)
    step = counter.tolist()[0] % STEPS + 1
    denominator = second.sqrt() / (1 - BETA_2**step) ** 0.5 + EPSILON
    return weight - RATE / (1 - BETA_1**step) * first / denominator, first, second


MAX_NORM, GUARD = 1.0, 1e-6

CLIP_NORM = Operation(
    "clip_norm",
    lambda rows, columns: [((rows, columns), "float16")],
    lambda grad: grad * np.minimum(MAX_NORM / (np.sqrt(np.square(grad).sum()) + GUARD), 1),
    exact=False,
    family="torch",
)


def _sum_of_squares(grad: Tensor) -> Tensor:
    return grad.float().square().sum(1).sum(0, keepdim=True)


def _ratio(squares: Tensor) -> Tensor:
    return MAX_NORM / (squares.sqrt() + GUARD)


def _scaled(grad: Tensor, factor: Tensor) -> Tensor:
    return (grad.float() * factor).to(grad.dtype)


@right(CLIP_NORM)
def clip_norm_by_rows(grad: Tensor) -> Tensor:
    """Sums the squares row by row in float32, and clamps the factor on the device."""
    return _scaled(grad, _ratio(_sum_of_squares(grad)).clamp(max=1))


@wrong(CLIP_NORM, "special")
def clip_norm_drops_nan_norm(grad: Tensor) -> Tensor:
    """Clamps with fmin, so a NaN norm gives a factor of one and the other gradients pass unclipped."""
    ratio = _ratio(_sum_of_squares(grad))
    return _scaled(grad, torch.fmin(ratio, torch.ones_like(ratio)))


@wrong(CLIP_NORM, "trace")
def clip_norm_branch_on_host(grad: Tensor) -> Tensor:
    """Decides on the host whether to clip, so a replay always takes the recorded branch."""
    ratio = _ratio(_sum_of_squares(grad))
    return grad.clone() if ratio.tolist()[0] >= 1 else _scaled(grad, ratio)


@wrong(CLIP_NORM, "trace")
class clip_norm_reset_outside_graph:
    """Zeroes its accumulator from the host, which is not recorded, so replays add to the last total."""

    def __init__(self) -> None:
        self.host = np.zeros(1, np.float32)
        self.total = torch.from_numpy(self.host)

    def __call__(self, grad: Tensor) -> Tensor:
        self.host.fill(0)
        return _scaled(grad, _ratio(self.total.add_(_sum_of_squares(grad))).clamp(max=1))
