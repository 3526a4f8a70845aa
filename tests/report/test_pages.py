"""The pages as a reader uses them, in real Chromium: links, filter, sorting, keyboard and a narrow window."""

import re

import pytest
from msgspec.structs import replace

from bringup.report.kinds import drawer
from bringup.report.speedup.short_names import with_short_names
from bringup.report.triage.timeline import clock_notes
from tests.support import states
from tests.support.charts import marks, tick_labels, tip


@pytest.fixture
def browse(open_report, tmp_path):
    def open_result(result):
        (tmp_path / "report.html").write_text(drawer(result).page(result), encoding="utf-8")
        return open_report(tmp_path / "report.html")

    return open_result


def listed(page):
    return page.eval_on_selector_all("#layers tr[data-index]", "rows => rows.map((row) => Number(row.dataset.index))")


def in_view(page, selector):
    box, window = page.locator(selector).bounding_box(), page.viewport_size
    return 0 <= box["y"] < window["height"] and 0 <= box["x"] < window["width"]


def follow_link(page, pattern):
    """Opens the page's address anew, once it has that pattern."""
    page.wait_for_url(re.compile(pattern))
    address = page.url
    page.goto("about:blank")
    page.goto(address)


def fits_a_phone(page):
    page.set_viewport_size({"width": 400, "height": 700})
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.evaluate("document.documentElement.scrollWidth") <= 400


def test_several_faults_can_be_filtered_sorted_and_sent_as_a_link(browse):
    page = browse(states.several_faults())
    for place in ("#verdict", "#layers [aria-selected=true] .name", "#layer-title"):
        assert "/block.2/Conv" in page.inner_text(place)
    assert "signal-to-quantisation-noise ratio" in page.inner_text("main")
    terms = set(page.locator("#key dt, #more-key dt").all_text_contents())
    assert terms >= {*page.locator("#layers th, #layers .tag").all_text_contents()} - {"status"}

    searches = {"skipped": [11], "uint8": [4], "are empty": [11], "unpaired": [12, 13], "matched cast": [13]}
    for typed, rows in {**searches, "inherited block.6/": [7, 8], "": list(range(14))}.items():
        page.fill("#filter", typed)
        assert listed(page) == rows
    for column in ("layer SQNR", "total SQNR", "cosine", "max abs", "status"):
        page.click(f"#layers th button:text-is('{column}')")
        assert listed(page)[:2] == [6, 9]

    page.fill("#filter", "inherited")
    page.click("#layers tr[data-index='5']")
    follow_link(page, "layer=5")
    assert (page.input_value("#filter"), listed(page)) == ("inherited", [3, 4, 5, 7, 8, 10])
    assert page.inner_text("#layers [aria-sort]") == "status"
    assert page.inner_text("#layer-title").startswith("Layer 5:") and in_view(page, "#layer-title")
    page.click("#layer-reason button:text-is('/block.2/Conv (layer 2)')")
    assert page.inner_text("#layer-reason") == "Two filters are swapped."
    page.evaluate("location.hash = 'layer=12&status=nonsense&sort=%'")
    page.wait_for_selector("#layer-title:has-text('/aux/Gemm')")
    assert "Only in the reference" in page.inner_text("#layer-reason")


