import re
import shlex

FAILING = """
    @pytest.mark.toy
    @pytest.mark.shapes((4, 4), (8, 8))
    @pytest.mark.parametrize("name", ["it's", "b"])
    def test_a(hw, shape, name):
        hw.check(lambda x: x + 1, inputs=lambda rng: (mixed(rng, shape),), reference=double)
"""


def failures(result):
    """Each failure's worst element, by its rerun line."""
    found = re.findall(r"^E .*(worst at .*)\n(?:E .*\n)*?E +rerun: (.*)", result.stdout.str(), re.MULTILINE)
    return {rerun: worst for worst, rerun in found}


def test_inputs_are_the_same_alone_and_under_xdist(suite, monkeypatch):
    monkeypatch.setenv("TOY_CARDS", "0")
    suite.write(FAILING)
    together = failures(suite.run())
    assert len(set(together.values())) == 4
    spread = suite.spawn("-n", "2")
    assert failures(spread) == together
    spread.stdout.fnmatch_lines(["hwparity: toy:0 (stand-in)*", "toy:0 * stand-in * 0/4 *"])
    for rerun, worst in together.items():
        assert failures(suite.run(*shlex.split(rerun)[1:])) == {rerun: worst}


def test_another_seed_gives_other_inputs(suite):
    suite.write(FAILING)
    seeded = failures(suite.run("--hw-seed", "1"))
    assert seeded == failures(suite.run("-o", "hw_seed=1"))
    assert not set(seeded.values()) & set(failures(suite.run()).values())


def test_every_device_of_a_matrix_gets_the_same_inputs_and_can_be_rerun(suite):
    suite.write(FAILING)
    matrix = failures(suite.run("--hw-device", "toy:0", "--hw-device", "toy:1"))
    assert len(matrix) == 8
    assert set(matrix.values()) == set(failures(suite.run()).values())
    rerun, worst = matrix.popitem()
    assert failures(suite.run(*shlex.split(rerun)[1:])) == {rerun: worst}


def test_the_rerun_line_repeats_the_options_that_bear_on_the_result(suite):
    suite.write(FAILING)
    given = ["--no-trace", "--hw-emulate", "--hw-knp-model=my model", "--timeout=90", "-Werror::UserWarning"]
    rerun, _ = failures(suite.run(*given, "--smallest", "--hw-reset=true", "--hw-update-goldens")).popitem()
    assert set(shlex.split(rerun)[4:]) == set(given)
