"""What a comparison looks like in a terminal, in a spreadsheet and in real Chromium."""

import csv
import io

import numpy as np
import pytest
from msgspec.structs import replace
from rich.console import Console

import bringup
from bringup.core.results.base import Failure
from bringup.core.results.compare import (
    Channels,
    CompareResult,
    Element,
    Examination,
    Histograms,
    Layer,
    Metrics,
    Output,
    Side,
    Suspect,
    Unpaired,
    WorstSample,
)
from bringup.report.compare import files, show, show_details
from bringup.report.kinds import write_folder
from bringup.report.terminal import THEME
from bringup.report.text import csv_text
from tests.support.charts import tip
from tests.support.commands import HOSTILE
from tests.support.tiny_pairs import compare_texts


def chain(count, culprit=None, name="/block.{}/Conv".format):
    def layer(index):
        broken = culprit is not None and index >= culprit
        return Layer(
            reference=name(index),
            candidate=name(index),
            nodes=[name(index)],
            op="Conv",
            status="suspect" if index == culprit else "inherited" if broken else "ok",
            metrics=Metrics(cosine=0.9 if broken else 0.999999, sqnr_db=7.5 if broken else 60.0, max_abs=0.25),
            own_sqnr_db=7.25 if index == culprit else 70.0 + index % 7,
            expected_sqnr_db=50.0,
            upstream=[index - 1] if index else [],
            worst_sample=WorstSample(index=1, sqnr_db=5.0),
            histograms=Histograms(low=0, high=1, reference=[index + 1, 2], candidate=[3, 4]),
            channels=Channels(axis=1, count=3, own=True, sqnr_db=[60.0, None, 3.0]),
            reference_time_us=200.0,
            candidate_time_us=50.0 + index,
        )

    layers = [layer(index) for index in range(count)]
    suspect = {"cause": "weights", "evidence": "Two filters are swapped.", "remedy": "Convert it again."}
    return CompareResult(
        verdict="pass" if culprit is None else "fail",
        reference=Side(path="models/float.onnx"),
        candidate=Side(path="models/half.onnx"),
        coverage=1.0,
        samples=2,
        sample_names=["cat.jpg", "dog.jpg"],
        selected_metrics=["cosine", "max_abs", "sqnr_db"],
        layers=layers,
        outputs=[Output(name=name(count - 1), metrics=layers[-1].metrics, top1_agreement=0.5, decisions=2)],
        suspects=[] if culprit is None else [Suspect(nodes=[name(culprit)], layer=culprit, **suspect)],
    )


def hostile():
    result = chain(3, 1, f"{HOSTILE}{{}}".format)
    element = Element(index=[0, 2], reference=1.0, candidate=None, abs_error=None, rel_error=None)
    return replace(
        result,
        candidate=Side(path=HOSTILE),
        inputs=HOSTILE,
        reasons=[HOSTILE],
        sample_names=[HOSTILE] * 2,
        layers=[replace(layer, op=HOSTILE, reason=HOSTILE, precision=HOSTILE) for layer in result.layers],
        suspects=[replace(result.suspects[0], evidence=HOSTILE, remedy=HOSTILE)],
        unpaired=Unpaired(reference=[HOSTILE]),
        examined=[Examination(layer=1, by_abs_error=[element])],
    )


def crashed():
    failure = Failure(stage="loading", cause="killed by SIGSEGV", remedy="try another runtime", log="first\nlast words")
    return CompareResult(verdict="fail", reference=Side(path="a.onnx"), candidate=Side(path="b.onnx"), failure=failure)


def printed(result, width=160):
    console = Console(file=io.StringIO(), width=width, theme=THEME, markup=False, highlight=False)
    show(result, console)
    show_details(result, console)
    return console.file.getvalue()


@pytest.fixture
def browse(open_report, tmp_path):
    def open_result(result):
        write_folder(result, tmp_path)
        return open_report(tmp_path / "report.html")

    return open_result


def test_the_terminal_leads_with_the_verdict_and_stays_short():
    lines = printed(chain(5000, 3210), width=80).splitlines()
    assert lines[:5] == [
        "FAIL  half.onnx departs from float.onnx at /block.3210/Conv.",
        "",
        "1. /block.3210/Conv: the weights differ (weights)",
        "   Two filters are swapped.",
        "   Try: Convert it again.",
    ]
    assert len(lines) < 35
    rows = {cells[0]: cells[1:] for cells in map(str.split, lines) if cells}
    assert rows["3210"][:6] == ["/block.3210/Conv", "Conv", "suspect", "7.2", "50.0", "7.5"]
    assert {"3209", "3211"} <= rows.keys()


