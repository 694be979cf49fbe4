"""The encoder of encoder.hip: its launcher, its inputs, and a float64 model of it."""

import math
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from pytest_hwparity import ParityError, assert_psnr, mixed

SOURCE = Path(__file__).with_name("encoder.hip")
KERNELS = ["encode", "merge"]
ONE_WINDOW = (1, 8, 8, 64)

#: Each weight's shape and standard deviation, in the order of the file. They are sized so that every
#: layer moves the result by far more than the gate, while it stays below 2, where fp16 steps by 0.002.
WEIGHTS = {
    "gain": ((64,), 1.0),
    "value": ((64, 64), 0.125),
    "mix": ((2, 64, 64), 0.125),
    "out": ((64, 64), 0.1),
    "out_bias": ((64,), 0.05),
    "up": ((64, 256), 0.125),
    "down": ((256, 64), 0.04),
    "merge": ((256, 64), 0.05),
    "merge_bias": ((64,), 0.05),
}
WEIGHT_COUNT = sum(math.prod(shape) for shape, _ in WEIGHTS.values())

gate = partial(assert_psnr, min_db=60, max_abs=0.001)


def random_weights(rng):
    return np.concatenate([rng.normal(0, s, shape).ravel() for shape, s in WEIGHTS.values()]).astype(
        "float16"
    )


def inputs(rng, shape=ONE_WINDOW):
    return mixed(rng, shape, "float16", scales=(1e-3, 0.03, 0.2)), random_weights(rng)


def named(weights):
    """Views of the flat weights."""
    ends = np.cumsum([math.prod(shape) for shape, _ in WEIGHTS.values()])
    parts = zip(WEIGHTS.items(), np.split(weights, ends[:-1]), strict=True)
    return {name: part.reshape(shape) for (name, (shape, _)), part in parts}


def launcher(hw, source=SOURCE):
    encode, merge = hw.compile(source, KERNELS)

    def run(image, weights):
        batch, height, width, channels = image.shape
        full = hw.empty(image.shape, "float16")
        merged = hw.empty((batch, height // 2, width // 2, channels), "float16")
        stage = hw.struct(
            input=image,
            weights=weights,
            full=full,
            merged=merged,
            height=np.int32(height),
            width=np.int32(width),
        )
        grid = (width // 8, height // 8, batch)
        encode(stage, grid=grid, block=256)
        merge(stage, grid=grid, block=256, shared=64 * 64 * 4)
        return {"full": full, "merged": merged}

    return run


def tiles(image, side):
    """(batch, height, width, channels) as (batch, down, across, token, channels)."""
    batch, height, width, channels = image.shape
    split = image.reshape(batch, height // side, side, width // side, side, channels)
    return split.swapaxes(2, 3).reshape(batch, height // side, width // side, side * side, channels)


def reference(image, weights):
    """Nothing is rounded, not even `full` on its way into `merged`."""
    w = named(weights.astype(np.float64))
    x = tiles(image.astype(np.float64), 8)
    unit = x / np.sqrt(np.square(x).sum(-1, keepdims=True) + 1e-6)
    heads = np.split(unit * w["gain"] @ w["value"], 2, axis=-1)
    attended = np.concatenate([table @ head for table, head in zip(w["mix"], heads, strict=True)], axis=-1)
    x = x + attended @ w["out"] + w["out_bias"]
    x = x + np.maximum(x @ w["up"], 0) @ w["down"]
    full = x.reshape(*x.shape[:3], 8, 8, 64).swapaxes(2, 3).reshape(image.shape)
    groups = tiles(full, 2)
    return {"full": full, "merged": groups.reshape(*groups.shape[:3], 256) @ w["merge"] + w["merge_bias"]}


class Oracle:
    """The model and the gate. It remembers its inputs, to name a matrix that the kernel read transposed."""

    def __init__(self):
        self._inputs = []

    def reference(self, image, weights):
        self._inputs.append((image, weights))
        return reference(image, weights)

    def accept(self, actual, expected):
        __tracebackhide__ = True
        try:
            return gate(actual, expected)
        except ParityError as error:
            if name := self._transposed(list(actual.values())):
                cause = (
                    f"likely cause: transposed weight - the model agrees once it reads `{name}` transposed"
                )
                raise ParityError(f"{error}\n{cause}", error.comparison) from None
            raise

    def _transposed(self, outputs):
        matrices = [name for name, (shape, _) in WEIGHTS.items() if len(shape) > 1]
        for (image, weights), name in product(self._inputs, matrices):
            misread = weights.copy()
            matrix = named(misread)[name]
            matrix[...] = matrix.reshape(matrix.swapaxes(-1, -2).shape).swapaxes(-1, -2).copy()
            pairs = zip(outputs, reference(image, misread).values(), strict=True)
            if all(np.abs(got.ravel() - model.ravel()).max() <= 0.001 for got, model in pairs):
                return name
        return None


def judged():
    """The `reference` and `accept` of one hw.check."""
    oracle = Oracle()
    return {"reference": oracle.reference, "accept": oracle.accept}
