"""The pages, in headless Chromium."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import safetensors.numpy  # noqa: F401  (native, so it must outlive pytester's in-process runs)

from pytest_hwparity.cli import main
from tests.selftest.operators.test_commands import hwparity, no_child  # noqa: F401

MARKUP = "</script>\"'><img src=x onerror=document.title=1>{{7*7}}"

# The pixels of the first heatmap that are neither background nor the grey ring, and their middle.
COLOURED = """() => {
  const canvas = document.querySelector(".plane"), found = [];
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < data.length; at += 4) if (data[at] - data[at + 1] > 30) found.push(at / 4);
  const middle = found[found.length >> 1];
  return [found.length, (middle % canvas.width) / canvas.width, middle / canvas.width / canvas.height];
}"""

# Whatever is shown and reaches past the right edge of the screen.
OFF_SCREEN = """() => [...document.querySelectorAll("main *")]
  .filter((element) => element.checkVisibility() && element.getBoundingClientRect().right > innerWidth)
  .map((element) => element.outerHTML.slice(0, 80))"""
UNFOLD = "document.querySelectorAll('details').forEach((fold) => (fold.open = true))"

RUN = """
import numpy as np, pytest
from hypothesis import given, strategies
from pytest_hwparity import assert_bitwise

def normal(*shape):
    return lambda rng: (rng.normal(size=shape).astype("f4"),)

@pytest.mark.toy
@pytest.mark.parametrize("rows", [*range(1, 21), 112, 80, 7000])
def test_gate(hw, rows):
    def kernel(x):
        y = x * 2
        if hw.info.name == "1" and rows > 64:
            y[rows // 32 * 32 if rows < 7000 else 0 :] *= 3
        return y
    hw.check(kernel, inputs=normal(rows, 8), reference=lambda x: x * 2, trace=False)

def test_relu(hw):
    kernel = lambda x: np.where(np.isnan(x), np.float32(0), x)
    hw.sweep(kernel, inputs=lambda draw: (draw((16, 48)),), reference=lambda x: x)

@pytest.mark.parametrize("kind", ["right", "wrong"])
def test_verified(hw, kind):
    def kernel(x):
        if not x.flags.c_contiguous:
            raise ValueError("x must be contiguous")
        return x * np.float32(3 if kind == "wrong" and x.size > 100 else 2)
    hw.verify(kernel, lambda x: x * 2, (np.ones((4, 8), "f4"),), without=["values", "memory"])

@given(number=strategies.integers(0, 100))
def test_drawn(hw, number):
    assert_bitwise(min(number, 6), number)
"""


@pytest.fixture(scope="module")
def run_page(tmp_path_factory):
    """The page of one run, in which 6 of 50 tests fail in 5 ways."""
    folder = tmp_path_factory.mktemp("run")
    (folder / "test_it.py").write_text(RUN)
    shutil.copy(Path(__file__).parents[1] / "toy.py", folder)
    (family := folder / "toy-1.0.dist-info").mkdir()
    (family / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (family / "entry_points.txt").write_text("[pytest_hwparity.families]\ntoy = toy:ToyDevice\n")
    options = "-o hw_isolate=off -p no:randomly --hw-report=out --hw-device=toy:0 --hw-device=toy:1"
    options += " --hw-report-total=0.5"
    environment = {**os.environ, "HWPARITY_LOCK_DIR": str(folder / "locks")}
    subprocess.run(
        [sys.executable, "-m", "pytest", *options.split()], cwd=folder, env=environment, timeout=300
    )
    return folder / "out/index.html"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium and find_spec("playwright")):
        stop = pytest.fail if os.environ.get("HWPARITY_REQUIRE_BROWSER") else pytest.skip
        stop("needs playwright, and chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a file offline. The test fails if the page logs an error or asks for anything else."""
    page, problems = browser.new_page(offline=True, has_touch=True), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))

    def visit(path, width=1200, ready=".heatmap[data-channel]"):
        page.set_viewport_size({"width": width, "height": 1600})
        page.goto(path.as_uri())
        page.wait_for_selector(ready)
        return page

    yield visit
    page.close()
    assert not problems


