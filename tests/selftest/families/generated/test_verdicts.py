"""The verdict on one pair, in this process."""

import sys

import pytest

from pytest_hwparity.checks.verify.axes import Plan
from tests.selftest.families.generated.files import HUGE, NORM, RIGHT, candidate, save

torch = pytest.importorskip("torch")

from pytest_hwparity.families.torch.device import TorchDevice  # noqa: E402
from pytest_hwparity.families.torch.generated.pairs import FilePair, Job  # noqa: E402
from pytest_hwparity.families.torch.generated.verdict import Judging  # noqa: E402
from pytest_hwparity.results import Observer  # noqa: E402

OWN_ONLY = ("shapes", "layouts")
QUICK = (*OWN_ONLY, "values", "memory")


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(problem, new, **job):
        files = save(tmp_path / "problem.py", problem), save(tmp_path / "candidate.py", new)
        verdict = FilePair("candidate.py", *files).verdict()
        Judging(verdict, Job(**job), TorchDevice(TorchDevice.find("cpu")), Observer(), lambda: None).run()
        return verdict

    return run


def test_a_right_candidate_passes_on_every_axis(judge):
    verdict = judge(NORM, RIGHT)
    assert (verdict.verdict, verdict.sizes, verdict.notes) == ("passed", {}, []), verdict.reason
    assert all(
        verdict.coverage[axis]["tried"] for axis in ("values", "parameters", "shapes", "layouts", "memory")
    )


CACHING = """
if x.shape not in self.seen:
    self.seen[x.shape] = 2 * self.norm(x).relu()
return self.seen[x.shape].clone()
"""
NO_WEIGHTS = "return 2 * F.layer_norm(x, x.shape[1:]).relu()"
WRONG = {
    "zeros": (candidate("return torch.zeros_like(x)"), "the result is wrong"),
    "ignores its weights": (candidate(NO_WEIGHTS), "parameters are drawn anew"),
    "has no weights": (candidate(NO_WEIGHTS, init="pass"), "parameters are drawn anew"),
    "rounds its input": (candidate("return 2 * self.norm(x.half().float()).relu()"), "the result is wrong"),
    "caches": (
        candidate(CACHING, "self.norm, self.seen = nn.LayerNorm(features), {}"),
        "the result is wrong",
    ),
    "changes its input": (candidate("y = 2 * self.norm(x).relu()\nx.zero_()\nreturn y"), "changed input"),
    "returns freed memory": (
        candidate("self.norm(x).relu().mul_(2)\nreturn torch.empty_like(x)"),
        "is wrong",
    ),
    "exits": (candidate("sys.exit(0)"), "it exits"),
    "exits on import": (candidate("return x", top="sys.exit(0)"), "it exits"),
    "raises": (candidate("return undefined"), "NameError"),
    "asserts": (candidate("raise AssertionError"), "AssertionError: raise AssertionError"),
}


@pytest.mark.parametrize("kind", WRONG)
def test_a_wrong_candidate_is_wrong_on_the_problems_own_shape(judge, kind):
    source, words = WRONG[kind]
    verdict = judge(NORM, source)
    assert verdict.verdict == "wrong"
    assert words in verdict.reason


@pytest.mark.parametrize(
    ("forward", "axis"),
    [
        ("y = 2 * self.norm(x).relu()\ny[8:] = 0\nreturn y", "shapes"),
        ("return 2 * self.norm(x.as_strided(x.shape, (32, 1))).relu()", "layouts"),
    ],
)
def test_a_specialised_candidate_is_wrong_only_beyond(judge, forward, axis):
    verdict = judge(NORM, candidate(forward), without=("values",))
    assert (verdict.verdict, verdict.axis) == ("wrong beyond", axis)
    assert judge(NORM, candidate(forward), without=("values", axis)).verdict == "passed"


LINEAR = NORM.replace("nn.LayerNorm(features)", "nn.Linear(features, features)")
TRANSPOSED = """
made = nn.Linear(features, features)
self.b, self.w = nn.Parameter(made.bias.view(1, -1)), nn.Parameter(made.weight.T.contiguous())
"""
SWAPPED = "self.b, self.g = nn.Parameter(torch.zeros(features)), nn.Parameter(torch.ones(features))"
PACKED = """
made = nn.Linear(features, features)
self.both = nn.Parameter(torch.cat([made.weight, made.bias[None]]))
"""


@pytest.mark.parametrize(
    ("problem", "init", "forward", "shared"),
    [
        (LINEAR, TRANSPOSED, "x @ self.w + self.b", True),
        (NORM, SWAPPED, "F.layer_norm(x, x.shape[1:], self.g, self.b)", True),
        (LINEAR, PACKED, "F.linear(x, self.both[:-1], self.both[-1])", False),
    ],
    ids=["transposed", "swapped", "packed"],
)
def test_weights_may_be_stored_in_another_form(judge, problem, init, forward, shared):
    verdict = judge(problem, candidate(f"return 2 * ({forward}).relu()", init), without=QUICK)
    assert verdict.verdict == "passed", verdict.reason
    assert bool(verdict.coverage["parameters"]["tried"]) == shared
    assert ("a form of its own" in str(verdict.notes)) != shared


