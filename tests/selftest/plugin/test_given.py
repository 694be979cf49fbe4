HEAD = """
    import time
    from hypothesis import given, settings, strategies as st
    from pytest_hwparity.strategies import shapes, tensors
"""


def test_given_needs_no_settings(suite, monkeypatch):
    monkeypatch.delenv("CI", raising=False)  # Hypothesis drops its deadline there
    suite.write(
        HEAD
        + """
    @pytest.mark.toy
    @pytest.mark.parametrize("k", [2, 3])
    class TestGiven:
        @given(x=st.integers(1, 2))
        def test_a(self, hw, k, x):
            time.sleep(0.3)  # a slow compile
            hw.check(lambda y: hw.launch(double, y), inputs=one, reference=double)
    """
    )
    suite.spawn().assert_outcomes(passed=2)


def test_a_fault_shrinks_to_its_boundary_shape(suite):
    suite.write(
        HEAD
        + """
    @given(shape=shapes())
    def test_a(hw, shape):
        kernel = lambda x: x * 2 + (len(x) > 32)
        hw.check(kernel, inputs=lambda rng: (mixed(rng, shape),), reference=double)
    """
    )
    result = suite.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E *ParityError*", "*rerun: pytest*", "*shape=(33, 1)*"])


def test_a_one_off_mismatch_is_a_parity_error(suite):
    suite.write(
        HEAD
        + """
    calls = []

    @given(shape=shapes())
    def test_a(hw, shape):
        kernel = lambda x: calls.append(0) or x * 2 + (len(calls) == 9)
        hw.check(kernel, inputs=lambda rng: (mixed(rng, shape),), reference=double)
    """
    )
    result = suite.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E *ParityError*", "*did not fail the same way*"])
    assert "Flaky" not in result.stdout.str()


def test_examples_follow_the_seed_and_the_users_settings(suite):
    suite.write(
        HEAD
        + """
    @settings(max_examples=7)
    @given(n=st.integers())
    def test_a(hw, n):
        print("drew", n)
    """
    )

    def draws(*flags):
        return [line for line in suite.run("-sq", *flags).outlines if line.startswith("drew")]

    assert len(draws()) == 7
    assert draws() == draws() != draws("--hw-seed", "1")
