"""`fix` aims at the model's task. Its figures are checked with ONNX Runtime and NumPy alone."""

import numpy as np
import onnxruntime
import pytest

import bringup
from bringup.report.fix import text
from tests.support import decoders
from tests.support.tiny import write

pytestmark = pytest.mark.usefixtures("quickly")

_RANDOM = np.random.default_rng(0)
_SCORES = "(float[1,8] x) => (float[1,10] y) { h = MatMul(x, w)  y = Softmax(h) }"
_DEPTH = "(float[1,8] x) => (float[1,10] y) { h = MatMul(x, w)  y = Tanh(h) }"
_NMS = """(float[1,16] x) => (float[n,4] boxes, float[n] scores) {
    logits = MatMul(x, w)
    chances = Sigmoid(logits)
    by_class = Unsqueeze(chances, first)
    batch = Unsqueeze(anchors, first)
    kept = NonMaxSuppression(batch, by_class, most, overlap, least)
    rows = Gather<axis=1>(kept, two)
    boxes = Gather(anchors, rows)
    flat = Squeeze(chances, first)
    scores = Gather(flat, rows)
}"""
_WEIGHTS = _RANDOM.normal(size=(8, 10)).astype(np.float32)
_INPUTS = _RANDOM.normal(size=(24, 8)).astype(np.float32)


def pair(folder, graph, damage):
    np.save(folder / "x.npy", _INPUTS)
    sides = {"reference": _WEIGHTS, "candidate": damage(_WEIGHTS)}
    return *(write(folder / f"{side}.onnx", graph, w=w) for side, w in sides.items()), folder / "x.npy"


def test_labels_follow_their_samples_into_each_half(tmp_path):
    answers = (_INPUTS @ _WEIGHTS).argmax(axis=1)
    answers[[1, 3, 5]] = (answers[[1, 3, 5]] + 1) % 10  # all among the verifying samples
    np.savetxt(tmp_path / "labels.txt", answers, "%d")
    files = pair(tmp_path, _SCORES, np.negative)
    result = bringup.fix(*files, labels=tmp_path / "labels.txt", limit="accuracy_candidate=0.7")
    (before,), (after,) = result.before.tasks, result.after.tasks
    assert (result.goal_met, result.goal.min_top1, after.samples) == (True, None, 12)
    assert after.figures["accuracy_reference"] == after.figures["accuracy_candidate"] == 9 / 12
    assert after.intervals["accuracy_candidate"][0] < 0.75 and not before.passed
    assert text.headline(result).endswith(" to 0.75; the reference has 0.75.")


def test_a_goal_beyond_the_reference_is_called_that(tmp_path):
    np.savetxt(tmp_path / "labels.txt", np.zeros(24), "%d")
    result = bringup.fix(
        *pair(tmp_path, _SCORES, np.copy), labels=tmp_path / "labels.txt", limit="accuracy_candidate=1"
    )
    assert (result.goal_met, result.misses[-1][:27]) == (False, "The reference itself misses")


def worst_error(reference, candidate):
    return {"worst": np.abs(reference["y"] - candidate["y"]).max()}


def test_a_function_decides_where_the_decibels_are_fine(tmp_path):
    stored = "(float[1,8] x) => (float[1,10] y) { v = DequantizeLinear(w, step)  h = MatMul(x, v)  y = Tanh(h) }"
    reference, _, inputs = pair(tmp_path, _DEPTH, np.copy)
    candidate = write(tmp_path / "int8.onnx", stored, w=np.int8(np.rint(_WEIGHTS * 40)), step=np.float32(1 / 40))
    assert bringup.fix(reference, candidate, inputs).changes == []
    result = bringup.fix(reference, candidate, inputs, task=worst_error, limit="worst<=0.001")
    assert (text.verdict(result)[0], result.before.tasks[0].passed) == ("FIXED", False)
    assert result.after.tasks[0].figures["worst"] < 0.001 < result.before.tasks[0].figures["worst"]
    held = bringup.fix(reference, candidate, inputs, task=worst_error, limit="worst<=0.001", max_size="1x")
    assert (text.verdict(held)[0], held.misses[0][:9]) == ("NOT FIXED", "worst is ")


