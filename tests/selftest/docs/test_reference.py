"""The reference names all that a user can type, and nothing that is gone."""

import re
from importlib import import_module

import pytest

import pytest_hwparity
from pytest_hwparity.families import Families
from pytest_hwparity.plugin import hooks

from .helps import flags_in, flags_of, help_of, subcommands
from .pages import NAMES, ROOT, Page, page

PACKAGE = ROOT / "pytest_hwparity"


def named_under(heading):
    """The words in a section's code spans."""
    section = page("docs/reference.md").text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    return {word for span in Page(section).spans for word in re.findall(r"[\w-]+", span)}


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_options_and_ini_keys():
    ours = help_of("pytest").split("\nhardware parity:\n")[1].partition("\n\n")[0]
    keys = re.findall(r"^  (hw_\w+) \(", help_of("pytest"), re.MULTILINE)
    named = {word for word in named_under("Options") if word.startswith(("--", "hw_"))}
    assert named == {*flags_in(ours), *keys}


def test_commands():
    shown = {span.split()[1] for span in page("docs/reference.md").spans if span.startswith("hwparity ")}
    assert shown - {"--version", "COMMAND"} == set(subcommands())
    assert "devrun" in named_under("Commands")


def test_every_flag_of_every_command_is_on_some_page():
    words = {word for name in NAMES for word in re.findall(r"[\w-]+", page(name).text)}
    for command in [("devrun",), ("hwparity",), *(("hwparity", name) for name in subcommands())]:
        entries = re.findall(r"^  -.*", help_of(*command), re.MULTILINE)
        assert flags_of(*command), command
        assert [entry for entry in entries if not flags_in(entry) & words] == [], command


def test_public_names():
    assert {*pytest_hwparity.__all__, *pytest_hwparity.strategies.__all__} - named_under("Names") == set()


@pytest.mark.parametrize("family", ["knp", "rocm", "tenstorrent"])
def test_the_families_public_names(family):
    names = import_module(f"pytest_hwparity.families.{family}").__all__
    assert {name for name in names if not name.endswith("Device")} - named_under("Names") == set()


def test_fixtures_and_the_members_of_hw(suite):
    listed = suite.run("--fixtures").stdout.str()
    sections = re.findall(
        r"fixtures defined from pytest_hwparity\S* -+\n(.*?)(?=^[-=]+ )", listed, re.M | re.S
    )
    fixtures = re.findall(r"^(\w+) .*-- ", "".join(sections), re.MULTILINE)
    assert {"hw", "golden"} < set(fixtures)
    assert public([*fixtures, *vars(pytest_hwparity.Hardware)]) - named_under("Fixtures") == set()


def test_markers():
    assert {*Families().names, "shapes"} - named_under("Markers") == set()


def test_hooks():
    named = {word for word in named_under("Hooks") if word.startswith("pytest_hwparity_")}
    assert named == {name for name in vars(hooks) if name.startswith("pytest_")}


def test_variables():
    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    named = {word for word in named_under("Environment") if word.startswith("HWPARITY_")}
    assert named == set(re.findall(r'"(HWPARITY_[A-Z_]+)"', source))
