"""Each way to an `ok` or a "No regression" that was not earned."""

import csv
import json
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
from msgspec.structs import replace

import bringup
from tests.compatibility.update import STORED
from tests.jobs.matrix.test_matrix import cells, statuses, write_moods
from tests.support import tiny
from tests.support.runtimes import write_model

QUICK = ("--runs", 5, "--warmup", 0)


def junit(folder, tag):
    return [found.get("message") for found in ElementTree.parse(folder / "junit.xml").iter(tag)]


def stored(folder):
    return json.loads((folder / "result.json").read_text())


def set_times(folder, microseconds):
    """As if every run of the stored table had taken so long."""
    result = stored(folder)
    for cell in (cell for row in result["rows"] for cell in row["cells"].values() if cell["latency_us"]):
        cell.update(latency_us=microseconds, samples_us=[microseconds] * 5)
    (folder / "result.json").write_text(json.dumps(result))


@pytest.mark.parametrize(("npu", "flags"), [("lost", []), ("simulated", ["--simulate"])])
def test_a_board_that_lost_its_npu_has_regressed(npu, flags, cli, moody, tmp_path, monkeypatch):
    write_moods(tmp_path / "models", a="behaves")
    assert cli("matrix", "models", *moody, *QUICK, "-o", "before").code == 0
    set_times(tmp_path / "before", 1e6)
    monkeypatch.setenv("MOODY_NPU", npu)
    outcome = cli("matrix", "models", *moody, *QUICK, *flags, "--baseline", "before", "-o", "after")
    assert (outcome.code, "1 regression since" in outcome.stdout) == (1, True)
    assert [message[:6] for message in junit(tmp_path / "after", "failure")] == ["was ok"]


def test_the_same_file_is_slower_or_held(cli, moody, tmp_path):
    write_model(tmp_path / "models" / "a.onnx", behaviour="npu:dawdles cpu:dawdles")
    cli("matrix", "models", *moody, *QUICK, "-o", "before")
    set_times(tmp_path / "before", 1e6)
    held = cli("matrix", "models", *moody, *QUICK, "--baseline", "before")
    assert (held.code, "No regression since the baseline." in held.stdout) == (0, True)
    set_times(tmp_path / "before", 100)
    slower = cli("matrix", "models", *moody, *QUICK, "--baseline", "before", "--json")
    assert (slower.code, {change["kind"] for change in slower.json["changes"]}) == (1, {"slower"})
    few = cli("matrix", "models", *moody, "--runs", 2, "--baseline", "before")
    assert ("No regression" in few.stdout, "5 runs or more" in few.stdout) == (False, True)


@pytest.mark.parametrize(
    ("what", "flags"),
    [
        ("shapes", ["--shape", "2,3,16,16"]),
        ("threads", ["--threads", 2]),
        ("options", ["--option", "mode=burst"]),
        ("variables", ["--env", "MODE=burst"]),
        ("inputs", ["--inputs", "x.npy"]),
        ("file", []),
    ],
)
def test_unlike_cells_are_not_compared_as_if_alike(what, flags, cli, moody, tmp_path):
    write_model(tmp_path / "models" / "a.onnx", batch="N")
    np.save(tmp_path / "x.npy", tiny.normal(1, 3, 16, 16))
    cli("matrix", "models", *moody, *QUICK, "-o", "before")
    set_times(tmp_path / "before", 1e6)
    if what == "file":
        write_model(tmp_path / "models" / "a.onnx", batch="N", width=4)
    outcome = cli("matrix", "models", *moody, *QUICK, *flags, "--baseline", "before", "-o", "after")
    result = stored(tmp_path / "after")
    assert [change for change in result["changes"] if change["device"] == "npu"] == []
    assert f"in its {what} (" in result["uncompared"][-1]["reason"]
    assert ("No regression" in outcome.stdout, "baseline; not compared: " in outcome.stdout) == (False, True)
    assert "not compared" in junit(tmp_path / "after", "skipped")[-1]


def test_a_baseline_of_other_models_holds_nothing(cli, moody, tmp_path):
    cli("matrix", write_moods(tmp_path / "old", a="behaves"), *moody, *QUICK, "-o", "before")
    folder = write_moods(tmp_path / "new", b="behaves")
    outcome = cli("matrix", folder, *moody, *QUICK, "--baseline", "before", "-o", "after")
    assert (outcome.code, "No cell could be compared" in outcome.stdout) == (1, True)
    assert len(junit(tmp_path / "after", "failure")) == 1


def test_a_result_of_the_first_release_serves_as_a_baseline(cli, tmp_path):
    (name, *_) = (row.model for row in bringup.load(STORED / "matrix.1.json").rows if row.cells["cpu"].status == "ok")
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / name).write_bytes(b"damaged")
    outcome = cli("matrix", "models", "--baseline", STORED / "matrix.1.json", "--json")
    assert (outcome.code, "fails" in [change["kind"] for change in outcome.json["changes"]]) == (1, True)


@pytest.mark.parametrize(("mood", "npu", "code"), [("behaves", "real", 0), ("halves", "real", 1), ("", "lost", 1)])
def test_require_wants_every_model_ok(mood, npu, code, cli, moody, tmp_path, monkeypatch):
    monkeypatch.setenv("MOODY_NPU", npu)
    folder = write_moods(tmp_path / "models", a=mood)
    assert cli("matrix", folder, *moody, *QUICK, "-o", "before").code == 0
    outcome = cli("matrix", folder, *moody, "--runs", 1, "--require", "NPU", "--baseline", "before", "-o", "out")
    assert (outcome.code, len(junit(tmp_path / "out", "failure"))) == (code, code)
    assert ("1 of 1 not ok" if code else "all are ok") in outcome.stdout
    assert bringup.matrix(resume=tmp_path / "before", require="npu").has_finding == bool(code)


