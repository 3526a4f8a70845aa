"""What a repair leaves undone, and `--max-memory`. benchmarks/fix measures the time and the memory themselves."""

from pathlib import Path

import numpy as np
import pytest

import bringup
from bringup.core.memory import TooLittleMemory
from bringup.jobs.fix import cut_model, pipeline, timing
from tests.jobs.compare.test_losses import chain, magnifying_weights
from tests.jobs.fix import test_blocks as blocks
from tests.support import decoders
from tests.support.results import least_memory
from tests.support.tiny import normal, write

pytestmark = pytest.mark.usefixtures("quickly")


@pytest.fixture
def lossy(tmp_path):
    """No layer is broken, and the first one's rounding ruins the output."""
    x = normal(4, 8, 16)
    weights, steps = magnifying_weights(6, x)
    reference = write(tmp_path / "reference.onnx", chain(6, False), **weights)
    candidate = write(tmp_path / "candidate.onnx", chain(6, True), **weights, **steps, zero=np.int8(0))
    return reference, candidate, x


def repair_both_ways(monkeypatch, *arguments, **options):
    """Under the least limit, every cached tensor is on disk. Small models need no windows unless they are made to."""
    roomy, least = bringup.fix(*arguments, **options), least_memory(bringup.fix, *arguments, **options)
    monkeypatch.setattr(cut_model, "_LEAST_WINDOW_VALUES", 1)
    tight = bringup.fix(*arguments, **options, max_memory=least)
    assert (tight.changes, tight.after) == (roomy.changes, roomy.after)
    assert Path(tight.model).read_bytes() == Path(roomy.model).read_bytes()
    return tight


def test_the_diagnosis_names_the_costliest_of_losses_that_add_up(lossy):
    result = bringup.fix(*lossy)
    assert result.diagnosis.verdict == "fail" and "h0" in result.diagnosis.suspects[0].nodes
    assert any("add up" in reason for reason in result.diagnosis.reasons)
    assert result.goal_met and "h0" in result.changes[-1].nodes


def test_each_model_is_timed_once_for_its_latency_and_its_layers(lossy, monkeypatch):
    monkeypatch.setattr(pipeline, "time_models", timing.time_models)
    result = bringup.fix(*lossy, budget_s=0.01)
    for comparison, standing in ((result.diagnosis, result.before), (result.verification, result.after)):
        assert None not in [
            time for row in comparison.layers for time in (row.reference_time_us, row.candidate_time_us)
        ]
        assert any(f"median latency, {standing.latency_us.median / 1e3:.4g} ms" in note for note in comparison.notes)


def test_the_least_limit_gives_the_same_layers_in_float(lossy, monkeypatch):
    assert repair_both_ways(monkeypatch, *lossy).changes[-1].kind == "precision"


def test_the_least_limit_gives_the_same_blocks(tmp_path, monkeypatch):
    models = blocks.converted(tmp_path)
    goal = {"kl": blocks.divergence(*models) / 10}
    result = repair_both_ways(monkeypatch, *models, blocks.texts(1), task="generation", limit=goal)
    assert [change.kind for change in result.changes] == ["weights", "precision"]


def test_the_least_limit_gives_the_same_repair_of_a_decoder(tmp_path, monkeypatch):
    models = [decoders.save_decoder(tmp_path / f"gain{gain}.onnx", cache_gain=gain) for gain in (1, -4)]
    (tmp_path / "prompts.txt").write_text("w1 w2 w3\nw9 w4\n")
    tokenizer = decoders.save_tokenizer(tmp_path / "tokenizer.json")
    assert repair_both_ways(monkeypatch, *models, tmp_path / "prompts.txt", tokenizer=tokenizer, generate=3).changes


def test_too_little_is_refused_before_any_work(lossy):
    least, steps = least_memory(bringup.fix, *lossy), []
    with pytest.raises(TooLittleMemory) as refusal:
        bringup.fix(*lossy, max_memory=least - 1, progress=steps.append)
    assert refusal.value.least_bytes == least
    assert [step.activity for step in steps] == ["reading both models"]


def test_the_least_follows_the_largest_sample_though_it_only_verifies(tmp_path):
    text = "(float[1,N] x) => (float y) { n = Shape(x) wide = Tile(x, n) y = ReduceSum <keepdims = 0> (wide) }"
    model, small, large = write(tmp_path / "a.onnx", text), {"x": normal(1, 10)}, {"x": normal(1, 2000)}
    leasts = [least_memory(bringup.fix, model, model, [small, second]) for second in (small, large)]
    assert leasts[1] - leasts[0] > 4 * 2000**2
