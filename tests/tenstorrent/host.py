"""The epilogue in numpy. float32 addition is not associative, so the order is part of the definition."""

from functools import reduce

import ml_dtypes
import numpy as np


def proj(parts, bias, residual=None):
    main = reduce(np.add, parts) + bias
    if residual is not None:
        main = main + residual
    return {**_split(main), "main": main}


def gate(value, row):
    return _split(value * row)


def _split(value):
    hi = value.astype(ml_dtypes.bfloat16)
    return {"hi": hi, "lo": value - hi.astype(np.float32)}
