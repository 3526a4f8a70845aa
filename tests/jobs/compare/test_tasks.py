"""`compare` judges a model by its job."""

import numpy as np
import pytest

import bringup
from bringup.accuracy.tasks.guess import guess_tasks
from bringup.core.errors import InputError
from bringup.formats.models import open_model
from bringup.report.compare.task_text import guesses
from bringup.report.compare.text import advice, headline
from tests.support.plug_ins import install_plug_ins
from tests.support.tiny import normal, write

# Each pixel is an anchor. Four channels place its box, and two score its classes.
DETECTOR = """(float[1,6,4,4] x) => (float[1,6,16] y) {{
    flat = Reshape(x, shape)
    offsets, logits = Split<axis=1>(flat, sizes)
    boxes = Add(offsets, anchors)
    scores = Sigmoid(logits)
    joined = Concat<axis=1>(boxes, scores)
    {}
}}"""
ANCHORS = np.stack([np.arange(16) * 40 + 20, *np.full((3, 16), 30)]).astype("f")[None]
CONSTANTS = {"shape": np.array([1, 6, 16]), "sizes": np.array([4, 2]), "anchors": ANCHORS}
FLOAT = DETECTOR.format("y = Identity(joined)")
ONE_SCALE = DETECTOR.format("q = QuantizeLinear(joined, step, zero) y = DequantizeLinear(q, step, zero)")
TANH = "(float[1,8] x) => (float[1,8] y) { y = Tanh(x) }"


@pytest.fixture
def detectors(tmp_path):
    quantised = write(tmp_path / "b.onnx", ONE_SCALE, **CONSTANTS, step=np.float32(2.5), zero=np.uint8(0))
    return write(tmp_path / "a.onnx", FLOAT, **CONSTANTS), quantised


@pytest.fixture
def dumps(tmp_path):
    """No runtime has to start for these."""
    for name, values in (("a", normal(1, 8)), ("b", normal(1, 8))):
        np.save(tmp_path / f"{name}.npy", values)
    return tmp_path / "a.npy", tmp_path / "b.npy"


def test_a_detector_that_finds_nothing_fails_whatever_its_decibels(detectors):
    result = bringup.compare(*detectors, normal(3, 6, 4, 4) - 1, layer_times=False)
    (task,) = result.tasks
    assert (task.name, task.guessed, task.figures, task.limits) == ("detection", True, {"f1": 0}, {"f1": 0.85})
    assert result.verdict == "fail" and result.outputs[0].metrics.sqnr_db > 40 and result.suspects
    assert "b.onnx finds 0 of " in headline(result) and "--task" in guesses(result)


@pytest.mark.parametrize(("task", "verdict"), [("detection", "fail"), (None, "pass")])
def test_no_box_on_either_side_is_in_the_headline_and_fails_a_named_task(detectors, task, verdict):
    result = bringup.compare(detectors[0], detectors[0], normal(2, 6, 4, 4) - 9, task=task)
    assert result.verdict == verdict and "neither side finds a box" in headline(result)


def test_a_function_from_python_sets_the_verdict(tmp_path):
    model = write(tmp_path / "a.onnx", TANH)
    inputs = normal(3, 8)
    result = bringup.compare(model, model, inputs, task=lambda a, b: {"peak": b["y"].max()}, limit={"peak<=": 0.1})
    (task,) = result.tasks
    assert task.figures["peak"] == pytest.approx(np.tanh(inputs).max(axis=1).mean(), rel=1e-4)
    assert (result.verdict, task.at_most, task.samples) == ("fail", ["peak"], 3) and "over the limit" in headline(
        result
    )


