import numpy as np
import pytest

import bringup
from bringup.accuracy.precision import INT8
from bringup.accuracy.tasks.base import Limits, Sample
from bringup.core.errors import InputError
from bringup.core.tensor import Tensor
from bringup.jobs.speedup.model_outputs import ModelCheck
from tests.support.detectors import FINDS_NOTHING, NEAR_TIES, REORDERS, save_detector
from tests.support.matmul import WEIGHTS
from tests.support.programs import verdicts


def test_models_are_checked_and_timed_and_a_broken_one_costs_only_itself(cli, model, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    models = [model("a.onnx"), model("wrong.onnx", WEIGHTS * 1.1), model("broken.onnx", op="No", domain="unknown")]
    models += [model("other.onnx", WEIGHTS[:4]), "int8.onnx"]
    quantize_dynamic(tmp_path / "a.onnx", tmp_path / "int8.onnx")
    done = cli("speedup", *(f"--model={name}" for name in models), "--repeat=3", "--json")
    assert done.code == 1
    assert verdicts(done.json) == ["wrong-output", "failed", "inconclusive", "inconclusive"]
    assert done.json["comparisons"][0]["reason"].endswith(
        f"To find the layer: bringup compare {tmp_path}/a.onnx {tmp_path}/wrong.onnx --runtime onnxruntime"
    )
    other, int8 = done.json["comparisons"][2:]
    assert (other["output_checked"], int8["output_checked"], int8["rounds"]) == (False, True, 3)
    assert (int8["baseline"], int8["variant"]) == ("a.onnx", "int8.onnx") and "onnxruntime" in done.json["versions"]


def test_thread_counts_on_a_board(cli, model, tmp_path, ssh_board):
    np.save(tmp_path / "x.npy", np.ones((1, 32), np.float32))
    options = ("--threads=1", "--threads=2", "--inputs=x.npy", "--repeat=2", "--json")
    (found,) = cli("speedup", "--model", model("a.onnx"), *options, *ssh_board.flags).json["comparisons"]
    assert (found["dataset"], found["baseline"], found["variant"]) == ("x.npy", "1 thread", "2 threads")
    assert found["output_checked"] and found["speedup"] > 0


def test_a_detector_is_judged_by_its_boxes(cli, tmp_path):
    np.save(tmp_path / "x.npy", NEAR_TIES)
    shifts = {"a": 0, "reordered": REORDERS, "blind": FINDS_NOTHING}
    models = [f"--model={save_detector(tmp_path / f'{name}.onnx', shift)}" for name, shift in shifts.items()]
    reordered, blind = cli("speedup", *models, "--inputs=x.npy", "--repeat=2", "--json").json["comparisons"]
    assert (reordered["verdict"], reordered["output_checked"]) == ("inconclusive", True)
    assert blind["verdict"] == "wrong-output" and "finds 0 of 8 boxes" in blind["reason"]


def test_a_named_task_and_its_limit_decide(model, tmp_path):
    models = [model("a.onnx"), model("scaled.onnx", WEIGHTS * 1.1)]
    options = {"models": [tmp_path / name for name in models], "repeat": 2, "task": "embedding"}
    (scaled,) = bringup.speedup(**options, limit={"cosine": 0.99}).comparisons
    assert scaled.output_checked and scaled.verdict != "wrong-output"
    with pytest.raises(InputError, match="'f1' is none of its metrics"):
        bringup.speedup(**options, limit="f1=0.9")


@pytest.mark.parametrize(("gain", "status"), [(0.5, "ok"), (0, "wrong-output")])
def test_a_quantised_decoders_cache_is_left_to_compare_unless_it_is_ruined(gain, status):
    check, cache = ModelCheck(INT8, None, [], Limits(), random=False, caches={"present"}), np.ones((1, 2, 4, 8), "f")
    check.add(Sample(), {"present": Tensor(cache)}, {"present": Tensor(cache * gain)})
    assert (check.cell().status, bool(check.cell().unchecked)) == (status, status == "ok")
