"""What the reports of a comparison cost: to draw in a fresh process, imports included, and to use in Chromium.

Run it as `python -m benchmarks.report.run`.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from playwright.sync_api import sync_playwright

import bringup
from bringup.core.location import SourceLocation
from bringup.jobs.compare.modules import with_modules
from bringup.report.kinds import write_folder

CLICK_GOAL_S, OPEN_GOAL_S, SIZE_GOAL_MB = 0.5, 1, 2  # with 5,000 layers
DISTINCT_LAYERS = 500
WINDOWS, SETTLE_MS = 5, 1000  # a browser goes on starting for a while, which is not the page's time

DRAW = """
import pathlib, sys, time, bringup
result = bringup.load(sys.argv[1])
start = time.process_time()
from bringup.report import compare, screen
compare.files(result), compare.page(result), screen.show_result(result, pathlib.Path())
print(time.process_time() - start, file=sys.stderr)
"""
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
CLICK = """async (selector) => {
    const start = performance.now();
    document.querySelector(selector).click();
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return (performance.now() - start) / 1000;
}"""


def stored(count, folder):
    """A real result, with its layers repeated to the length wanted, too far apart for compression to gain from it."""
    generator = np.random.default_rng(0)
    for index in range(DISTINCT_LAYERS):
        values = generator.standard_normal((1, 64, 4, 4), np.float32)
        for side, array in (("reference", values), ("candidate", values.astype(np.float16) * (1 + (index == 7)))):
            (folder / side).mkdir(parents=True, exist_ok=True)
            np.save(folder / side / f"layer{index}.npy", array)
    result = bringup.compare(folder / "reference", folder / "candidate")
    layers = [
        replace(
            result.layers[index % DISTINCT_LAYERS],
            reference=f"/block.{index}/Conv",
            source=SourceLocation(module=f"blocks.{index // 10}.part{index % 10}"),
        )
        for index in range(count)
    ]
    write_folder(with_modules(replace(result, layers=layers)), folder)
    return folder


def draw_seconds(folder):
    runs = [subprocess.run([sys.executable, "-c", DRAW, folder], capture_output=True, check=True) for _ in range(5)]
    return min(float(run.stderr) for run in runs)


def page_seconds(browser, folder):
    """To open the report in a new window, to sort it, and to show a layer."""
    with browser.new_page() as page:
        page.wait_for_timeout(SETTLE_MS)
        start = time.perf_counter()
        page.goto((folder / "report.html").as_uri(), timeout=0)
        page.wait_for_selector("#channels svg", state="attached", timeout=0)
        page.evaluate(PAINTED)
        opened = time.perf_counter() - start
        targets = ("#layers th:nth-child(2) button", "#layers tr[data-index]")
        return opened, *(page.evaluate(CLICK, target) for target in targets)


def browser_seconds(folder):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        return np.median([page_seconds(browser, folder) for _ in range(WINDOWS)], axis=0)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        usual, large, tenfold = (stored(count, Path(scratch, str(count))) for count in (1000, 5000, 10_000))
        draws = draw_seconds(usual), draw_seconds(tenfold)
        opened, sort, choose = browser_seconds(large)
        size_mb = (large / "report.html").stat().st_size / 1e6
    print("terminal, CSV and HTML: {:.3f} s of CPU time for 1,000 layers, {:.3f} s for 10,000".format(*draws))
    print(f"5,000 layers: {size_mb:.2f} MB, opened by Chromium in {opened:.2f} s")
    print(f"it sorts them in {sort:.2f} s, and shows one in {choose:.2f} s")
    is_slow = draws[1] > 10 * draws[0] or max(sort, choose) > CLICK_GOAL_S or opened > OPEN_GOAL_S
    missed = is_slow or size_mb > SIZE_GOAL_MB
    goals = f"tenfold at most to draw, {SIZE_GOAL_MB} MB, {OPEN_GOAL_S} s to open, {CLICK_GOAL_S} s a click"
    print(f"{'missed' if missed else 'met'} the goals: {goals}")
    return missed


if __name__ == "__main__":
    sys.exit(main())
