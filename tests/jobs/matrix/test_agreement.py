"""How far a device's outputs may be from the CPU's."""

import numpy as np
import onnxruntime
import pytest

from bringup.accuracy.tasks.base import Limits
from bringup.accuracy.tasks.registry import load_task
from bringup.core.graph import Graph, TensorInfo
from bringup.core.tensor import Quantization
from bringup.formats.models import open_model
from bringup.jobs.matrix.agreement import Purpose, judge_outputs, nudge
from tests.support.detectors import FINDS_NOTHING, NEAR_TIES, REORDERS, save_detector

SCORES = np.random.default_rng(0).normal(size=(1, 1000)).astype(np.float32)
BYTES = Graph(tensors={"y": TensorInfo("y", "uint8", None, Quantization(np.array(1 / 256), np.array(0)))})


def noisy(decibels):
    return SCORES + np.random.default_rng(1).normal(size=SCORES.shape).astype(np.float32) * 10 ** (-decibels / 20)


def judged(expected, got, variant="quantized_8bit", nudged=None, graph=None):
    return judge_outputs(graph or Graph(), variant, {"y": np.asarray(expected)}, {"y": np.asarray(got)}, nudged)


@pytest.mark.parametrize(
    ("variant", "decibels", "wrong"),
    [
        ("quantized_8bit", 25, False),
        ("quantized_8bit", 15, True),
        ("unquantized", 45, False),
        ("unquantized", 27, True),
    ],
)
def test_the_same_file_is_held_close(variant, decibels, wrong):
    assert bool(judged(SCORES, noisy(decibels), variant).complaint) == wrong


def test_only_a_model_that_magnifies_rounding_gets_more_room():
    assert judged(SCORES, noisy(12), nudged={"y": noisy(40)}).complaint
    assert not judged(SCORES, noisy(12), nudged={"y": noisy(18)}).complaint
    assert judged(SCORES, noisy(5), nudged={"y": noisy(0)}).complaint


def test_a_clear_answer_that_changes_is_wrong_and_a_near_tie_is_not():
    assert "class 0 first" in judged([[101.0, 102, 103, 104]], [[104.0, 103, 102, 101]], "unquantized").complaint
    assert not judged([[1.0, 2, 3.99, 4]], [[1.0, 2, 4, 3.99]], "unquantized").complaint
    assert not judged([[0.49, 0.51]], [[0.51, 0.49]]).complaint


def test_a_step_of_a_coarse_output_is_allowed_and_an_empty_one_is_not():
    faint = np.array([[5, 1, 0, 1, 0, 1]], np.uint8)
    assert not judged(faint, faint + 1, graph=BYTES).complaint
    assert judged(faint // 2, faint * 0, graph=BYTES).complaint


def test_indices_count():
    mask = np.arange(64).reshape(8, 8)
    assert "56 of 64" in judged(mask, mask.T).complaint
    assert (judged([3], [4]).complaint, "1 of 1" in judged([3], [4]).warning) == (None, True)


def test_a_nudge_is_small_and_spares_indices():
    feeds = {"x": SCORES, "ids": np.arange(5)}
    moved = nudge(Graph(), feeds, 0)
    assert 0 < np.abs(moved["x"] - SCORES).max() <= np.ptp(SCORES) / 255
    assert (moved["ids"] is feeds["ids"], nudge(Graph(), {"ids": feeds["ids"]}, 0)) == (True, None)


def test_a_dead_channel_is_wrong_however_good_the_rest():
    boxes = np.random.default_rng(0).uniform(0, 1, (1, 200, 5)).astype(np.float32) * np.float32([600, 600, 600, 600, 1])
    without_scores = boxes * np.float32([1, 1, 1, 1, 0])
    assert "index 4 of axis 2" in judged(boxes, without_scores, "unquantized").complaint
    assert not judged(boxes, boxes.astype(np.float16).astype(np.float32), "unquantized").complaint


def test_other_text_is_wrong_and_zeros_show_nothing():
    assert "text" in judged(["cat"], ["dog"]).complaint
    assert "all zero" in judged(SCORES * 0, SCORES * 0).warning


@pytest.fixture
def detected(tmp_path):
    def run(shift):
        session = onnxruntime.InferenceSession(save_detector(tmp_path / "a.onnx", shift))
        return dict(zip(("boxes", "scores"), session.run(None, {"x": NEAR_TIES}), strict=True))

    def judge(shift, cpu=0, nudged=None, **purpose):
        outputs = run(cpu), run(shift), None if nudged is None else run(nudged)
        return judge_outputs(open_model(tmp_path / "a.onnx").graph, "unquantized", *outputs, Purpose(**purpose))

    return judge


def test_a_detector_is_judged_by_its_boxes(detected):
    reordered = detected(REORDERS)
    assert reordered.sqnr_db < 10 and (reordered.complaint, reordered.warning) == (None, None)
    assert detected(REORDERS, task=load_task("tensor")).complaint
    assert "finds 0 of 8 boxes" in detected(FINDS_NOTHING).complaint


def test_scores_at_the_threshold_are_excused_only_by_a_nudge_that_does_as_much(detected):
    at_threshold = np.log(1 / 3)
    close = detected(at_threshold - 1e-3, cpu=at_threshold + 1e-3, nudged=at_threshold + 3e-3)
    far = detected(at_threshold - 0.5, cpu=at_threshold + 1e-3, nudged=at_threshold + 3e-3)
    assert not close.complaint and "finds 0 of 8 boxes" in far.complaint


def test_a_task_or_limit_that_does_not_fit_a_model_leaves_a_doubt(detected):
    assert "--task was not applied" in detected(0, task=load_task("generation")).warning
    assert "'miou' is none of its metrics" in detected(0, limits=Limits({"miou": 0.9})).warning