def page_for(folder, actual, expected, *options):
    np.savez(folder / "a.npz", **actual)
    np.savez(folder / "e.npz", **expected)
    assert main(["compare", f"{folder}/a.npz", f"{folder}/e.npz", f"--html={folder}/p.html", *options]) == 1
    return folder / "p.html"


def test_one_wrong_element_in_millions_is_painted_in_its_place(visit, tmp_path):
    expected = np.ones((2000, 1500), np.float32)
    actual = expected.copy()
    actual[1500, 375] = np.nextafter(np.float32(1), np.float32(2))
    path = page_for(tmp_path, {"x": actual}, {"x": expected})
    for width in (1200, 360):
        pixels, across, down = visit(path, width).evaluate(COLOURED)
        assert 9 <= pixels <= 36
        assert (across, down) == pytest.approx((0.25, 0.75), abs=0.02)


def test_the_slider_and_the_keys_move_between_channels(visit, tmp_path):
    expected = np.ones((2, 10, 8, 8), np.float32)
    actual = expected.copy()
    actual.reshape(20, 8, 8)[[3, 12, 17], 2, 5] += [1, 9, 1]
    page = visit(page_for(tmp_path, {"x": actual, "y": actual}, {"x": expected, "y": expected}))
    first, second = page.locator(".heatmap").all()
    second.locator(".channel:not(:empty)").wait_for()
    assert (
        first.locator(".channel").inner_text()
        == "Slice [1, 2, :, :] is beyond the limit; 3 of 20 slices are beyond the limit"
    )
    visited = []
    for key in "nnnppw":
        page.keyboard.press(key)
        visited.append(int(first.locator("input").input_value()))
    assert visited == [17, 3, 12, 3, 17, 12]

    first.locator("input").fill("4")
    assert "is the same" in first.locator(".channel").inner_text()
    assert page.evaluate(COLOURED)[0] == 0
    first.get_by_role("button", name="previous").click()
    assert page.evaluate(COLOURED)[0] > 0

    second.focus()
    page.keyboard.press("n")
    assert [figure.get_attribute("data-channel") for figure in (first, second)] == ["3", "17"]


def test_a_runs_page_shows_each_failure_and_keeps_markup_as_text(visit, suite):
    suite.write(f"""
        @pytest.mark.toy
        @pytest.mark.parametrize("name", [{MARKUP!r}])
        def test_gain(hw, name):
            gain = 2 if hw.info.name == "0" else 6
            kernel, reference = (lambda x: {{name: x * gain}}), (lambda x: {{name: x * 2}})
            hw.check(kernel, inputs=one, reference=reference, trace=False)
    """)
    suite.run("--hw-report=out", "--hw-device=toy:0", "--hw-device=toy:1").assert_outcomes(passed=1, failed=1)
    page = visit(suite.path / "out/index.html")
    assert page.title().startswith("1 of 2 tests failed") and page.locator("img").count() == 0
    assert page.locator(".devices .results > *").all_inner_texts() == ["toy:0 stand-in", "toy:1 stand-in"]
    assert page.locator(".test > summary > code").all_inner_texts() == [f"test_gain[{MARKUP}]"]
    assert page.locator(".test .badge").all_inner_texts() == ["passed", "failed"]
    failure = page.locator(".failure").inner_text()
    for words in (
        f"Output {MARKUP}",
        "Likely cause: scale",
        "Not run: eager-2",
        "ULP distance",
        "--hw-seed 0",
    ):
        assert words in failure

    page.get_by_role("searchbox").fill(MARKUP)
    assert page.locator(".failure").is_visible() and page.locator("img").count() == 0
    page.locator(".test > summary > code").click()
    assert "its own first call" in page.wait_for_selector("details.test[open]").inner_text()


def shown(page, selector):
    return page.locator(f"{selector} >> visible=true").all_inner_texts()


def facts(card):
    lead = card.locator(".failure[open] .facts")
    return dict(zip(lead.locator("dt").all_inner_texts(), lead.locator("dd").all_inner_texts(), strict=True))