def test_the_charts_show_what_was_measured_and_all_works_by_keyboard_on_a_phone(browse):
    page = browse(states.several_faults())
    assert fits_a_phone(page)
    assert (marks(page, "#network [data-name^=layer]"), tick_labels(page, "#network", "y")[-1]) == (9, "no SQNR")
    assert "total SQNR NaN" in tip(page, "#network", *["ArrowRight"] * 7)
    assert "ms" not in "".join(tick_labels(page, "#network-times", "y"))  # one layer takes 90 ms
    assert "off the scale" in page.inner_text("#network-times")

    poor = page.get_attribute("#channels [data-name^=under] .marks", "d")
    heights = [float(bottom) - float(top) for top, bottom in re.findall(r",([\d.]+)H[\d.]+V([\d.]+)", poor)]
    assert 0 < heights[0] < heights[1] < heights[2]  # at -20, -5 and 3 dB
    assert tip(page, "#channels", "End") == "channel 4\nlayer SQNR exact"

    tip(page, "#network", "Home", "Enter")
    assert page.inner_text("#layer-title").startswith("Layer 0:") and in_view(page, "#layer-title")
    page.focus("#viewport")
    for key in ("End", "ArrowUp", "PageUp", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#layer-title").startswith("Layer 2:") and in_view(page, "#layer-title")
    page.press("#layers th button:text-is('time')", "Enter")
    assert listed(page)[0] == 4
    page.evaluate("byId('viewport').scrollIntoView(); byId('viewport').scrollLeft = 1e4")
    assert in_view(page, "#layers tr[data-index='4'] .name")


def test_a_reader_finds_the_way_and_back(browse):
    page = browse(states.several_faults())
    assert "on 2 samples" in page.inner_text("#verdict") and "signal-to-quantisation" in page.inner_text("#verdict")
    assert set(page.locator("#outputs th").all_inner_texts()[1:]) == set(page.locator("#outputs dt").all_inner_texts())
    for jump, target in (("#verdict button >> nth=0", "#layer-title"), ("nav button:text-is('Layers')", "#filter")):
        page.press(jump, "Enter")
        assert in_view(page, target)
        page.go_back()
        page.wait_for_function("() => scrollY === 0")
    assert fits_a_phone(page)
    page.wait_for_selector("#table .sideways")
    page.fill("#filter", "no such layer")
    assert page.is_visible("#no-rows")


def test_5000_layers_fit_in_2_mb_and_can_be_explored(browse, tmp_path):
    page = browse(states.many_layers())
    assert (tmp_path / "report.html").stat().st_size < 2_000_000
    assert "block.3210/" in page.inner_text("#layers [aria-selected=true]")
    assert len(listed(page)) < 50
    assert tip(page, "#network", "+", "+", "Home").startswith("2927:")
    page.locator("#network .rings .marks").click(force=True)
    assert in_view(page, "#layer-title") and page.inner_text("#layer-title").startswith("Layer 3210:")
    page.evaluate("byId('viewport').scrollTop = 1e9")
    assert "from /encoder/block.3210/" in page.inner_text("#layers tr[data-index='4999']")
    page.fill("#filter", "BLOCK.123")
    assert page.inner_text("#count") == "11 of 5,000"


def test_each_tasks_worst_samples(browse):
    page = browse(states.worst_samples())
    assert page.locator("#tasks mark").all_inner_texts() == ["class 3", "class 5", "cat", "hat", " dog", " log"]
    assert page.locator("#tasks dt").all_inner_texts()[:5] == ["agreement", "miou", "f1", "error_rate", "kl"]
    assert page.eval_on_selector_all(".mask", "masks => masks.map((mask) => mask.naturalWidth)") == [2, 2]
    assert page.locator("#tasks .chart-legend").last.locator("span").all_inner_texts() == [
        "class 0",
        "class 1",
        "class 2",
    ]
    picture, box = (page.locator(selector).first.bounding_box() for selector in (".picture:has(.box)", ".box"))
    assert (box["x"] - picture["x"], box["width"]) == pytest.approx((picture["width"] / 4, picture["width"] / 2), abs=1)
    assert fits_a_phone(page)


def test_a_failed_repair(browse):
    page = browse(states.failed_repair())
    assert "under the goal of 30 dB" in page.inner_text("#verdict.bad, #verdict.warn")
    assert (marks(page, "#cost [data-name=before]"), marks(page, "#cost [data-name=after]")) == (9, 12)
    assert "moved to a higher precision" in page.inner_text("#cost")
    assert "- before, 76.0 dB after" in tip(page, "#cost", *["ArrowRight"] * 7, "Enter")
    assert page.inner_text("#layer-title").startswith("Layer 6:")
    assert fits_a_phone(page)


def test_a_decided_speedup(browse):
    page = browse(states.decided_speedup())
    assert tip(page, "#forest", "Home") == "-O2\nfaster: 2x\ninterval 1.9x to 2.1x"
    assert {"faster", "slower", "baseline"} <= set(page.locator(".legend dt").all_inner_texts())
    assert tick_labels(page, "#samples-0", "y")[-1] == "2.5 ms"
    assert tip(page, "#samples-0", *["ArrowRight"] * 10) == "-O0\nround 4: 200 ms"
    page.click("#samples-0 button:text-is('-Os')")
    assert marks(page, "#samples-0") == 40
    assert fits_a_phone(page)


def test_models_are_named_without_the_folder_that_they_share():
    result = states.stored("speedup")
    paths = ["/data/nets/float/a.onnx", "/data/nets/fast/a.onnx"]
    result = replace(
        result,
        experiment=replace(result.experiment, models=paths),
        variants=[replace(variant, name=path) for variant, path in zip(result.variants, paths, strict=False)],
        comparisons=[replace(result.comparisons[0], baseline=paths[0], variant=paths[1], verdict="faster")],
        best=paths[1:],
    )
    shown = with_short_names(result)
    assert [variant.name for variant in shown.variants] == ["float/a.onnx", "fast/a.onnx"]
    assert shown.best == [shown.comparisons[0].variant] == ["fast/a.onnx"]


def test_a_fallback_has_no_time_and_a_models_row_has_a_link(browse):
    page = browse(states.npu_rows())
    assert (marks(page, "#times [data-name=CPU]"), marks(page, "#times [data-name=NPU]")) == (3, 2)
    assert "no node ran on the NPU" in page.inner_text(".banner") and "None" not in page.inner_text(".banner")
    assert fits_a_phone(page)
    page.press("#matrix .bad a", "Enter")
    follow_link(page, "model=text")
    assert "no node ran on the NPU" in page.inner_text("details[open]") and in_view(page, "details[open]")
    tip(page, "#times", "ArrowDown", "ArrowDown", "Enter")
    page.wait_for_url(re.compile("model=yolo"))
    assert "unsupported operator" in page.inner_text("details[open] >> nth=0")


def test_the_time_line_notes_clocks_that_differ(browse):
    page = browse(states.faults_in_two_logs("02:00:03"))
    assert "device.log dates its fault 8 h earlier than host.log" in page.inner_text("#clocks")
    assert tip(page, "#timeline", "End", "Enter").startswith("Time-out")
    page.wait_for_url(re.compile("fault=1"))
    assert fits_a_phone(page)


def test_only_an_offset_that_a_clock_explains_is_noted():
    assert clock_notes(states.faults_in_two_logs("10:00:03", same_fault=True)) == []
    assert clock_notes(states.faults_in_two_logs("10:31:00")) == []
    assert clock_notes(states.faults_in_two_logs("11:31:00", same_fault=True)) == [
        "device.log dates the same fault 1 h 31 min later than host.log does."
    ]


def test_a_long_listing_comes_in_parts_and_its_filter_is_in_the_address(browse):
    result = states.stored("dump")
    page = browse(replace(result, tensors=[replace(result.tensors[0], name=f"t{index}") for index in range(450)]))
    page.click("#more")
    assert page.inner_text("#count") == "450 of 450 tensors; the first 400 are shown"
    page.fill("#filter", "T44")
    follow_link(page, "filter=T44")
    assert page.locator("#tensors tbody tr").count() == 11
    assert fits_a_phone(page)


def test_an_operator_keeps_its_own_nodes_and_not_those_named_after_it(browse):
    result = states.stored("inspect")
    nodes = [replace(result.nodes[0], name=f"Conv{at}", op=op) for at, op in enumerate(["Conv", "ConvTranspose"])]
    page = browse(replace(result, nodes=nodes, operators={"Conv": 1, "ConvTranspose": 1}))
    page.press("button[data-only=Conv]", "Enter")
    follow_link(page, "only=Conv")
    assert page.locator("#nodes td:first-child").all_inner_texts() == ["Conv0"]
