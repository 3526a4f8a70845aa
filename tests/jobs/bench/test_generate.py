import numpy as np
import onnxruntime
import pytest

import bringup
from bringup.formats.models import open_model
from bringup.jobs.bench.generation import Continuation
from bringup.runtimes.worker.recording import Recording
from tests.support import decoders

QUICK = {"runs": 3, "warmup": 1, "budget_s": 0.1, "profile": False}


def test_a_text_prompt_is_continued_and_timed(cli, tmp_path):
    model, tokenizer = decoders.save_decoder(tmp_path / "m.onnx"), decoders.save_tokenizer(tmp_path / "tokenizer.json")
    (tmp_path / "prompt.txt").write_text(" ".join(decoders.WORDS[1:4]))
    flags = ["--generate", 5, "--tokenizer", tokenizer, "--inputs", "prompt.txt", "--budget", 0.1, "-o", "out"]
    outcome = cli("bench", model, *flags)
    (run,) = bringup.load(tmp_path / "out").runs
    assert (outcome.code, run.generation.prompt_tokens, run.generation.steps) == (0, 3, 5)
    assert "tokens/s" in outcome.stdout
    assert run.layers


def test_a_sweep_over_the_prompt_s_length(tmp_path):
    model = decoders.save_decoder(tmp_path / "m.onnx")
    runs = bringup.bench(model, generate=2, shapes={"sequence_length": [[2], [6]]}, **QUICK).runs
    assert [run.generation.prompt_tokens for run in runs] == [2, 6]


def test_the_first_token_is_apart_from_the_rest(tmp_path):
    graph = open_model(decoders.save_decoder(tmp_path / "m.onnx")).graph
    continuation = Continuation(graph, None, {"input_ids": np.array([[1, 2]])}, 2)
    found = continuation.figures([[900, 100, 150], [1000, 100, 100], [9000, 700, 700]])
    assert (found.first_token_us, found.tokens_per_s, found.repeats) == (1000, pytest.approx(8000), 3)


@pytest.mark.parametrize("form", ["plain", "past", "merged", "scatter", "sliding"])
def test_a_replay_feeds_the_model_what_the_decoding_did(tmp_path, form):
    model = decoders.save_decoder(tmp_path / "m.onnx", form)
    graph, session, fed = open_model(model).graph, onnxruntime.InferenceSession(model), []

    def run(feeds):
        fed.append(feeds)
        return dict(zip(graph.outputs, session.run(None, feeds), strict=True))

    recording = Recording(run)
    list(Continuation(graph, None, {"input_ids": np.array([[1, 2]])}, 4).decode(lambda f: recording.record(f)[0]))
    recorded = fed.copy()
    assert len(recording.replay(2, 60) + recording.replay(2 * len(recorded) - 2, 60)) == 2 * len(recorded)
    np.testing.assert_equal(fed, recorded * 3)


def test_a_large_cache_is_timed_with_pauses_only_if_the_host_must_edit_it(tmp_path, monkeypatch):
    monkeypatch.setattr(decoders, "CACHE", 50_000)
    for form, pauses in (("scatter", False), ("sliding", True)):
        result = bringup.bench(decoders.save_decoder(tmp_path / "m.onnx", form), generate=4, **QUICK)
        assert result.runs[0].generation.tokens_per_s > 0
        assert any("paused between tokens" in note for note in result.notes) == pauses


def test_a_model_that_takes_no_tokens_is_refused(tiny):
    with pytest.raises(bringup.InputError, match="no token ids"):
        bringup.bench(tiny, generate=4)