def test_a_detector_whose_count_of_boxes_varies_is_repaired(tmp_path):
    constants = {
        "w": _RANDOM.normal(size=(16, 16)).astype(np.float32),
        "anchors": np.float32(np.arange(16)[:, None] * 40 + np.array([0, 0, 30, 30])),
        "first": np.array([0]),
        "two": np.array(2),
        "most": np.array([16]),
        "overlap": np.float32([0.5]),
        "least": np.float32([0.7]),
    }
    rounded = _NMS.replace("logits = MatMul(x, w)", "v = DequantizeLinear(w, step)  logits = MatMul(x, v)")
    reference = write(tmp_path / "reference.onnx", _NMS, **constants)
    coarse = {"w": np.int8(np.rint(constants["w"] / 1.5)), "step": np.float32(1.5)}
    candidate = write(tmp_path / "candidate.onnx", rounded, **constants | coarse)
    inputs = _RANDOM.normal(size=(12, 1, 16)).astype(np.float32)
    result = bringup.fix(reference, candidate, list(inputs[:8]), limit="f1=0.99")
    assert (result.goal_met, result.after.tasks[0].name) == (True, "detection")
    assert result.before.tasks[0].figures["f1"] < 0.95
    sessions = [onnxruntime.InferenceSession(path) for path in (reference, result.model)]
    wanted, found = ([len(session.run(None, {"x": x})[0]) for x in inputs[8:]] for session in sessions)
    assert wanted == found and len(set(wanted)) > 1


def test_a_fault_that_only_decoding_shows_is_repaired(tmp_path):
    reference = decoders.save_decoder(tmp_path / "reference.onnx", cache_gain=1)
    candidate = decoders.save_decoder(tmp_path / "candidate.onnx", cache_gain=-4)
    (tmp_path / "prompts.txt").write_text("w1 w2 w3\nw9 w4\nw7 w8 w2 w5\nw3 w30\n")
    tokenizer = decoders.save_tokenizer(tmp_path / "tokenizer.json")
    result = bringup.fix(reference, candidate, tmp_path / "prompts.txt", tokenizer=tokenizer, generate=3)
    (before,), (after,) = result.before.tasks, result.after.tasks
    assert (result.goal_met, after.name, after.samples) == (True, "generation", 2 * (1 + 3))
    assert before.figures["kl"] > 0.1 > 1e-6 > after.figures["kl"]

    (tmp_path / "answers.txt").write_text("w1 w1\nw5 w6 w7\nw1 w1\nw8\n")
    keywords = {"tokenizer": tokenizer, "generate": 3, "labels": tmp_path / "answers.txt"}
    (task,) = bringup.fix(reference, reference, tmp_path / "prompts.txt", **keywords).before.tasks
    assert task.samples == 3 + 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--task", "detection"), "detection needs"),
        (("--limit", "f1=0.9"), "'f1' is no metric"),
        (("--labels", "labels.txt"), "holds 2 label(s) for 24 input(s)"),
        (("--task", "own.py:fails"), "raised KeyError"),
        (("--task", "own.py:gap"), "the repair has no goal"),
        (("--task", "embedding", "--min-top1", "0.9"), "no output is a set of class scores"),
        (("--generate", "2"), "--generate"),
    ],
)
def test_a_goal_that_does_not_fit_is_refused(cli, flags, words):
    reference, candidate, inputs = pair(cli.folder, _SCORES, np.negative)
    (cli.folder / "labels.txt").write_text("1\n2\n")
    (cli.folder / "own.py").write_text("def fails(a, b):\n    return a['z']\ndef gap(a, b):\n    return {'gap': 1}\n")
    outcome = cli("fix", reference, candidate, "--inputs", inputs, *flags)
    assert (outcome.code, words in " ".join(outcome.stderr.split())) == (2, True), outcome.stderr