def test_a_pass_is_not_overstated():
    partial = replace(chain(4), coverage=0.3, unpaired=Unpaired(reference=["lost"]))
    first, second, *rest = printed(partial).splitlines()
    assert first.startswith("PASS")
    assert second.startswith("Only 30% of the reference's nodes")
    assert "Unpaired: 1 in the reference (lost)" in rest
    assert printed(replace(chain(4), complete=False)).startswith("UNFINISHED")


def test_a_crash_is_shown_with_its_log(browse):
    for text in (printed(crashed()), browse(crashed()).inner_text("#verdict")):
        assert all(part in text for part in ("FAIL", "SIGSEGV", "try another runtime", "last words"))


def test_the_csv_has_every_layer_in_full():
    rows = list(csv.DictReader(io.StringIO(csv_text(files(chain(40, 7))["layers.csv"]))))
    wanted = {"reference": "/block.7/Conv", "status": "suspect", "own_sqnr_db": "7.25", "worst_sample": "dog.jpg"}
    assert (len(rows), rows[7].items() >= wanted.items(), "kl" in rows[7]) == (40, True, False)


def test_hostile_text_stays_text(browse):
    result = hostile()
    assert "\x1b" not in printed(result)
    assert "[bold]$(touch pwned)" in printed(result)
    assert "NaN or Inf" in printed(result)
    cells = [
        cell for table in files(result).values() for row in csv.reader(io.StringIO(csv_text(table))) for cell in row
    ]
    assert not any(cell.startswith("=") or "\x1b" in cell for cell in cells)
    page = browse(result)
    assert "<img src=x" in tip(page, "#network", "Home")
    assert "<img src=x" in page.inner_text("#layer-title")
    assert page.locator("img").count() == 0


def test_layers_without_figures_say_why(browse):
    outcomes = {"identical": "exact", "nonfinite": "NaN", "shape_mismatch": "shape", "unreadable": "-"}
    layers = [Layer(reference=outcome, candidate="", outcome=outcome) for outcome in outcomes]
    result = replace(chain(1), layers=layers, outputs=[], method="error-growth")
    page = browse(result)
    for index, (outcome, word) in enumerate(outcomes.items()):
        assert [str(index), outcome, "ok", word] in [line.split() for line in printed(result).splitlines()]
        page.click(f"#layers tr[data-index='{index}']")
        assert page.locator("#layers [aria-selected=true] td").all_text_contents() == [f"{index}{outcome}", "ok", word]


def test_a_layers_type_is_that_of_the_candidates_tensor(tmp_path):
    for side, floats in (("reference", "float32"), ("candidate", "float16")):
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "scores.npy", np.linspace(0, 1, 9).astype(floats))
        np.save(tmp_path / side / "labels.npy", np.arange(9, dtype="int32"))
    layers = bringup.compare(tmp_path / "reference", tmp_path / "candidate").layers
    assert {layer.reference: layer.dtype for layer in layers} == {"scores": "float16", "labels": "int32"}


def test_a_clipped_layers_channels_have_the_error_that_the_layer_has(tmp_path):
    text = "(float[1,2,16] x) => (float[1,2,16] y) {{ h = Neg(x) {} }}"
    rounded = text.format("q = QuantizeLinear(h, step, zero) y = DequantizeLinear(q, step, zero)")
    x = np.random.default_rng(0).uniform(-0.9, 0.9, (3, 2, 16)).astype(np.float32)
    x[1, 1] *= 20  # one channel of one sample leaves the range
    np.savez(tmp_path / "samples.npz", x=x)
    constants = {"step": 1 / 127, "zero": np.int8(0)}
    result = compare_texts(tmp_path, text.format("y = Identity(h)"), rounded, tmp_path / "samples.npz", **constants)
    layer = result.layers[-1]
    assert min(layer.channels.sqnr_db) <= layer.own_sqnr_db + 0.05
    assert layer.own_sqnr_db < 5 and result.sample_names[1] == "samples.npz[x][1]"


def test_a_result_displays_in_a_notebook(open_report, tmp_path):
    (tmp_path / "notebook.html").write_text(chain(5, 2)._repr_html_(), encoding="utf-8")
    frame = open_report(tmp_path / "notebook.html").frame_locator("iframe")
    assert "Layer 2" in frame.locator("#layer-title").inner_text()
