"""Watching the processes that a test starts."""

import os
import subprocess
import sys
import time
import xml.etree.ElementTree as ET
from contextlib import suppress

import psutil

PYTEST = [sys.executable, "-m", "pytest"]
DEVRUN = [sys.executable, "-c", "import sys, pytest_hwparity.cli.devrun as d; sys.exit(d.main())"]

# Real faults, for the source of a user's test file.
FAULTS = """
    import atexit, ctypes, os, pathlib, signal, subprocess, sys, time

    def deadlock(library=ctypes.PyDLL):
        '''Lock one mutex twice. PyDLL keeps the GIL meanwhile; CDLL lets it go.'''
        mutex = ctypes.create_string_buffer(128)
        library(None).pthread_mutex_lock(mutex)
        library(None).pthread_mutex_lock(mutex)

    def segfault():
        ctypes.string_at(8)

    def note(text, file="log"):
        with open(file, "a") as log:
            print(text, file=log)

    def orphan():
        subprocess.Popen(["sh", "-c", "sleep 600 & sleep 600"], start_new_session=True)
"""


def left_running():
    """The processes that this test started. Each carries the test's own lock folder in its environment."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            ours = process.environ().get("HWPARITY_LOCK_DIR") == os.environ["HWPARITY_LOCK_DIR"]
            if ours and process.pid != os.getpid():
                found.append(process.cmdline())
    return found


def wait_until(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)


def start(*command, **popen):
    """In a group of its own, as a shell starts a job, with the folder's `toy` family in reach."""
    return subprocess.Popen(
        command,
        stdin=popen.pop("stdin", subprocess.DEVNULL),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        env={**os.environ, "PYTHONPATH": os.getcwd()},
        **popen,
    )


def finish(process, typed=None):
    output = process.communicate(typed, timeout=300)[0]
    return process.returncode, output


def junit(path):
    """What each test's entries say, by name. A pass says nothing."""
    cases = {}
    for case in ET.parse(path).iter("testcase"):
        problems = (part for part in case if part.tag in ("failure", "error", "skipped"))
        said = "".join(f"{part.tag}: {part.get('message')}\n{part.text}\n" for part in problems)
        cases[case.get("name")] = cases.get(case.get("name"), "") + said
    return cases
