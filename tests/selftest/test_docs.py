"""The manual's examples run as they are written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_readmes_example_passes_and_its_failure_is_real(suite):
    suite.pytester.makepyfile(test_gate=examples("README.md"))
    suite.run().assert_outcomes(passed=3)

    forgetful = "np.pad((y * s)[: len(y) // 32 * 32], [(0, len(y) % 32), (0, 0)])"
    suite.pytester.makepyfile(test_gate=re.sub(r"np\.concatenate.*", forgetful, examples("README.md")))
    printed = suite.run().stdout.str()
    shown = re.search(r"```\n(ParityError.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert [line for line in shown.splitlines() if line.strip() not in printed] == []


def test_the_protocols_examples_pass(suite):
    pytest.importorskip("torch")
    suite.pytester.makepyfile(examples("docs/protocol.md"))
    suite.spawn().assert_outcomes(passed=16)
