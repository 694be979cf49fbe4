"""The pages, in headless Chromium."""

import os
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import safetensors.numpy  # noqa: F401  (native, so it must outlive pytester's in-process runs)

from pytest_hwparity.cli import main

MARKUP = "</script>\"'><img src=x onerror=document.title=1>{{7*7}}"

# The pixels of the first heatmap that are neither background nor the grey ring, and their middle.
COLOURED = """() => {
  const canvas = document.querySelector(".plane"), found = [];
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < data.length; at += 4) if (data[at] - data[at + 1] > 30) found.push(at / 4);
  const middle = found[found.length >> 1];
  return [found.length, (middle % canvas.width) / canvas.width, middle / canvas.width / canvas.height];
}"""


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
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))

    def visit(path, width=1200):
        page.set_viewport_size({"width": width, "height": 1600})
        page.goto(path.as_uri())
        page.wait_for_selector(".heatmap[data-channel]")
        return page

    yield visit
    page.close()
    assert not problems


def page_for(folder, actual, expected):
    np.savez(folder / "a.npz", **actual)
    np.savez(folder / "e.npz", **expected)
    assert (
        main(["compare", *(str(folder / name) for name in ("a.npz", "e.npz")), f"--html={folder}/p.html"])
        == 1
    )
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
    assert first.locator(".channel").inner_text() == "Channel [1, 2, :, :] differs; 3 of 20 differ"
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
    assert page.locator(".matrix thead th").all_inner_texts()[1:] == ["toy:0 stand-in", "toy:1 stand-in"]
    assert page.locator(".matrix th[scope=row]").all_inner_texts() == [f"test_gain[{MARKUP}]"]
    assert page.locator(".matrix td .badge").all_inner_texts() == ["passed", "failed"]
    failure = page.locator(".failure").inner_text()
    for words in (
        f"Output {MARKUP}",
        "Likely cause: scale",
        "Not run: eager-2",
        "ULP distance",
        "--hw-seed 0",
    ):
        assert words in failure

    page.locator(".matrix td a").first.click()
    assert "its own first call" in page.wait_for_selector("details.test[open]").inner_text()