def test_a_run_leads_with_its_failures_by_test_and_cause(visit, run_page):
    page = visit(run_page)
    assert page.locator(".group").first.bounding_box()["y"] < 500
    assert [" ".join(title.split()) for title in shown(page, ".group h3")][:2] == [
        "tail test_it.py::test_gate 2 of 46 cases on toy:1",
        "scale test_it.py::test_gate 1 of 46 cases on toy:1",
    ]
    tail, large, relu, verified, drawn = page.locator(".group").all()
    assert tail.locator(".failure[open] > summary").all_inner_texts() == ["test_gate[toy:1-80] smallest"]
    assert "test_gate[toy:1-80]" in facts(tail)["rerun"]
    reproducer = tail.locator(".failure[open] a[href$='repro.py']").get_attribute("href", timeout=1000)
    assert (run_page.parent / unquote(reproducer)).is_file()
    assert "files of 1 failure were left out" in page.locator("header").inner_text()
    assert "Not saved" in facts(large)["note"] and "tensors" not in facts(large)

    assert facts(relu)["fails in"].startswith('round "nan"')
    assert re.search(r"got 0.0 .*expected nan ", facts(relu)["worst"], re.S)
    assert facts(drawn)["example"] == "number=7"
    assert facts(verified)["smallest call"].startswith("x float32 (")
    assert "shapes" in facts(verified)["tried"] and "x must be contiguous" in facts(verified)["declined"]


def test_passes_are_folded_and_the_filter_finds_them(visit, run_page):
    page = visit(run_page)
    assert not shown(page, ".test")
    assert re.search(
        r"44 passed; verify tried \d+ cases, .* declined others in 2 tests", shown(page, ".file")[0]
    )

    box = page.get_by_role("searchbox")
    box.press_sequentially("Right verified")
    assert not shown(page, ".group") and shown(page, ".test > summary > code") == ["test_verified[right]"]
    page.locator(".test > summary >> visible=true").click()
    assert "x must be contiguous" in shown(page, ".coverage")[0]
    box.fill("tail")
    assert len(shown(page, ".group")) == 1
    box.fill("toy:0 failed")
    assert shown(page, ".filter output") == ["Nothing matches."]

    box.fill("112")
    page.locator(".test a:has(.bad) >> visible=true").click()
    assert "1-112" in page.wait_for_selector(".failure[open]:target").inner_text()
    box.fill("")
    assert len(shown(page, ".group")) == 5 and not shown(page, ".test")


def test_on_a_phone_nothing_is_off_the_screen(visit, run_page):
    page = visit(run_page, width=360)
    page.evaluate(UNFOLD)
    assert page.evaluate(OFF_SCREEN) == []
    assert page.locator(".test").first.locator(".device >> visible=true").all_inner_texts() == [
        "toy:0",
        "toy:1",
    ]


def test_the_dark_theme_follows_the_system_and_repaints_the_heatmap(visit, run_page):
    page = visit(run_page)
    brightness = """() => [
      getComputedStyle(document.querySelector(".card")).backgroundColor.match(/\\d+/)[0],
      document.querySelector(".plane").getContext("2d").getImageData(0, 0, 1, 1).data[0],
      255 - getComputedStyle(document.body).color.match(/\\d+/)[0],
    ].map(Number)"""
    assert min(page.evaluate(brightness)) > 200
    page.emulate_media(color_scheme="dark")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert max(page.evaluate(brightness)) < 60


def test_a_cell_that_is_hovered_or_tapped_gives_its_own_index_and_values(visit, tmp_path):
    expected = np.random.default_rng(0).normal(size=(8, 512, 7, 7)).astype(np.float32)
    actual = expected * np.float32(1.000001)
    actual[:, 301] += 5
    actual[5, 301, 0, 6], expected[5, 301, 0, 6] = 100.1, -0.3
    page = visit(page_for(tmp_path, {"x": actual}, {"x": expected}, "--rtol=1e-4", "--atol=0"))
    assert "392 of 200,704 elements are beyond the limit" in page.locator(".facts").inner_text()
    visited = []
    for key in "wnn":
        page.keyboard.press(key)
        visited.append(page.locator(".channel").inner_text().partition(" is ")[0])
    assert visited == [f"Slice [{batches}, 301, :, :]" for batches in ("4..7", "0..3", "4..7")]
    assert (
        page.locator(".pointer").inner_text() == "[5, 301, 0, 6] got 100.1, expected -0.3 (beyond the limit)"
    )

    page.locator(".channels input").fill("3")
    plane = page.locator(".plane")
    side = plane.bounding_box()["width"] / 7
    for point, row, column in ((plane.hover, 2, 4), (plane.tap, 6, 1)):
        point(position={"x": side * (column + 0.5), "y": side * (row + 0.5)})
        reading = page.locator(".pointer").inner_text()
        index, got, due = re.fullmatch(r"(.*) got (.*), expected (.*) \(within the limit\)", reading).groups()
        index = tuple(json.loads(index))
        assert index[1:] == (3, row, column)
        assert (np.float32(got), np.float32(due)) == (actual[index], expected[index])


