"""The plugin inside a supervised child: it runs the tests it is sent, and tells of each step."""

from __future__ import annotations

import faulthandler
import os
import signal
import socket
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_hwparity.plugin.fixture import record_of
from pytest_hwparity.plugin.identity import portable_id
from pytest_hwparity.plugin.placement import assign_card, locate, placement_of, uses_hw
from pytest_hwparity.plugin.roles import INHERITED
from pytest_hwparity.plugin.supervision.channel import Channel

# The parent distributes, selects, stops and writes the reports.
_PARENTS_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["numprocesses", "maxfail"], 0),
    **dict.fromkeys(["distload", "looponfail", "lf", "failedfirst", "newfirst", "cacheclear"], False),
    **dict.fromkeys(["stepwise", "stepwise_skip", "stepwise_reset", "json_report"], False),
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "pastebin", "debug", "session_timeout"], None),
    "log_file_mode": "a",
}


class _Silenced:
    """The terminal reporter without its hooks. Live logs and debuggers can still write through it."""

    def __init__(self, reporter: object) -> None:
        self._reporter = reporter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reporter, name)


class Child:
    def __init__(self, config: Any, order: dict[str, Any], coverage: Any) -> None:
        self._config, self._order, self._coverage = config, order, coverage
        self._channel = config.hwparity_channel = Channel(socket.socket(fileno=order["channel"]))
        self._files = set(map(Path, order["files"]))
        self._pid = os.getpid()
        self._shared_capture = False
        setattr(config, INHERITED, order["inherited"])
        if order["workerinput"]:
            config.workerinput, config.workeroutput = order["workerinput"], {}

    def _send(self, *message: Any) -> None:
        if os.getpid() != self._pid:  # a fork that returned from its test
            os._exit(0)
        self._channel.send(*message)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        vars(config.option).update(_PARENTS_OPTIONS, basetemp=self._order["basetemp"])
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        faulthandler.enable(self._order["stack"])  # pytest has pointed it at the console
        plugins = session.config.pluginmanager
        for name in ("lfplugin", "nfplugin", "terminalreporter"):
            if plugin := plugins.get_plugin(name):
                plugins.unregister(plugin)
                if name == "terminalreporter":
                    plugins.register(_Silenced(plugin), name)
        return (yield)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return True if collection_path.is_file() and collection_path not in self._files else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {portable_id(item): item for item in session.items}
        if self._order["device"]:
            self._import_family(items)
        self._send("ready")
        while self._channel.messages or self._channel.read():
            while self._channel.messages:
                test, following, card = self._channel.messages.popleft()
                if test is None:
                    return True
                if test not in items:
                    self._send("missing")
                    continue
                assign_card(items[test], card)
                if not self._run(items[test], items.get(following)):
                    return True
        return True

    def _import_family(self, items: dict[str, pytest.Item]) -> None:
        """Importing a vendor's library can take longer than the first test is allowed."""
        import pytest_hwparity.plugin.hardware  # noqa: F401

        first = items.get(self._order["device"]["first_test"])
        if first and uses_hw(first):
            assign_card(first, self._order["device"]["card"])
            locate(self._config, placement_of(first))

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> bool:
        """False if the test ended the session."""
        session = item.session
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        except pytest.exit.Exception as stop:
            self._send("exit", stop.msg, stop.returncode and int(stop.returncode))
            return False
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent's own would cut the teardown short
            self._send("interrupted")
            return False
        if self._coverage:
            self._coverage.save()  # the next test may end this process
        self._send("done", session.shouldfail, session.shouldstop)
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if not self._shared_capture:
            # pytest's capture files have no names, and must be readable after this process has died.
            self._channel.send("capture", descriptors=[1, 2])
            self._shared_capture = True
        # The last test was told which would come next, but xdist or a blocked shape can change that.
        item.session._setupstate.teardown_exact(item)
        return (yield)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # As the terminal reporter would: this is where pytest fails a test for its subtests.
        self._config.hook.pytest_report_teststatus(report=report, config=self._config)
        self._send(
            "report", self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        )

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            kind, place = warning_message.category, (warning_message.filename, warning_message.lineno)
            self._send("warning", kind.__module__, kind.__name__, str(warning_message.message), *place)

    def pytest_hwparity_stage(self, item: pytest.Item, stage: str, running: bool) -> None:
        self._send("stage", stage if running else "", record_of(item))

    def pytest_hwparity_example(self, example: str) -> None:
        self._send("example", example)

    def pytest_hwparity_round(self, label: str) -> None:
        self._send("round", label)

    def pytest_enter_pdb(self) -> None:
        self._send("debugging")
