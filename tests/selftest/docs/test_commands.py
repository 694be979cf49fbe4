"""The commands that the manual shows exist, with every flag that it gives them."""

import re
import shlex
from configparser import ConfigParser
from importlib.util import find_spec

import pytest

from .helps import flags_of, subcommands
from .pages import NAMES, ROOT, Page, page

PROGRAMS = ("pytest", "hwparity", "devrun", "tox", "make", "python")


def commands_in(text):
    """Each line of a shell block, and each code span, that starts with one of our programs."""
    blocks = [block.text for block in text.blocks if block.language in ("", "sh", "console")]
    for line in [*"".join(blocks).replace("\\\n", " ").splitlines(), *text.spans]:
        line = line.strip().removeprefix("$ ").removeprefix("rerun: ")
        if line.startswith(("--hw-", "--smallest", "--no-trace")):
            line = f"pytest {line}"
        if line.partition(" ")[0] in PROGRAMS:
            yield [word.strip("[]") for word in shlex.split(line, comments=True)]


def mistakes(words):
    program, *arguments = words
    if program in ("devrun", "tox") and "--" in arguments:
        inner = arguments[arguments.index("--") + 1 :]
        arguments = arguments[: arguments.index("--")]
        inner = ["pytest", *inner] if program == "tox" else inner
        if start := next((n + 1 for n, word in enumerate(inner) if word in PROGRAMS), None):
            yield from mistakes(inner[start - 1 :])
    if program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        yield from (word for word in arguments[:1] if word not in targets)
    elif program == "tox":
        named = arguments[1].split(",") if arguments[:1] == ["-e"] else []
        yield from (name for name in named if name not in tox_environments())
    elif program == "python":
        yield from (module for module in arguments[1:2] if arguments[0] == "-m" and not find_spec(module))
    else:
        command = [program]
        if program == "hwparity" and arguments and re.match("[a-z]", arguments[0]):
            if arguments[0] not in subcommands():
                yield arguments[0]
                return
            command.append(arguments[0])
        for flag in (word.partition("=")[0] for word in arguments):
            if re.fullmatch(r"--?[a-zA-Z]\S*", flag) and not exists(flag, flags_of(*command)):
                yield flag


def exists(flag, known):
    stem = re.sub(r"(?<=-)(\*|[A-Z]+)?$", "", flag)  # as in --hw-knp-*
    if flag.startswith("--benchmark-"):  # another plugin's, which the runs of these tests turn off
        return True
    if stem.startswith("--") and stem.endswith("-"):
        return any(name.startswith(stem) for name in known)
    return flag in known or (not flag.startswith("--") and flag[:2] in known)


def tox_environments():
    (tox := ConfigParser(interpolation=None)).read(ROOT / "tox.ini")
    sections = [name.removeprefix("testenv:") for name in tox if name.startswith("testenv:")]
    return re.findall(r"[\w-]+", " ".join([tox["tox"]["env_list"], *sections]))


def mistakes_in(text):
    listings = "".join(block.text for block in text.blocks)
    its_own = [
        name.replace("_", "-") for name in re.findall(r"^# \w+/commands/(\w+)", listings, re.MULTILINE)
    ]
    return [mistake for words in commands_in(text) for mistake in mistakes(words) if mistake not in its_own]


@pytest.mark.parametrize("name", NAMES)
def test_every_shown_command_and_flag_exists(name):
    assert mistakes_in(page(name)) == []


@pytest.mark.parametrize(
    ("shown", "wrong"),
    [
        ("`--hw-gone N` and `--hw-knp-*`", "--hw-gone"),
        ("```console\n$ pytest -n2 \\\n  --gone=1  # --comment\n```", "--gone"),
        ("`hwparity gone`", "gone"),
        ("`hwparity compare A B [--json] [--counts 8]`", "--counts"),
        ("`devrun -z 1 -- pytest -x`", "-z"),
        ("`devrun -t 1 -- env A=1 pytest --gone`", "--gone"),
        ("`tox -e gone -- -x`", "gone"),
        ("`tox -e lint -- --gone`", "--gone"),
        ("`make gone`", "gone"),
        ("`python -m benchmarks.gone`", "benchmarks.gone"),
    ],
)
def test_a_wrong_command_is_noticed(shown, wrong):
    assert mistakes_in(Page(shown)) == [wrong]
