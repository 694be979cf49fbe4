import sys

import pytest

from pytest_hwparity.report.progress import progress, step_progress


@pytest.mark.parametrize("terminal", [True, False])
def test_a_bar_shows_steps_as_text_and_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress({"a": 1, "[red]b": 3}) as begin:
        begin("a")
        begin("[red]b")
    with step_progress() as announce:
        announce("[bold]c", 0.5)
    printed, shown = capsys.readouterr()
    assert not printed
    assert ("2 of 2: [red]b" in shown and "[bold]c" in shown) if terminal else not shown
