"""Other libraries' assertions, and what their calls compared. pytest imports this, so numpy comes late.

A call is read without running any of the user's code and without a warning: what is not a plain array or
number is left unread.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pytest_hwparity.tensors.formats import Array

#: Reading a tensor may copy it, and a copy must not be what runs a test out of memory.
MOST_ELEMENTS = 1 << 26
NUMBERS = (bool, int, float, complex)


class Unreadable(Exception):
    """A call compared something that cannot be read safely. The message says what."""


class Pair(NamedTuple):
    """Two host arrays of a call, and its limit for them. A single number keeps its shape of `()`."""

    actual: Array
    expected: Array
    rtol: float
    atol: float
    equal_nan: bool


class Assertion(ABC):
    """A function of another library whose first two parameters are the result and what is expected.

    A family lists its own as `ASSERTIONS`, in its `adopted.py`. That may also define `is_compiling()`: while
    it is true, no call is followed. Its `as_array(value)` lets numpy's assertions read the family's tensors.
    """

    def __init__(self, module: str, function: str) -> None:
        self.module, self.function = module, function

    def __str__(self) -> str:
        return f"{self.module}.{self.function}"

    @abstractmethod
    def read(self, actual: Any, expected: Any, options: Mapping[str, Any]) -> dict[str, Pair]:
        """The pairs of one call, by name. `options` has each parameter of the call, defaults included."""

    @abstractmethod
    def format_of(self, actual: Any) -> object:
        """Found without reading the values. One line is audited apart for each format that it is given."""


class NumpyAssertion(Assertion):
    FUNCTIONS = ("assert_allclose", "assert_array_equal")

    def __init__(self, function: str, converters: Sequence[Callable[[Any], Any]] = ()) -> None:
        super().__init__("numpy.testing", function)
        self._converters = converters

    def read(self, actual: Any, expected: Any, options: Mapping[str, Any]) -> dict[str, Pair]:
        rtol, atol = (tolerance(options.get(name, 0)) for name in ("rtol", "atol"))
        equal_nan = bool(options.get("equal_nan", True))
        for as_array in self._converters:
            actual, expected = as_array(actual), as_array(expected)
        return {"": Pair(plain_array(actual), plain_array(expected), rtol, atol, equal_nan)}

    def format_of(self, actual: Any) -> object:
        import numpy as np

        return actual.dtype.type if type(actual) is np.ndarray else type(actual)


def plain_array(value: Any) -> Array:
    """A numpy array, a number, or nested lists of those, as an array of numbers."""
    import numpy as np

    def require_plain(part: Any) -> None:
        kind = type(part)
        if kind in (list, tuple):
            for item in part:
                require_plain(item)
        elif not (kind is np.ndarray or kind in NUMBERS or issubclass(kind, np.generic)):
            raise Unreadable(f"a {kind.__name__}")

    require_plain(value)
    array = np.asarray(value)
    from_ml_dtypes = array.dtype.type.__module__ == "ml_dtypes"
    if not (array.dtype.kind in "biufc" or from_ml_dtypes) or array.dtype.char in "gG":
        raise Unreadable(f"an array of {array.dtype.type.__name__}")
    require_small(array.size)
    return array


def require_small(elements: int) -> None:
    if elements > MOST_ELEMENTS:
        raise Unreadable(f"over {MOST_ELEMENTS:,} elements")


def tolerance(value: Any) -> float:
    array = plain_array(value)
    if array.ndim or array.dtype.kind == "c" or not 0 <= float(array) < math.inf:
        raise Unreadable("a tolerance that is not one finite number")
    return float(array)