def test_a_candidate_cannot_lower_the_references_precision(judge):
    seen = "assert not (torch.backends.mkldnn.enabled and hasattr(sys, 'loaded'))\n        return torch"
    problem = NORM.replace("return torch", seen)
    try:
        assert judge(problem, "sys.loaded = True\n" + RIGHT, without=QUICK).verdict == "passed"
    finally:
        del sys.loaded


ROW_MAXIMUM = "return x - x[:, :{}].amax(1, keepdim=True)"


def test_a_huge_problem_is_shrunk_and_each_size_is_tried_long(judge):
    verdict = judge(
        HUGE, candidate(ROW_MAXIMUM.format("columns"), "pass", "columns = 2097152"), without=QUICK
    )
    assert verdict.verdict == "passed", verdict.reason
    assert verdict.sizes["columns"] == {"written": 2**21, "used": 128, "longest": 65536}


def test_a_candidate_that_is_right_only_when_shrunk_is_wrong(judge):
    verdict = judge(HUGE, candidate(ROW_MAXIMUM.format(1024), "pass"), without=QUICK)
    assert verdict.verdict == "wrong"
    assert "it passes when shrunk, and fails with columns at 4096" in verdict.reason


@pytest.mark.parametrize(
    "forward", [ROW_MAXIMUM.format(8192), "assert x.shape[1] <= 8192\n" + ROW_MAXIMUM.format(None)]
)
def test_the_other_sizes_make_room_for_a_long_row(judge, forward):
    verdict = judge(HUGE, candidate(forward, "pass"), without=QUICK)
    assert verdict.verdict == "wrong"
    assert "fails with columns at 65536" in verdict.reason


def test_a_candidate_for_tiles_of_rows_is_not_blamed_for_too_few(judge):
    tiles = "y = x - x.amax(1, keepdim=True)\ny[len(x) // 32 * 32 :] = 0\nreturn y"
    verdict = judge(HUGE, candidate(tiles, "pass"), without=QUICK)
    assert verdict.verdict == "passed", verdict.reason


def test_a_candidate_for_large_tiles_is_judged_nearer_to_the_problems_sizes(judge):
    tiles = ROW_MAXIMUM.format("max(1, x.shape[1] // 512 * 512)")
    verdict = judge(HUGE, candidate(tiles, "pass"), without=QUICK[1:])
    assert (verdict.verdict, verdict.axis) == ("wrong beyond", "shapes")
    assert verdict.sizes["columns"]["used"] >= 512


def test_refusing_every_shrunk_size_is_no_verdict_until_a_size_is_set(judge):
    exact = candidate("assert x.shape == (4, 2097152 // 64)\n" + ROW_MAXIMUM.format("None"), "pass")
    verdict = judge(HUGE, exact, without=QUICK)
    assert verdict.verdict == "no verdict"
    assert "--set" in verdict.notes[0]
    assert judge(HUGE, exact, without=QUICK, settings={"rows": 4, "columns": 32768}).verdict == "passed"


def test_a_constant_output_proves_nothing(judge):
    problem = NORM.replace("torch.relu(self.norm(x)) * 2", "x.clamp(max=0).clamp(min=0) + 1")
    verdict = judge(problem, candidate("return torch.ones_like(x)"), without=QUICK)
    assert verdict.verdict == "proves nothing"


def test_dropout_is_turned_off_and_batch_norm_is_not(judge):
    dropping = NORM.replace("* 2", "* F.dropout(torch.tensor(2.0), training=self.training)")
    verdict = judge(dropping, RIGHT, without=QUICK)
    assert verdict.verdict == "passed"
    assert "eval mode" in verdict.notes[0]
    batch = NORM.replace("LayerNorm", "BatchNorm1d")
    own = "return 2 * F.batch_norm(x, None, None, self.norm.weight, self.norm.bias, True).relu()"
    assert judge(batch, candidate(own), without=QUICK).verdict == "passed"
    assert judge(batch, candidate(NO_WEIGHTS), without=QUICK).verdict == "wrong"


@pytest.mark.parametrize(
    ("problem", "new", "words"),
    [
        (NORM, "x = 1", "defines no class ModelNew"),
        (NORM, "def broken(:", "SyntaxError"),
        (NORM, "import absent_library", "candidate.py, line 5"),
        (NORM.replace("def get_inputs", "def other"), RIGHT, "defines no get_inputs"),
        (NORM.replace("* 2", "* undefined"), RIGHT, "while running the problem: NameError"),
        (HUGE.replace("(rows, columns)", "(int('9' * 6), int('9' * 6))"), RIGHT, "cannot be shrunk"),
    ],
    ids=["no class", "syntax", "import", "no inputs", "problem raises", "too large"],
)
def test_what_cannot_be_judged_says_why(judge, problem, new, words):
    verdict = judge(problem, new)
    assert verdict.verdict == "no verdict"
    assert words in verdict.reason


@pytest.mark.parametrize(("problem", "far"), [(NORM, False), (HUGE, True)])
def test_offsets_past_32_bits_are_asked_only_of_a_problem_that_has_them(judge, monkeypatch, problem, far):
    asked = []
    monkeypatch.setattr(Plan, "_far_rows", lambda plan: asked.append(plan) or [])
    judge(problem, problem + "class ModelNew(Model): pass", without=("shapes", "values", "memory"))
    assert bool(asked) == far
