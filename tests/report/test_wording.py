"""An answer says each thing once, says how sure it is, and names only flags that the command has."""

import numpy as np
import pytest
from msgspec.structs import replace

from bringup.cli.main import run
from bringup.core.results.bench import DOUBTFUL_RANKING, ROUGH_LAYERS, BenchResult, BenchRun, Latency
from bringup.core.results.compare import CompareResult, Layer, Side, TaskResult
from bringup.core.results.fix import FixResult, Goal, Speed, Standing
from bringup.report import bench
from bringup.report.compare import text as compare_text
from bringup.report.fix import text as fix_text
from bringup.report.text import percent


def compared(task, shape=(1, 384), variant="quantized_8bit", **fields):
    sides = {"reference": Side(path="a.onnx"), "candidate": Side(path="b.onnx", variant=variant)}
    layer = Layer(reference="y", candidate="y", status="ok", outcome="compared", shape=list(shape))
    return CompareResult(**sides, **{"verdict": "pass", **fields}, samples=8, tasks=[task], layers=[layer])


BY_SQNR = TaskResult(name="tensor", guessed=True, passed=True, outputs=["y"])


@pytest.mark.parametrize(
    ("shape", "task"),
    [
        ((1, 384), "embedding"),
        ((2, 9, 384), "embedding"),
        ((1, 512, 1, 1), "embedding"),
        ((1, 21, 32, 32), "segmentation"),
        ((1, 100, 4), ""),
        ((), ""),
    ],
)
def test_a_pass_by_sqnr_names_the_task_that_fits(shape, task):
    assert compare_text.advice(compared(BY_SQNR, shape)).partition("--task ")[2] == task


def test_no_task_is_suggested_for_a_float_model_or_against_the_users_choice():
    assert not compare_text.advice(compared(BY_SQNR, variant="unquantized"))
    assert not compare_text.advice(compared(replace(BY_SQNR, guessed=False)))


def test_a_failure_does_not_repeat_the_value_in_the_headline():
    failures = ["cosine is 0.876, under the limit of 0.9."]
    task = TaskResult(name="embedding", headline="has a cosine of 0.876", limits={"cosine": 0.9}, failures=failures)
    headline = compare_text.headline(compared(task, verdict="fail", reasons=failures))
    assert headline.count("0.876") == 1 and headline.endswith("at least 0.9.")


def test_a_part_is_never_shown_as_the_whole():
    assert [percent(share) for share in (1, 0.9999, 0.5)] == ["100.0%", "99.9%", "50.0%"]


def test_the_verdict_of_bench_doubts_the_layer_times_once():
    warnings = ["the times drifted", f"{ROUGH_LAYERS}: twice the latency", f"{DOUBTFUL_RANKING}: fc"]
    runs = [
        BenchRun(runtime=name, device="cpu", target="local", status="ok", warnings=warnings)
        for name in ("litert", "openvino")
    ]
    verdict = bench.page(BenchResult(model="a.onnx", runs=runs)).partition('class="banner ')[2].partition("<section")[0]
    assert [verdict.count(words) for words in ("the times drifted", ROUGH_LAYERS, DOUBTFUL_RANKING)] == [2, 1, 0]


@pytest.mark.parametrize(("high", "noisy"), [(520, False), (7000, True)])
def test_fix_says_when_its_timing_was_noisy(high, noisy):
    before, speed = Standing(latency_us=Latency(interval=(500, high))), Speed(verdict="slower", speedup=0.7)
    assert ("noisy" in fix_text.speed(FixResult(reference="a", candidate="b", before=before, speed=speed))) == noisy


@pytest.mark.parametrize(("low", "doubted"), [(0.81, True), (0.96, False)])
def test_fix_says_when_its_samples_leave_the_goal_open(low, doubted):
    met = {"goal": Goal(min_top1=0.95), "goal_met": True, "verifying_samples": list("abcdefgh")}
    repair = FixResult(reference="a", candidate="b", before=Standing(top1_interval=(low, 1)), **met)
    assert ("as low as 81%" in fix_text.doubt(repair)) == doubted


@pytest.mark.parametrize(
    ("flag", "value", "wanted"),
    [("--runs", "0", "a whole number of 1 or more"), ("--budget", "nan", "seconds above 0 and up to 1,000,000")],
)
def test_a_number_out_of_range_is_explained_in_words(capsys, flag, value, wanted):
    assert run(["bench", "a.onnx", flag, value]) == 2
    assert f"{wanted}, not {value!r}" in " ".join(capsys.readouterr().err.split())


def test_speedup_gives_the_reason_of_a_failure_on_several_data_sets(cli):
    commands = ["--command", "echo {dataset}", "--command", "exit 3"]
    done = cli("speedup", *commands, "--dataset", "a", "--dataset", "b", "--repeat", "2")
    assert 'Failed: "exit 3". On a: ' in done.stdout


def test_msaccucmp_keeps_to_the_width_of_the_screen(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "50")
    np.save("a.npy", np.arange(64.0))
    np.save("b.npy", -np.arange(64.0))
    assert run(["compat", "msaccucmp", "compare", "-m", "a.npy", "-g", "b.npy"]) == 1
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 50