def test_a_function_without_a_limit_leaves_the_decibels_in_force(dumps, tmp_path):
    (tmp_path / "mine.py").write_text("def score(a, b):\n    return {'one': 1}\n")
    np.save(dumps[1], -np.load(dumps[0]))
    result = bringup.compare(*dumps, task=f"{tmp_path}/mine.py:score")
    assert result.verdict == "fail" and [(task.name, task.passed) for task in result.tasks] == [
        ("score", False),
        ("tensor", False),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "detecton"}, "no task 'detecton'"),
        ({"task": "detection"}, "detection needs boxes"),
        ({"task": "embedding", "limit": "f1=0.5"}, "'f1' is no metric of embedding"),
        ({"task": "mine.py:absent"}, "choose from: raises, lists"),
        ({"task": "mine.py:raises"}, r"(?s)raises raised KeyError.*mine.py, line 2"),
        ({"task": "mine.py:lists"}, "returned a list"),
        ({"task": "other.py:f"}, "no file other.py"),
    ],
)
def test_bad_input_gets_one_message(dumps, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def raises(a, b):\n    return a['z']\ndef lists(a, b):\n    return [1]\n")
    with pytest.raises(InputError, match=message):
        bringup.compare(*dumps, **options)


PLUG_IN = """
from dataclasses import dataclass

@dataclass
class Stats:
    values: int
    def __add__(self, other): return Stats(self.values + other.values)
    def figures(self): return {"values": self.values}
    def failures(self, limits): return ["Too few values."] * (self.values < limits.get("values", 1))

class Counting:
    name = "counting"
    def measure(self, reference, candidate, sample): return Stats(sum(side.size for side in candidate.values()))
"""


def test_a_plug_in_needs_only_the_protocol(dumps, tmp_path, monkeypatch):
    (tmp_path / "counting_task.py").write_text(PLUG_IN)
    install_plug_ins(tmp_path, monkeypatch, {"bringup.tasks": {"counting": "counting_task:Counting"}})
    assert bringup.compare(*dumps, task="counting").tasks[0].passed
    assert bringup.compare(*dumps, task="counting", limit="values=9").reasons == ["Too few values."]


@pytest.mark.parametrize(
    ("given", "output", "body", "task"),
    [
        ("float[1,16]", "float[1,16] y", "y = Gemm(x, w)", "classification"),
        ("float[1,16]", "float[1,16] y", "y = Softmax(x)", "classification"),
        ("float[1,16]", "int64[1] y", "y = ArgMax<axis=1,keepdims=0>(x)", "classification"),
        ("float[1,16]", "int64[1,5] y", "v, y = TopK(x, k)", "classification"),
        ("float[1,16]", "float[1,16] embedding", "embedding = Gemm(x, w)", None),
        ("float[1,16]", "float[1,16] logits", "h = Gemm(x, w) n = ReduceL2(h) logits = Div(h, n)", "embedding"),
        ("float[1,16]", "float[1,16] y", "h = Gemm(x, w) y = Tanh(h)", None),
        ("float[1,16]", "float[1,16] y", "h = Gemm(x, w) y = Sigmoid(h)", None),
        ("float[1,9,16]", "float[1,9,16] y", "y = MatMul(x, w)", None),
        ("float[1,9,16]", "float[1,9,16] y", "h = MatMul(x, w) y = LogSoftmax(h)", "ctc"),
        ("float[1,3,16,16]", "float[1,3,16,16] y", "y = Softmax<axis=1>(x)", "segmentation"),
        ("float[1,3,16,16]", "float[1,3,16,16] y", "y = Sigmoid(x)", None),
    ],
)
def test_the_task_is_guessed_only_where_it_is_clear(tmp_path, given, output, body, task):
    path = write(tmp_path / "a.onnx", f"({given} x) => ({output}) {{ {body} }}", w=normal(16, 16), k=np.array([5]))
    graph = open_model(path).graph
    assert [guess.task for guess in guess_tasks(graph, graph.outputs)] == ([task] if task else [])


def test_a_function_gets_the_labels_if_it_takes_them(tmp_path):
    model, inputs, truth = write(tmp_path / "a.onnx", TANH), normal(3, 8), normal(3, 8, seed=1)
    np.save(labels := tmp_path / "truth.npy", truth)

    def error(reference, candidate, labels):
        return {"error": np.abs(candidate["y"] - labels).mean()}

    result = bringup.compare(model, model, inputs, task=error, labels=labels)
    assert result.tasks[0].figures["error"] == pytest.approx(np.abs(np.tanh(inputs) - truth).mean(), rel=1e-4)
    with pytest.raises(InputError, match="error needs labels"):
        bringup.compare(model, model, inputs, task=error)
    with pytest.raises(InputError, match=r"\(reference, candidate, labels\)"):
        bringup.compare(model, model, inputs, task=lambda a, b: {}, labels=labels)


def test_a_plug_in_gets_the_labels_as_they_are(dumps, tmp_path, monkeypatch):
    measure = "Stats(sum(side.size for side in candidate.values()))"
    (tmp_path / "reading_task.py").write_text(PLUG_IN.replace(measure, "Stats(len(sample.labels[0]))"))
    install_plug_ins(tmp_path, monkeypatch, {"bringup.tasks": {"counting": "reading_task:Counting"}})
    (tmp_path / "labels.txt").write_text("a cat\n")
    assert bringup.compare(*dumps, task="counting", labels=tmp_path / "labels.txt").tasks[0].figures == {"values": 5}


def test_queries_that_are_quantised_from_constants_are_no_fault(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    queries = normal(8, 32, seed=1)
    queries[0, 0], projection = 30, normal(32, 16, seed=2)
    projection[0] = 0
    text = "(float[1,16,5] x) => (float[1,8,5] y) { q = MatMul(queries, w) y = MatMul(q, x) }"
    model = write(tmp_path / "a.onnx", text, queries=queries, w=projection)
    quantize_dynamic(model, tmp_path / "b.onnx")
    assert bringup.compare(model, tmp_path / "b.onnx", normal(2, 16, 5), layer_times=False).verdict == "pass"


def test_the_advice_on_a_partial_candidate_knows_that_outputs_were_chosen(tmp_path):
    whole = "(float[1,8] x) => (float[1,8] y, float[1,8] z, float[1,8] u) { y = Tanh(x) z = Exp(y) u = Neg(y) }"
    models = write(tmp_path / "a.onnx", whole), write(tmp_path / "b.onnx", TANH)
    assert "only what the candidate has" in advice(bringup.compare(*models, outputs=["y", "z"]))
    assert not advice(bringup.compare(*models, outputs="y", task=lambda a, b: {"n": 0}, limit="n=1"))
