"""The sequence of stock ttnn ops that the fused kernel replaces."""

from functools import reduce

import ttnn


def proj(parts, bias, residual=None):
    main = ttnn.add(reduce(ttnn.add, parts), bias)
    if residual is not None:
        main = ttnn.add(main, residual)
    return {**_split(main), "main": main}


def gate(value, row):
    return _split(ttnn.multiply(value, row))


def _split(value):
    hi = ttnn.typecast(value, ttnn.bfloat16)
    return {"hi": hi, "lo": ttnn.subtract(value, ttnn.typecast(hi, ttnn.float32))}