def test_require_adds_its_column_and_knows_its_devices(cli, tmp_path):
    write_model(tmp_path / "models" / "a.onnx")
    assert bringup.matrix(tmp_path / "models", require="dsp", runs=1).has_finding
    assert "--require" in cli("matrix", "models", "--require", "tpu").stderr


def test_nan_and_missing_outputs_are_never_ok(cli, moody, tmp_path):
    write_moods(tmp_path / "models", both="overflows cpu:overflows", missing="forgets")
    outcome = cli("matrix", "models", *moody, *QUICK, "--json")
    assert (outcome.code, statuses(outcome.json)) == (1, {"both.onnx": ("wrong",) * 2, "missing.onnx": ("wrong", "ok")})
    assert [cell["reason"][:21] for cell in cells(outcome.json).values()] == [
        "output 'logits' is Na",
        "output 'logits' is mi",
    ]
    assert [row["speedup"] for row in outcome.json["rows"]] == [None, None]


@pytest.mark.parametrize("nodes", ["a = Abs(x) b = Neg(a) y = Sqrt(b)", "a = Sub(x, x) y = Log(a)"])
def test_a_model_that_gives_no_numbers_on_the_cpu_is_wrong(nodes, cli, tmp_path):
    outcome = cli("matrix", tiny.write(tmp_path / "m.onnx", f"(float[8] x) => (float[8] y) {{{nodes}}}"), *QUICK)
    assert (outcome.code, "CPU, 1 gave wrong" in outcome.stdout, "--inputs" in outcome.stdout) == (1, True, True)


def test_the_headline_says_what_ok_does_not_vouch_for(cli, moody, tmp_path):
    write_moods(tmp_path / "models", silent="forgets cpu:forgets", vague="conceals")
    outcome = cli("matrix", "models", *moody, *QUICK, "-o", "out")
    assert "the outputs of 1 were not checked; for 1 the runtime did not say where" in outcome.stdout
    assert 'class="banner warn"' in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("kept", [0, 1])
def test_an_unfinished_run_says_so_in_every_export(kept, moody, tmp_path):
    whole = bringup.matrix(write_moods(tmp_path / "models", a="behaves", b="behaves"), runtime="moody", runs=1)
    folder = replace(whole, complete=False, rows=whole.rows[:kept]).save(tmp_path / "out")
    for name in ("matrix.md", "matrix.csv", "junit.xml", "report.html"):
        assert f"nfinished: {kept} of 2 rows" in (folder / name).read_text()
    assert len(junit(folder, "error")) == 1


def test_a_resumed_run_keeps_no_row_of_other_inputs(moody, tmp_path):
    np.save(tmp_path / "x.npy", tiny.normal(1, 3, 16, 16))
    whole = bringup.matrix(write_moods(tmp_path / "models", a=""), runtime="moody", runs=3, inputs=tmp_path / "x.npy")
    stopped = replace(whole, complete=False).save(tmp_path / "out")
    assert bringup.matrix(resume=stopped).rows == whole.rows
    np.save(tmp_path / "x.npy", tiny.normal(1, 3, 16, 16, seed=1))
    assert bringup.matrix(resume=stopped).rows != whole.rows


def test_a_model_of_an_unsupported_format_gets_a_row(cli, tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    for name in ("yolo.rknn", "net.HEF", "input_0.pb", "labels.txt"):
        (folder / name).write_bytes(b"\x89 some bytes")
    with zipfile.ZipFile(tmp_path / "inner.zip", "w") as inner:
        inner.write(write_model(tmp_path / "a.onnx"), "a.onnx")
    with zipfile.ZipFile(folder / "outer.zip", "w") as outer:
        outer.write(tmp_path / "inner.zip", "inner.zip")
    alone = cli("matrix", folder, "--json")
    assert (alone.code, list(statuses(alone.json))) == (1, ["net.HEF", "outer.zip/inner.zip", "yolo.rknn"])
    assert ".rknn format is not supported" in cells(alone.json)["yolo.rknn"]["reason"]
    shutil.copy(tmp_path / "a.onnx", folder)
    beside = cli("matrix", folder, *QUICK)
    assert (beside.code, "1 of 4 models ran" in beside.stdout) == (0, True)
    assert cli("matrix", folder, *QUICK, "--require", "cpu").code == 1


@pytest.mark.parametrize("shape", ["1,3,99,99", "imgae=1,3,16,16", "sequence=8"])
def test_a_shape_that_fits_no_model_is_an_error(shape, cli, tmp_path):
    write_model(tmp_path / "models" / "a.onnx", batch="N")
    outcome = cli("matrix", "models", "--shape", shape)
    assert (outcome.code, f"{shape} fits no model" in outcome.stderr, "a.onnx" in outcome.stderr) == (2, True, True)


def test_boards_stand_side_by_side(cli, ssh_board, tmp_path):
    write_model(tmp_path / "models" / "a.onnx")
    outcome = cli("matrix", "models", "--target", "local", *ssh_board.flags, *QUICK, "-o", "out")
    (line,) = (line for line in outcome.stdout.splitlines() if line.startswith("a.onnx  "))
    assert (line.count(" ms"), line.count("unavailable")) == (2, 2)
    assert f"{ssh_board.url}: No NPU was available" in outcome.stdout
    with (tmp_path / "out" / "matrix.csv").open() as stream:
        assert [(row["target"], row["run"]) for row in csv.DictReader(stream)] == [
            ("local", "complete"),
            (ssh_board.url, "complete"),
        ]
