import json
import subprocess
import sys

import pytest

from pytest_hwparity.cli import main
from pytest_hwparity.families.torch.generated.pairs import find_pairs
from tests.selftest.families.generated.files import NORM, RIGHT, candidate, save

pytest.importorskip("torch")


def hwparity_verify(*arguments):
    command = [
        sys.executable,
        "-c",
        "from pytest_hwparity.cli import main; raise SystemExit(main())",
        "verify",
    ]
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=500)


def test_one_pair_that_prints_still_gives_clean_json(tmp_path):
    files = save(tmp_path / "p.py", NORM), save(tmp_path / "it's [a] c.py", "print('hello')\n" + RIGHT)
    done = hwparity_verify(*files, "--json", "--set", "features=16", "--without", "Shapes,values")
    assert done.returncode == 0, done
    (pair,) = json.loads(done.stdout)["pairs"]
    assert (pair["verdict"], pair["notes"]) == ("passed", ["features is set to 16"])
    assert pair["ran_on"].startswith("torch:")


@pytest.mark.slow("it starts torch once for each candidate")
def test_folders_outlive_a_crash_and_keep_candidates_apart(tmp_path):
    crash_beyond = "if len(x) != 8:\n    os.abort()\nreturn 2 * self.norm(x).relu()"
    candidates = {
        "1.py": candidate("return x", top="nn.LayerNorm.forward = lambda self, x: 0 / 0"),
        "2.py": candidate("return x", top="torch.Tensor.relu = lambda x: x"),
        "3.py": RIGHT,
        "4.py": RIGHT,
        "10.py": candidate("os._exit(0)"),
        "11.py": candidate(crash_beyond),
    }
    for name, source in candidates.items():
        save(tmp_path / "problems" / name, NORM), save(tmp_path / "candidates" / name, source)
    save(tmp_path / "problems" / "5.py", NORM)
    done = hwparity_verify(tmp_path / "problems", tmp_path / "candidates", "-n", 2, "--without", "values")
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    expected = ["2.py wrong the", "10.py wrong CRASH", "11.py wrong beyond CRASH", "1.py no verdict"]
    expected += ["3.py passed", "4.py passed", "no candidate for 5.py"]
    assert [row[: len(start)] for row, start in zip(rows[1:], expected, strict=False)] == expected, done
    assert done.returncode == 1
    assert "6 of 6: " in done.stderr


@pytest.mark.slow("it starts torch once for each candidate")
def test_each_candidate_has_a_process_of_its_own(tmp_path):
    for name in ("1.py", "2.py"):
        save(
            tmp_path / "candidates" / name,
            "assert vars(sys).setdefault('seen', __file__) == __file__" + RIGHT,
        )
    problem = save(tmp_path / "p.py", NORM)
    done = hwparity_verify(problem, tmp_path / "candidates", "-n", 1, "--without", "values,shapes,layouts")
    assert done.returncode == 0, done


@pytest.mark.slow("it waits for a deadline that must also cover starting torch")
def test_a_hang_is_wrong(tmp_path):
    files = save(tmp_path / "p.py", NORM), save(tmp_path / "c.py", candidate("time.sleep(3600)"))
    done = hwparity_verify(*files, "--timeout", 30)
    assert done.returncode == 1, done
    assert "HANG" in done.stdout and "in forward" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["p.py", "absent.py"], "absent.py: there is no such file"),
        (["p.py", "empty"], "holds no Python file"),
        (["p.py", "p.py", "--set", "featurs=8"], "assigns only batch_size, features"),
        (["p.py", "p.py", "--without", "shape"], "--without names ['shape']"),
        (["p.py", "p.py", "--intermediates", "int8"], "must be a float format"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(tmp_path, monkeypatch, capsys, arguments, words):
    monkeypatch.chdir(save(tmp_path / "p.py", NORM).parent)
    (tmp_path / "empty").mkdir()
    assert main(["verify", *arguments]) == 2
    assert words in capsys.readouterr().err


def test_candidates_pair_by_name_or_by_kernelbenchs_numbers(tmp_path):
    for name in ("level1/1_Add.py", "level1/19_ReLU.py", "level2/19_Conv.py", "Own.py"):
        save(tmp_path / "p" / name, "")
    for name in ("level_2_problem_19_sample_0_kernel.py", "problem_19.py", "own.PY", "__init__.py"):
        save(tmp_path / "c" / name, "")
    pairs = find_pairs(tmp_path / "p", tmp_path / "c")
    assert {pair.name: (pair.problem and pair.problem.name, bool(pair.candidate)) for pair in pairs} == {
        "level_2_problem_19_sample_0_kernel.py": ("19_Conv.py", True),
        "own.PY": ("Own.py", True),
        "problem_19.py": (None, True),
        "level1/1_Add.py": ("1_Add.py", False),
        "level1/19_ReLU.py": ("19_ReLU.py", False),
    }
