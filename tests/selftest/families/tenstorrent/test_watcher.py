"""Reading the watcher's log. The lines follow ttnn 0.81.1's; test_wedged.py reads real ones."""

import os
import time

import pytest

from pytest_hwparity.families.tenstorrent import TenstorrentDevice


def core(x, state, *kernel_ids):
    ids = "|".join(f"{number:3}" for number in (*kernel_ids, 0, 0, 0, 0, 0)[:5])
    place = f"Device 0 worker core(x={x:2},y= 0) virtual(x= 1,y= 2)"
    return f"{place}: CWFW,   W,   W,   W,   W  rmsg:D1{state}|Bnt h_id:  1 smsg:DDDD \nk_ids:{ids}\n"


def dump(number, *cores):
    kernels = (
        "k_id[  0]: blank\nk_id[  1]: tt_metal/impl/dispatch/kernels/cq_prefetch.cpp\nk_id[ 12]: mine.cpp\n"
    )
    return f"-----\nDump #{number} at 1.0s\n{''.join(cores)}{kernels}Dump #{number} completed at 1.1s\n\n"


@pytest.fixture
def log(machine, monkeypatch):
    machine.plug(0)
    monkeypatch.setenv("TT_METAL_LOGS_PATH", str(machine.root / "logs"))
    childs = TenstorrentDevice.environment(TenstorrentDevice.find("0"))["TT_METAL_LOGS_PATH"]
    path = machine.root / childs / "generated/watcher/watcher.log"
    path.parent.mkdir(parents=True)
    return path


def output(since=0):
    return TenstorrentDevice.watcher_output(TenstorrentDevice.find("0"), since)


def test_only_the_users_busy_cores_of_the_last_whole_dump_are_shown(log):
    last = dump(2, core(1, "D", 12), core(2, "G", 12, 12), core(13, "G", 1))
    log.write_text(dump(1, core(7, "G", 12)) + last + "Dump #3 at 5.0s\n" + core(8, "G", 12))
    title, line = output().splitlines()
    assert str(log) in title
    assert "core(x= 2,y= 0)" in line and "CWFW" in line and line.endswith("running mine.cpp")


def test_a_full_grid_is_cut_short(log):
    log.write_text(dump(1, *[core(x, "G", 12) for x in range(30)]))
    assert output().splitlines()[25:] == ["    and 6 more"]


def test_an_absent_idle_or_earlier_log_adds_nothing(log):
    assert output() == ""
    log.write_text(dump(1, core(0, "D", 12), core(13, "G", 1)))
    assert output() == ""
    log.write_text(dump(1, core(0, "G", 12)))
    os.utime(log, (1, 1))
    assert output() and not output(since=time.time())


def test_an_unreadable_log_is_named(log):
    log.mkdir()
    assert "cannot be read" in output()