def test_channels_last_and_every_kind_of_number_read_as_they_are(visit, tmp_path):
    nhwc = np.random.default_rng(0).normal(size=(1, 14, 14, 32))
    pairs = {
        "nhwc": (nhwc + (np.arange(32) == 11), nhwc),
        "int64": (np.int64([2**62 + 1]), np.int64([-5])),
        "uint64": (np.uint64([2**64 - 1]), np.uint64([2**64 - 2])),
        "int32": (np.int32([2**31 - 1]), np.int32([0])),
        "complex": (np.complex64([0.1 - 2j]), np.complex64([1j])),
        "zero": (np.float16(-0.0), np.float16(0)),
        "special": (np.float64([np.nan]), np.float64([-np.inf])),
    }
    page = visit(page_for(tmp_path, *({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))))
    page.set_viewport_size({"width": 1200, "height": 6000})
    page.wait_for_selector(".heatmap:not([data-channel])", state="detached")
    assert (
        page.locator(".channel").inner_text().startswith("Slice [0, :, :, 11] is beyond the limit; 1 of 32")
    )
    assert {text.partition(" (")[0] for text in page.locator(".pointer").all_inner_texts()} > {
        f"[0] got {2**62 + 1}, expected -5",
        f"[0] got {2**64 - 1}, expected {2**64 - 2}",
        f"[0] got {2**31 - 1}, expected 0",
        "[0] got 0.1-2j, expected 0+1j",
        "[0] got -0, expected 0",
        "[0] got nan, expected -inf",
    }


def test_the_operators_page_says_what_is_worse_and_gives_whole_inputs(visit, hwparity, no_child, monkeypatch):  # noqa: F811
    def run(gain, option):
        def wrong_sum(x):
            return (x.sum(-1, dtype=np.float64) * gain).astype(x.dtype)

        monkeypatch.setitem(importlib.import_module("software").PLANTED, "sound", {"sum": wrong_sum})
        return hwparity(
            f"ops --op abs,sum --dtype f32 --device soft:sound --smallest --json --html p.html {option}"
        )

    run(1.01, "--write-known k.toml")
    _, report = run(1.5, "--known k.toml")
    page = visit(Path("p.html").resolve(), width=360, ready="h3")
    assert shown(page, "h3") == ["worse sum float32"]
    assert "at most" in shown(page, ".worse")[0]
    page.evaluate(UNFOLD)
    assert page.evaluate(OFF_SCREEN) == []
    inputs = [deviation["worst"]["inputs"][0] for deviation in report["results"][1]["deviations"]]
    longer = [np.float32(row) for row in inputs if len(row) > 4]
    assert longer
    for row, text in zip(longer, shown(page, ".operand"), strict=True):
        np.testing.assert_array_equal(np.float32(text.strip("[]").split(", ")), row)


@pytest.mark.slow("starts OpenVINO in a child")
def test_on_a_phone_the_blamed_layers_dot_is_on_the_screen(visit, tmp_path, monkeypatch):
    if not find_spec("openvino"):
        pytest.skip("needs OpenVINO")
    from tests.selftest.families.openvino.graphs import ops, perceptron, saved

    monkeypatch.chdir(tmp_path)
    saved(perceptron(), "good.xml")
    saved(perceptron(after={"dense3": ops.negative}), "bad.xml")
    assert main(["layers", "bad.xml", "--reference", "good.xml", "--html", "p.html"]) == 1
    page = visit(tmp_path / "p.html", width=360, ready="circle.blamed")
    dot = page.locator("circle.blamed").bounding_box()
    assert 180 < dot["x"] < 350 and dot["width"] >= 10
    assert page.evaluate(OFF_SCREEN) == []
