from pytest_hwparity.report.grouping import failure_groups


def failed(name, *, size=None, cause=None, fault=None, axis=None, phase="call"):
    outputs = [{"metrics": {"size": size}, "explanations": [{"id": cause}] * bool(cause)}] * bool(size)
    failure = {"phase": phase, "axis": axis, "outputs": outputs}
    return {"id": f"a[1]/test_it.py::{name}", "fault": fault, "failures": [failure]}


def test_failures_are_grouped_by_function_and_cause_with_the_smallest_first():
    tests = [
        failed("test_b", fault="QUARANTINED"),
        failed("test_a[big]", size=90, cause="tail"),
        failed("test_a[x::y]", size=9, cause="tail"),
        failed("test_a[odd]", size=1),
        failed("test_a[raises]"),
        failed("test_a[late]", phase="teardown"),
        failed("test_c[view]", size=2, cause="scale", axis="layouts"),
        failed("test_c[plain]", size=2, cause="scale", axis="example"),
        failed("test_c[stuck]", fault="HANG", axis="shapes"),
    ]
    found = [
        (group.function.partition("::")[2], group.total, group.cause, [case.position for case in group.cases])
        for group in failure_groups(tests)
    ]
    assert found == [
        ("test_c", 3, "HANG", [8]),
        ("test_a", 5, "tail", [2, 1]),
        ("test_a", 5, "no known cause", [3]),
        ("test_a", 5, "error", [4]),
        ("test_a", 5, "error in teardown", [5]),
        ("test_c", 3, "layouts", [6]),
        ("test_c", 3, "scale", [7]),
        ("test_b", 1, "QUARANTINED", [0]),
    ]
