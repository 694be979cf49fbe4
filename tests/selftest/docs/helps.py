"""What the programs' own --help says."""

import io
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from functools import cache

from pytest_hwparity import cli
from pytest_hwparity.cli import devrun


@cache
def help_of(program, *subcommand):
    if program == "pytest":
        with tempfile.TemporaryDirectory() as empty:
            return subprocess.check_output([sys.executable, "-m", "pytest", "--help"], cwd=empty, text=True)
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        {"hwparity": cli, "devrun": devrun}[program].main([*subcommand, "--help"])
    return printed.getvalue()


def flags_in(text):
    """Those that head an entry, and not those that a description mentions."""
    heads = re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE)
    return {flag for head in heads for flag in re.findall(r"(?:^|, )(--?[\w-]+)", head)}


def flags_of(*command):
    unlisted = {"--junitxml"} if command == ("pytest",) else set()  # its help has only --junit-xml
    return flags_in(help_of(*command)) | unlisted


def subcommands():
    return re.findall(r"^    ([a-z][\w-]*)", help_of("hwparity"), re.MULTILINE)
