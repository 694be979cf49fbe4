"""A hang or a crash, and how it is worded."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field

_RUNNER_FRAME = re.compile(
    r'File "(.*[/\\](_pytest|pluggy|hypothesis|pytest_hwparity[/\\](plugin|checks))[/\\].*|<frozen runpy>)"'
    r"|^Extension modules"
)


@dataclass(eq=False)
class Fault(Exception):
    kind: str  # HANG or CRASH
    what: str
    stack: str = ""
    console: str = ""
    #: True if the run was told to stop. The device may be sound, and there is no time for a reset.
    terminated: bool = False
    facts: dict[str, str] = field(default_factory=dict)

    def describe(self, where: str, rerun: str) -> str:
        lines = [f"{self.kind}: {self.what} {where}"]
        lines += [f"  {name}: {value}" for name, value in self.facts.items() if value]
        frames = "\n".join(
            line for line in self.stack.splitlines() if line and not _RUNNER_FRAME.search(line)
        )
        for title, text in (("Python stack", frames or "none was written"), ("last output", self.console)):
            if text:
                lines += [f"  {title}:", textwrap.indent(text, "    ")]
        return "\n".join([*lines, f"  {rerun}"])
