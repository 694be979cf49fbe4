"""What the user may say to `hw.check_layers` and `hwparity layers`."""

from __future__ import annotations

import math
import numbers
import os
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those that every runtime takes."""

    tolerance: float | None = None
    rtol: float | None = None
    atol: float | None = None
    #: MiB of tapped tensors to hold at once.
    memory: float = 1024
    html: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        self._require_amounts("tolerance", "rtol", "atol", "memory")

    def _require_amounts(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r:.40}")
