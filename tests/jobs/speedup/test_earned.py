"""Each way to a `faster` or an "output checked" that was not earned."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import bringup
from bringup.core.progress import silent
from bringup.core.results.speedup import Cell, Experiment, SpeedupResult, Trial, Variant
from bringup.jobs.speedup.pipeline import Pipeline
from bringup.jobs.speedup.subject import Timing
from bringup.jobs.speedup.text_pattern import TextPattern
from bringup.report.speedup.text import headline
from tests.support import tiny
from tests.support.programs import QUICK, taking, verdicts
from tests.support.runtimes import write_model


@pytest.fixture
def compare(tmp_path):
    def run(baseline, variant, **settings):
        commands = [taking(2, baseline), taking(1, variant)]
        return bringup.speedup(commands=commands, timer_file="time.json", directory=tmp_path, **settings)

    return run


@pytest.mark.parametrize(
    ("baseline", "variant"),
    [
        ("echo done; echo sum 42 >&2", "echo done; echo sum 0 >&2"),
        ("echo done", "echo done; echo no memory, skipping the work >&2"),
        ("echo done; echo 42,1000$$", "echo done; echo 41,1000$$"),
        ("echo done; echo sum=42/ns=$$", "echo done; echo sum=41/ns=$$"),
        ("echo done; echo 42 $(seq $(wc -l < .runs)) end; echo >> .runs", "echo done; echo 41 1 end"),
        ("echo done; echo norm 0.$$", "echo done; echo norm nan"),
        ("echo 42", "echo >> .runs; test $(wc -l < .runs) = 6 && echo 41 || echo 42"),
        ("echo 42", "test -e .cache && exit; touch .cache; echo 42"),
    ],
)
def test_a_wrong_answer_is_found_wherever_and_whenever_it_is_printed(compare, tmp_path, baseline, variant):
    (tmp_path / ".runs").write_text("\n")
    result = compare(baseline, variant)
    assert (result.comparisons[0].verdict, result.has_finding, result.best) == (
        "wrong-output",
        True,
        [result.variants[0].name],
    )


def test_a_fault_that_comes_late_is_found(compare):
    late = "echo >> .runs; test $(wc -l < .runs) -lt 14 && echo 42 || echo 41"
    (found,) = compare("echo 42", late, min_rounds=20).comparisons
    assert found.verdict == "wrong-output"


def test_a_build_that_is_wrong_at_some_placements_only_is_found(cli):
    by_address = "--flags=-O1 -DA=500 '-DANSWER=(getenv(\"BRINGUP_PADDING\")[0] ? 41 : 42)'"
    assert verdicts(cli("speedup", "main.c", "--flags=-O1", by_address, *QUICK, "--json").json) == ["wrong-output"]


@pytest.mark.parametrize(
    ("baseline", "variant", "settings", "why"),
    [
        ("true", "true", {}, "has no output"),
        ("echo 1", "echo 2", {"check": False}, ""),
        ("echo done; echo 42 > out/sum", "echo done; echo 41 > out/sum", {}, "no --output-file names out/sum"),
        ("echo done", "echo done", {"outputs": ["sum"]}, "the baseline does not write sum"),
        (r"echo done; printf '\1%s' $$ > o", r"echo done; printf '\1' > o", {"outputs": ["o"]}, "o differs between"),
        ("echo done; echo 42,$((100 + $$ % 900))", "echo done; echo 41,100", {}, "--ignore-text"),
        ("echo 42 in 2 s", "echo 42 in 1 s", {}, "--ignore-text"),
        ("echo sum 42 took 2", "echo sum 41 took 1", {"ignore_lines": "took"}, "has no output"),
    ],
)
def test_the_headline_says_that_the_output_was_not_checked(compare, tmp_path, baseline, variant, settings, why):
    (tmp_path / "out").mkdir()
    result = compare(baseline, variant, **settings)
    (found,) = result.comparisons
    assert (found.verdict, found.output_checked, why in found.unchecked) == ("faster", False, True)
    assert (headline(result)[0].endswith("its output was not checked"), headline(result)[1]) == (True, "warn")


@pytest.mark.parametrize(
    ("baseline", "variant", "settings", "tone"),
    [
        ("echo 42; echo 7 >&2", "echo 42; echo 7 >&2", {}, "good"),
        ("echo 42; echo a >&2", "echo 42; echo b >&2", {"ignore_stderr": True}, "good"),
        ("echo sum 42 took 2", "echo sum 42 took 1", {"ignore_text": r"took \d+"}, "good"),
        ("echo 42,1000$$", "echo 42,1000$$", {}, "warn"),
        ("echo 42; echo 1.$$ms >&2", "echo 42; echo 8$$µs >&2", {}, "warn"),
        ("echo 42; echo real 1m0.$$s", "echo 42; echo real 0m9.$$s", {}, "warn"),
    ],
)
def test_a_sound_variant_is_faster_and_checked(compare, baseline, variant, settings, tone):
    result = compare(baseline, variant, **settings)
    assert (result.comparisons[0].verdict, result.comparisons[0].output_checked) == ("faster", True)
    assert (headline(result)[1], "part of the output" in headline(result)[0]) == (tone, tone == "warn")


@given(
    st.sampled_from([*",;:|/=_#@([ \t", '","', " in "]),
    st.integers(0, 10**6),
    st.booleans(),
    st.sampled_from(["", "ms"]),
)
def test_a_time_hides_no_answer_beside_it(between, answer, time_first, unit):
    def line(answer, time):
        return [between.join([str(answer), f"{time}{unit}"][:: -1 if time_first else 1]).encode()]

    pattern = TextPattern([line(answer, 1234), line(answer, 99.5)], None)
    assert pattern.checks_something(figures_only=True)
    assert (pattern.first_difference(line(answer, 7)), bool(pattern.first_difference(line(answer + 1, 7)))) == (
        None,
        True,
    )


def test_a_gain_beside_a_wrong_answer_or_an_open_question_is_no_green_headline(compare):
    result = compare("echo 42 # {dataset}", "test {dataset} = one && echo 42 || echo 41", datasets=["one", "two"])
    assert [found.verdict for found in result.comparisons] == ["faster", "wrong-output"]
    assert headline(result)[1] == "bad"
    gain, wrong = result.comparisons
    assert (
        "not decided on 1" in headline(replace(result, comparisons=[gain, replace(wrong, verdict="inconclusive")]))[0]
    )
    assert headline(replace(result, complete=False))[0].startswith("Unfinished")


def replayed(*series, **settings):
    """An experiment in which each variant takes the given times, after its two runs of warm-up."""
    times = [iter([1, 1, *one]) for one in series]
    trial = Trial(dataset="", cells=[Cell() for _ in series])
    prepared = SimpleNamespace(trial=trial, run=lambda variant, placement, padding: Timing(next(times[variant])))
    variants = [Variant(name=str(number)) for number in range(len(series))]
    subject = SimpleNamespace(
        variants=variants, datasets=[""], sources=[], versions={}, notes=[], prepare=lambda *_: nullcontext(prepared)
    )
    pipeline = Pipeline(SpeedupResult(experiment=Experiment(seed=0, **settings)), subject, silent, lambda _: None)
    pipeline.run()
    return pipeline.result(complete=True)


def test_a_speedup_that_is_not_the_ratio_of_the_medians_says_why():
    assert replayed([2000] * 20, [1000] * 20).comparisons[0].reason == ""
    baseline = [2000] * 14 + [6000] * 46  # the load rises once the quick variant has stopped running
    undecided = [time * (1.2 if number % 2 else 0.8) for number, time in enumerate(baseline)]
    early = replayed(baseline, [1000] * 60, undecided, repeat=60).comparisons[0]
    assert (early.speedup, "gives 6x, but the verdict used only" in early.reason) == (pytest.approx(2), True)
    (mixed,) = replayed([100, 1000, 1100] * 3, [90, 200, 1000] * 3, repeat=9).comparisons
    assert "the median of each round's own ratio" in mixed.reason


SUM = "(float[1,16] x) => (float[1,16] y, int64[1] top) {y = Add(x, x) top = ArgMax<axis=1, keepdims=0>(x)}"


def checked(tmp_path, variant, baseline=SUM, **settings):
    samples = np.abs(tiny.normal(40, 16))
    samples[37, 5] = -0.5
    np.save(tmp_path / "x.npy", samples)
    models = [tiny.write(tmp_path / name, text) for name, text in (("a.onnx", baseline), ("b.onnx", variant))]
    return bringup.speedup(models=models, datasets=[tmp_path / "x.npy"], repeat=1, **settings).comparisons[0]


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        (SUM.replace("y = Add(x, x)", "r = Relu(x) y = Add(r, x)"), "on sample 38 of 40"),
        (SUM.replace("y = Add(x, x)", "r = Sqrt(x) s = Mul(r, r) y = Add(s, x)"), "NaN or Inf in 1 places"),
        (SUM.replace("ArgMax", "ArgMin"), "output 'top' differs"),
        (SUM.replace(", int64[1] top", ""), "output 'top' is missing"),
        (SUM.replace("Add(x, x)", "ReduceMax(x)").replace("[1,16] y", "[1,1] y"), "has the shape [1, 1]"),
    ],
)
def test_a_model_is_right_on_every_sample_and_output(tmp_path, variant, reason):
    found = checked(tmp_path, variant)
    assert (found.verdict, reason in found.reason) == ("wrong-output", True)


def test_a_stopwatch_that_takes_no_other_inputs_is_loaded_for_each_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("bringup.jobs.speedup.models._TakesFeeds", type(None))
    np.save(tmp_path / "x.npy", np.array([[1], [-1]], "f"))
    models = [
        tiny.write(tmp_path / f"{op}.onnx", f"(float[1,1] x) => (float[1,1] y) {{y = {op}(x)}}")
        for op in ("Abs", "Relu")
    ]
    (found,) = bringup.speedup(models=models, datasets=[tmp_path / "x.npy"], repeat=1).comparisons
    assert "on sample 2 of 2" in found.reason


def test_renamed_and_reordered_outputs_are_checked_and_samples_can_be_limited(tmp_path):
    renamed = (
        "(float[1,16] x) => (int64[1] a, float[1,16] b) {r = Relu(x) b = Add(r, x) a = ArgMax<axis=1, keepdims=0>(x)}"
    )
    found = checked(tmp_path, renamed, samples=30)
    assert (found.verdict, found.output_checked) == ("inconclusive", True)


@pytest.mark.parametrize(("nodes", "why"), [("y = Sub(x, x)", "zero"), ("n = Neg(x) y = Sqrt(n)", "NaN")])
def test_outputs_that_hold_no_answer_check_nothing(tmp_path, nodes, why):
    text = f"(float[1,16] x) => (float[1,16] y) {{{nodes}}}"
    found = checked(tmp_path, text, text)
    assert (found.output_checked, why in found.unchecked) == (False, True)


def test_the_values_of_a_runtime_option_are_variants(cli, moody, tmp_path):
    write_model(tmp_path / "m.onnx")
    modes = [f"--option=mode={mode}" for mode in ("saver", "burst", "reckless")]
    result = cli("speedup", "--model=m.onnx", *moody, *modes, "--option=fixed=1", "--json", "-o", "out").json
    assert [(one["variant"], one["verdict"]) for one in result["comparisons"]] == [
        ("mode=burst", "faster"),
        ("mode=reckless", "wrong-output"),
    ]
    assert result["experiment"]["options"] == {"fixed": "1"}
    assert cli("speedup", "--resume", "out", "--json").json["comparisons"] == result["comparisons"]


def test_a_dead_channel_is_wrong_however_good_the_rest(tmp_path):
    text = "(float[1,200,5] x) => (float[1,200,5] y) {y = Mul(x, k)}"
    models = [tiny.write(tmp_path / f"{last}.onnx", text, k=[6000.0] * 4 + [last]) for last in (1, 0)]
    (found,) = bringup.speedup(models=models, repeat=1).comparisons
    assert (found.verdict, "channel" in found.reason) == ("wrong-output", True)
