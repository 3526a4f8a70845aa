import csv
import json
import os
import random
import shutil
import signal
import zipfile
from xml.etree import ElementTree

import psutil
import pytest

import bringup
from bringup.core.errors import InputError
from bringup.core.progress import silent
from bringup.jobs.matrix.discovery import Search
from bringup.report.matrix import show_details
from bringup.report.terminal import open_console
from tests.support import vendor_programs as stand_ins
from tests.support.boards import wait_until
from tests.support.charts import marks
from tests.support.commands import HOSTILE
from tests.support.runtimes import write_model

QUICK = ("--budget", 0.05, "--threads", 1, "--json")


def statuses(result):
    return {row["model"]: (row["cells"]["npu"]["status"], row["cells"]["cpu"]["status"]) for row in result["rows"]}


def cells(result, device="npu"):
    return {row["model"]: row["cells"][device] for row in result["rows"]}


def write_moods(folder, **behaviours):
    for name, behaviour in behaviours.items():
        write_model(folder / f"{name}.onnx", behaviour=f"npu:{behaviour}")
    return folder


@pytest.fixture
def mixed(samples, tmp_path):
    folder = tmp_path / "models"
    write_model(folder / "deep" / "er" / "split.onnx", batch="N", external=True)
    shutil.copy(samples / "tflite" / "kws_ref_model.tflite", folder / "float-by-name.data")
    for name in ("caffe/det1.prototxt", "caffe/det1.caffemodel", "caffe/det1_input.npy", "caffe/README.md"):
        shutil.copy(samples / name, folder)
    shutil.copy(samples / "qualcomm" / "tiny" / "tiny.ctx.bin", folder)
    with zipfile.ZipFile(folder / "packed.onnx.zip", "w") as archive:
        archive.write(samples / "qualcomm" / "tiny" / "tiny_qdq.onnx", "model.onnx")
    (folder / "cut.tflite").write_bytes((samples / "tflite" / "ad01_int8.tflite").read_bytes()[:3000])
    (folder / "deep" / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.onnx")
    return folder


def test_a_mixed_folder_gives_a_whole_table_here_and_over_ssh_at_once(cli, mixed, ssh_board, tmp_path, open_report):
    outcome = cli("matrix", mixed, "--target", "local", *ssh_board.flags, "-o", "out", *QUICK)
    assert outcome.code == 1
    for target in ("local", ssh_board.url):
        rows = {row["model"]: row for row in outcome.json["rows"] if row["target"] == target}
        assert statuses({"rows": rows.values()}) == {
            "cut.tflite": ("fail", "fail"),
            "det1.prototxt": ("unavailable", "ok"),
            "float-by-name.data": ("unavailable", "ok"),
            "packed.onnx.zip/model.onnx": ("unavailable", "ok"),
            "tiny.ctx.bin": ("unavailable", "unavailable"),
            "deep/er/split.onnx": ("unavailable", "ok"),
        }
        described = [rows["float-by-name.data"][name] for name in ("runtime", "input_shape", "variant")]
        assert described == ["litert", [1, 49, 10, 1], "quantized_8bit"]
        assert "batch size was set to 1" in rows["deep/er/split.onnx"]["notes"][0]
        assert all(cell["reason"] or cell["latency_us"] for row in rows.values() for cell in row["cells"].values())
    counts = ElementTree.parse(tmp_path / "out" / "junit.xml").getroot().attrib
    assert (counts["tests"], counts["failures"], counts["skipped"]) == ("24", "4", "12")
    assert "| input shape | precision | local: NPU | local: CPU |" in (tmp_path / "out/matrix.md").read_text()
    page = open_report(tmp_path / "out" / "report.html")
    assert marks(page, "#times") == 8
    page.locator("#matrix a").first.click()
    assert "truncated" in page.locator("details[open]").inner_text()
    assert ssh_board.leftovers() == []


def test_the_simulator_tells_each_kind_of_fallback(cli, simulator, samples, tmp_path):
    names = (
        "tiny_qdq.onnx",
        "tiny_hardmax.onnx",
        "tiny_dynamic_batch.onnx",
        "tiny_qdq_ctx.onnx",
        "tiny_qdq_ctx_qnn.bin",
    )
    (tmp_path / "models").mkdir()
    for name in names:
        shutil.copy(samples / "qualcomm" / "tiny" / name, tmp_path / "models")
    outcome = cli("matrix", "models", "--simulate", *QUICK)
    found = cells(outcome.json)
    assert (outcome.code, [found[name]["status"] for name in names]) == (1, ["ok", "partial", "fallback", "ok", "ok"])
    assert [(node["name"], "not supported" in node["reason"]) for node in found[names[1]]["on_host"]] == [("odd", True)]
    assert "Hardmax" in found[names[1]]["reason"]
    assert "--shape" in found[names[2]]["reason"]
    assert "--shape image=1,3,16,16" in found[names[2]]["remedy"]
    assert (found[names[2]]["latency_us"], found[names[0]]["outputs_checked"]) == (None, True)
    assert all(cell["simulated"] and cell["speedup"] is None for cell in found.values())


@pytest.mark.parametrize(
    ("batch", "flags", "status", "words"),
    [
        ("N", ["--shape", "2,3,16,16"], "ok", None),
        (None, ["--shape", "image=1,3,16,16"], "ok", None),
        (1, ["--option", "backend_path=/no/libQnnHtp.so"], "fallback", "backend did not start"),
        (1, ["--option", "soc_model=35"], "fail", "create"),
    ],
)
def test_options_on_the_simulator(batch, flags, status, words, cli, simulator, tmp_path):
    write_model(tmp_path / "models" / "m.onnx", batch=batch)
    (cell,) = cells(cli("matrix", "models", "--simulate", *flags, *QUICK).json).values()
    assert cell["status"] == status
    assert words is None or words in cell["reason"]


def test_a_backend_that_fails_in_mid_run_is_not_replaced_by_the_cpu(cli, simulator, tmp_path):
    import onnxruntime_qnn

    write_model(tmp_path / "models" / "m.onnx")
    options = {"dump_qnn_ir_dlc": 1, "dump_qnn_ir_dlc_dir": tmp_path}  # such a session loads, and cannot run
    options["qnn_ir_backend_path"] = f"{onnxruntime_qnn.LIB_DIR_FULL_PATH}/libQnnIr.so"
    flags = [f"--option={key}={value}" for key, value in options.items()]
    (cell,) = cells(cli("matrix", "models", "--simulate", *flags, *QUICK).json).values()
    assert (cell["status"], cell["failure"]["stage"]) == ("fail", "first inference")


def test_each_misbehaviour_costs_one_cell(cli, moody, tmp_path):
    moods = ("behaves", "rounds", "halves", "refuses", "errs", "overflows", "crashes", "hangs")
    folder = write_moods(tmp_path / "models", **{mood: mood for mood in moods})
    outcome = cli("matrix", folder, *moody, "--timeout", 3, *QUICK)
    found = {name.removesuffix(".onnx"): cell for name, cell in cells(outcome.json).items()}
    assert [found[mood]["status"] for mood in moods] == [
        "ok",
        "ok",
        "partial",
        "fallback",
        "wrong",
        "wrong",
        "fail",
        "fail",
    ]
    assert {cell["status"] for cell in cells(outcome.json, "cpu").values()} == {"ok"}
    assert {mood for mood in moods if found[mood]["speedup"]} == {"behaves", "rounds", "halves"}
    assert all(found[mood]["remedy"] for mood in moods[2:])
    assert found["errs"]["remedy"].startswith(
        f"bringup compare {folder}/errs.onnx {folder}/errs.onnx --runtime moody:npu"
    )
    assert (found["crashes"]["failure"]["signal"], found["hangs"]["failure"]["timed_out"]) == ("SIGSEGV", True)
    assert "last words" in found["crashes"]["failure"]["log"]
    assert found["crashes"]["failure"]["log"].count("moody: loading") == 1  # and nothing of the cells before it


def test_a_baseline_fails_only_for_what_got_worse(cli, moody, tmp_path):
    folder = write_moods(tmp_path / "models", a="errs", b="behaves", c="behaves", e="refuses", f="behaves")
    first = cli("matrix", folder, *moody, "-o", "before", *QUICK)
    write_moods(folder, b="crashes", c="halves", e="behaves")
    (folder / "f.onnx").unlink()
    second = cli("matrix", folder, *moody, "--baseline", "before", "-o", "after", *QUICK)
    changes = {change["model"][0]: change["kind"] for change in second.json["changes"] if change["device"] != "cpu"}
    assert changes == {"b": "fails", "c": "falls-back", "e": "improved", "f": "removed"}
    for name in "ce":
        (folder / f"{name}.onnx").unlink()
    third = cli("matrix", folder, *moody, "--baseline", "after", "--runs", 3, *QUICK)  # too few runs to judge speed
    assert (first.code, second.code, third.code) == (1, 1, 0)


def test_an_interrupted_run_goes_on_where_it_stopped(cli, moody, tmp_path):
    folder, pid_file = write_moods(tmp_path / "models", a="behaves", b="hangs"), tmp_path / "pid"
    with cli.start("matrix", folder, *moody, f"--option=pid_file={pid_file}", "-o", "out", *QUICK) as child:
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        assert [row.model for row in bringup.load(tmp_path / "out").rows] == ["a.onnx"]  # a kill would leave this
        child.send_signal(signal.SIGINT)
        stopped = json.loads(child.communicate()[0])
    assert (child.returncode, stopped["complete"], list(statuses(stopped))) == (130, False, ["a.onnx"])
    wait_until(lambda: not psutil.pid_exists(int(pid_file.read_text())))  # it is killed at once, and reaped by init
    assert cli("matrix", "--resume", "out", "--threads", 2).code == 2
    (folder / "b.onnx.released").touch()
    resumed = cli("matrix", "--resume", "out", "--json")
    assert (resumed.code, resumed.json["complete"], resumed.json["rows"][0]) == (0, True, stopped["rows"][0])
    assert statuses(resumed.json) == {"a.onnx": ("ok", "ok"), "b.onnx": ("ok", "ok")}


def test_an_unreachable_target_does_not_cost_the_others_rows(cli, moody, ssh_board, tmp_path):
    folder = write_moods(tmp_path / "models", a="behaves")
    targets = ["--target", f"{ssh_board.url}/proc/none", "--target", "local", "--ssh-config", ssh_board.ssh_config]
    outcome = cli("matrix", folder, *moody, *targets, *QUICK)
    assert (outcome.code, outcome.json["complete"], statuses(outcome.json)) == (3, False, {"a.onnx": ("ok", "ok")})


def test_a_board_on_which_nothing_can_run_is_no_clean_table(cli, tiny_board, tmp_path):
    write_model(tmp_path / "models" / "m.onnx")
    outcome = cli("matrix", "models", *tiny_board.flags, *QUICK)
    assert (outcome.code, statuses(outcome.json)) == (3, {"m.onnx": ("unavailable", "unavailable")})
    assert "--python" in outcome.stderr


def test_without_python_a_board_runs_tflite_through_benchmark_model(cli, tiny_board, samples, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    model = shutil.copy(samples / "tflite" / "pretrainedResnet_quant.tflite", tmp_path / "models")
    log = (samples / "qualcomm" / "benchmark_model" / "qnn_no_nodes.txt").read_text()
    recording = {"log.txt": log, "profile.txt": stand_ins.OPERATOR_PROFILE, "outputs.raw": bytes(10)}
    monkeypatch.setenv("BRINGUP_BENCHMARK_MODEL", str(stand_ins.benchmark_model(tmp_path / "download", recording)))
    (row,) = cli("matrix", "models", *tiny_board.flags, *QUICK).json["rows"]
    assert (row["runtime"], row["cells"]["cpu"]["status"]) == ("benchmark_model", "ok")
    assert row["cells"]["npu"]["status"] == "fallback"
    assert cli("bench", model, *tiny_board.flags, *QUICK).json["runs"][0]["runtime"] == "benchmark_model"


def test_a_program_that_writes_no_outputs_still_gives_a_time(samples, tmp_path):
    program = tmp_path / "benchmark_model"
    program.write_text(f"#!/bin/sh\ncat '{samples}/qualcomm/benchmark_model/qnn_all_nodes.txt'\n")
    model = samples / "tflite" / "kws_ref_model.tflite"
    (row,) = bringup.matrix(model, runtime="benchmark_model", options={"program": str(program)}).rows
    assert [(cell.latency_us, cell.outputs_checked) for cell in row.cells.values()] == [(3345, False)] * 2
    assert any("not checked" in note for note in row.notes)


def test_archives_that_escape_or_explode_are_refused(cli, tmp_path):
    model = write_model(tmp_path / "tiny.onnx").read_bytes()
    (tmp_path / "models").mkdir()
    with zipfile.ZipFile(tmp_path / "models" / "escape.zip", "w") as archive:
        archive.writestr(f"../../../../..{tmp_path}/escaped.onnx", model)
    with (
        zipfile.ZipFile(tmp_path / "models" / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("model.onnx", "w") as member,
    ):
        for _ in range(300):
            member.write(bytes(1 << 20))
    found = cells(cli("matrix", "models", *QUICK).json, "cpu")
    assert "limit" in found["bomb.zip"]["reason"]
    assert "outside" in found["escape.zip"]["reason"]
    assert not (tmp_path / "escaped.onnx").exists()


def test_damaged_archives_are_rows_and_never_errors(tmp_path):
    with zipfile.ZipFile(tmp_path / "sound.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_model(tmp_path / "tiny.onnx"), "model.onnx")
    sound, chance = (tmp_path / "sound.zip").read_bytes(), random.Random(0)
    for folder in ("models", "scratch"):
        (tmp_path / folder).mkdir()
    for index in range(100):
        damaged = bytearray(sound[: chance.choice([len(sound), chance.randrange(8, len(sound))])])
        for _ in range(3):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        (tmp_path / "models" / f"{index}.onnx.zip").write_bytes(damaged)
    found = Search(tmp_path / "scratch", silent).models(tmp_path / "models")
    assert sum(model.problem is not None for model in found) > 80


@pytest.mark.parametrize("folder", ["empty", "absent"])
def test_a_folder_without_models_is_bad_input(folder, cli, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "notes.txt").write_text("no model")
    outcome = cli("matrix", folder)
    assert (outcome.code, folder in outcome.stderr) == (2, True)
    with pytest.raises(InputError):
        bringup.matrix(tmp_path / folder)


def test_hostile_names_stay_text_and_the_table_fits(cli, moody, tmp_path, open_report):
    write_model(tmp_path / "models" / f"{HOSTILE.replace('/', '')}.onnx", behaviour="npu:errs")
    outcome = cli("matrix", "models", *moody, "--budget", 0.05, "-o", "out")
    assert "\x1b" not in outcome.stdout
    assert open_report(tmp_path / "out" / "report.html").locator("img").count() == 0
    assert ElementTree.parse(tmp_path / "out" / "junit.xml").find(".//failure").get("type") == "wrong"
    with (tmp_path / "out" / "matrix.csv").open() as stream:
        assert next(csv.DictReader(stream))["model"].startswith("'=")
    console = open_console()
    console.width = 60
    with console.capture() as shown:
        show_details(bringup.load(tmp_path / "out"), console)
    table = shown.get().partition("\n\n")[0]
    assert max(map(len, table.splitlines())) <= 60
    assert "wrong" in table
