"""Taking turns with tt-metal's wrapper, whose part is played by a shell and a lock in a scratch folder."""

import fcntl
import shlex
import signal
import subprocess
import sys
import time

import pytest

from pytest_hwparity.families.tenstorrent.wrapper_lock import excluding_wrapper

pytestmark = pytest.mark.timeout(200)

PYTEST = [sys.executable, "-m", "pytest"]
DEVRUN = [sys.executable, "-c", "from pytest_hwparity.cli.devrun import main; exit(main())"]
EXCLUDES_THE_WRAPPER = """
    import fcntl
    from pytest_hwparity.families.tenstorrent.wrapper_lock import LOCK_FILE

    @pytest.mark.tenstorrent
    def test_it(hw):
        with open(LOCK_FILE) as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
"""


@pytest.fixture
def wrapper(machine, _private_locks):
    """The lock, as held by a process that is no ancestor of ours. It runs one line of input, and exits."""
    script = 'exec 9>"$0"; flock 9; echo held; read -r command; eval "$command"'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", script, machine.lock], **pipes) as holder:
        holder.stdout.readline()
        yield holder


@pytest.fixture
def waiting_run(suite, machine, wrapper):
    machine.plug(0)
    suite.write(EXCLUDES_THE_WRAPPER)
    command = [*PYTEST, "--timeout=3", "-o", "timeout_func_only=true"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        assert any("held by a tt-metal run" in line for line in run.stdout)
        yield run
        run.kill()


def test_waiting_is_no_hang_and_holds_no_card(waiting_run, wrapper):
    # A run under the wrapper needs the card, and would wait for it for ever.
    assert subprocess.run([*DEVRUN, "-w", "0", "--", "true"]).returncode == 0
    time.sleep(3.5)
    assert waiting_run.poll() is None
    wrapper.stdin.close()
    assert "1 passed" in waiting_run.stdout.read()


def test_sigterm_ends_the_wait(waiting_run):
    waiting_run.send_signal(signal.SIGTERM)
    assert waiting_run.wait() == 1 and "SIGTERM stopped the run" in waiting_run.stdout.read()


def test_a_run_under_the_wrapper_does_not_wait_for_it(suite, machine):
    machine.plug(0)
    machine.lock.with_suffix(".dirty").touch()
    suite.write(EXCLUDES_THE_WRAPPER)
    # As under devrun or xdist, the lock's descriptor does not reach pytest.
    script = 'exec 9>"$0"; flock 9; "$@" 9>&-; exit'
    result = suite.pytester.run("bash", "-c", script, machine.lock, *PYTEST, timeout=120)
    result.assert_outcomes(passed=1)
    assert not result.errlines


def test_a_run_under_devrun_gives_way_to_a_wrapper_that_waits_for_it(suite, machine, wrapper):
    machine.plug(0)
    suite.write(EXCLUDES_THE_WRAPPER)
    command = [*DEVRUN, "-t", "120", "--", *PYTEST]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        assert any("held by a tt-metal run" in line for line in run.stdout)
        assert wrapper.communicate(shlex.join([*DEVRUN, "echo", "ran"]).encode() + b"\n")[0] == b"ran\n"
        assert "its holder is waiting for the lock that this run holds" in run.stdout.read()


def test_an_open_descriptor_is_not_a_held_lock(machine, wrapper):
    said = []
    with machine.lock.open(), excluding_wrapper(said.append, give_up=lambda: True) as ours:
        assert not ours and "waiting for" in said[0]


def test_our_own_runs_share_it_and_let_go(machine):
    with (
        excluding_wrapper(pytest.fail, pytest.fail) as one,
        excluding_wrapper(pytest.fail, pytest.fail) as two,
    ):
        assert one and two
    with machine.lock.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert machine.lock.stat().st_mode & 0o777 == 0o666


def test_a_dirty_mark_is_passed_on_and_left(machine):
    dirty, said = machine.lock.with_suffix(".dirty"), []
    dirty.touch()
    with excluding_wrapper(said.append, pytest.fail):
        assert "tt-smi -r" in said[0] and dirty.exists()


def test_a_simulator_takes_no_lock(suite, machine, monkeypatch):
    monkeypatch.setenv("TT_METAL_SIMULATOR", str(machine.root))
    suite.write("@pytest.mark.tenstorrent\ndef test_it(hw): pass")
    suite.run().assert_outcomes(passed=1)
    assert not machine.lock.exists()


def test_an_unusable_lock_stops_the_run(suite, machine):
    machine.plug(0)
    machine.lock.symlink_to("elsewhere")
    suite.write(EXCLUDES_THE_WRAPPER)
    result = suite.pytester.runpytest_inprocess(no_reraise_ctrlc=True)
    assert result.ret == pytest.ExitCode.INTERRUPTED and "cannot take tt-metal's lock" in result.stdout.str()
