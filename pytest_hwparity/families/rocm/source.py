"""A kernel's source with all that decides what it compiles to."""

from __future__ import annotations

import codecs
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_hwparity.families.rocm.errors import CompileError

NATIVE = Path(__file__).with_name("native")
#: Lets a file that includes HIP's headers build where their contents are built in.
EMPTY_HEADERS = NATIVE / "empty"

PathLike = str | os.PathLike[str]

_INCLUDE = re.compile(
    rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include\w*[ \t]*(?:["<]([^">\n]+)[">])?', re.MULTILINE
)
_READS_FILES = ("-i", "--include", "--pre-include", "@", "-Xclang", "-Wp,")


@dataclass(frozen=True)
class Source:
    #: What the compiler's log calls it.
    name: str
    text: str
    kernels: tuple[str, ...]
    flags: tuple[str, ...] = ()
    folders: tuple[Path, ...] = ()

    @classmethod
    def of(
        cls,
        source: PathLike,
        kernels: Sequence[str],
        flags: str | Sequence[str] = (),
        include: PathLike | Sequence[PathLike] = (),
    ) -> Source:
        """`source` is a path, unless it is a string with a brace or a line break: that is the code."""
        __tracebackhide__ = True
        folders = [Path(f) for f in ([include] if isinstance(include, str | os.PathLike) else include)]
        others, words = [], iter(shlex.split(flags) if isinstance(flags, str) else flags)
        for word in words:
            flag = word + next(words, "") if word in ("-I", "-D", "-U") else word
            if flag.startswith("-I"):
                folders.append(Path(flag[2:]))
            else:
                others.append(flag)
        for folder in folders:
            if not folder.is_dir():
                raise CompileError(f"the include folder {folder.absolute()} does not exist")
        if isinstance(source, str) and re.search(r"[{\n]", source):
            name, text = "kernel.hip", source
        else:
            name, text = Path(source).name, _read(Path(source))
            folders.insert(0, Path(source).parent)
        return cls(name, text, tuple(kernels), tuple(others), tuple(f.resolve() for f in folders))

    @property
    def include_flags(self) -> list[str]:
        return [f"-I{folder}" for folder in (*self.folders, EMPTY_HEADERS)]

    @property
    def portable_flags(self) -> list[str]:
        """Those that mean the same to a stand-in's compiler."""
        return [flag for flag in self.flags if flag.startswith(("-D", "-U", "-std=c++2"))]

    def headers(self) -> dict[str, bytes] | None:
        """Every file that an #include could mean, or None if only the compiler can tell."""
        if any(flag.startswith(_READS_FILES) for flag in self.flags):
            return None
        inherited = os.pathsep.join(os.environ.get(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH"))
        folders = [*self.folders, *map(Path, filter(None, inherited.split(os.pathsep)))]
        found: dict[str, bytes] = {}
        unread = [(self.text.encode(), folders)]
        for text, places in unread:
            for name in _INCLUDE.findall(text):
                if not name:  # a macro names the file
                    return None
                for place in places or [EMPTY_HEADERS]:
                    path = place / os.fsdecode(name)
                    if path.is_file() and (key := str(path.resolve())) not in found:
                        found[key] = path.read_bytes()
                        unread.append((found[key], [path.parent, *folders]))
        return found


def _read(path: Path) -> str:
    __tracebackhide__ = True
    if not path.is_file():
        raise CompileError(f"the source file {path.absolute()} does not exist")
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bytes of a legacy encoding can be only in comments and strings.
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise CompileError(f"{path} is not source code; for a code object, use hw.load")
    return text
