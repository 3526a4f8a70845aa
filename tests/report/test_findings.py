"""What compare and fix say must suit the case: the cause, the remedy, and how far a figure can be trusted."""

import numpy as np
import onnx
import pytest
from msgspec.structs import replace

import bringup
from bringup.core.errors import InputError
from bringup.core.results.compare import Side, TaskResult
from bringup.core.results.fix import Change, FixResult, Standing
from bringup.jobs.fix.advice import advise
from bringup.report.compare import task_text, text
from bringup.report.fix import text as fix_text
from bringup.report.text import stored_precision
from tests.report.test_compare import chain
from tests.support.tiny import normal, write

WEIGHTS = normal(64, 32)
FLOAT = "(float[1,64] x) => (float[1,32] y) { y = MatMul(x, w) }"


def rounded_weights(folder, bits, axis=None, block=None):
    """A product of floats, and the same with its weights rounded."""
    groups = WEIGHTS.reshape(-1, block or len(WEIGHTS), WEIGHTS.shape[1])
    peaks = np.abs(groups).max(axis=None if axis is None else 1, keepdims=True)
    scale = peaks / (2 ** (bits - 1) - 1)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, f"INT{bits}"))
    stored = np.rint(groups / scale).reshape(WEIGHTS.shape).astype(dtype)
    attributes = "" if axis is None else f"<axis = {axis}, block_size = {block or 0}>"
    graph = FLOAT.replace("y = MatMul", f"w = DequantizeLinear{attributes}(q, s) y = MatMul")
    candidate = write(folder / "rounded.onnx", graph, opset=21, q=stored, s=scale.squeeze())
    return write(folder / "float.onnx", FLOAT, opset=21, w=WEIGHTS), candidate


@pytest.mark.parametrize(
    ("storage", "scales", "remedy"),
    [
        ((4,), "tensor", "Quantise its weights with a scale for each channel."),
        ((4, 1), "channel", "Give its weights 8 bits, or leave this layer in float."),
        ((4, 0, 32), "block", "Give its weights 8 bits, or blocks smaller than 32."),
    ],
)
def test_rounded_weights_are_told_to_get_only_what_they_lack(tmp_path, storage, scales, remedy):
    models = rounded_weights(tmp_path, *storage)
    result = bringup.compare(*models, normal(8, 64, seed=1), limit="sqnr_db=60", layer_times=False)
    [suspect] = result.suspects
    assert (suspect.cause, suspect.weight_scales, suspect.remedy) == ("weights", scales, remedy)
    assert text.cause(suspect) == "its weights are rounded too coarsely"
    assert "loses too much accuracy to rounding" in text.headline(result)
    assert ("per_channel" in advise(result, falls_short=True)[0].setting) == (scales == "tensor")
    assert (result.candidate.variant, result.candidate.weight_bits) == ("quantized_8bit", [4])
    assert "4-bit weights" in text.described(result.candidate)


def test_the_precision_is_spelled_out_only_under_8_bits():
    assert stored_precision("quantized_8bit", [7, 8]) == "8-bit quantised"
    assert stored_precision("quantized_8bit", [4, 8]) == "4/8-bit weights"
    assert stored_precision("mixed", [4]) == "mixed, 4-bit weights"


@pytest.mark.parametrize(("factor", "miscalibrated"), [(255, True), (1 / 255, True), (1, False)])
def test_calibration_on_other_inputs_is_the_first_reason(tmp_path, factor, miscalibrated):
    graph = FLOAT.replace("y = MatMul(x", "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = MatMul(d")
    reference = write(tmp_path / "float.onnx", FLOAT, w=WEIGHTS)
    candidate = write(tmp_path / "int8.onnx", graph, w=WEIGHTS, s=np.float32(factor / 255))
    result = bringup.compare(
        reference, candidate, np.random.default_rng(0).random((8, 64), np.float32), layer_times=False
    )
    assert result.verdict == ("fail" if miscalibrated else "pass")
    if miscalibrated:
        assert result.reasons[0].startswith("The model seems calibrated on inputs that were scaled differently: 'x' ")
        assert result.suspects[0].remedy.startswith("Calibrate again")


def classified(kept, samples, **task):
    figures = {"figures": {"agreement": kept / samples}, "intervals": {"agreement": (0.3, 1.0)}}
    tasks = [TaskResult(name="classification", passed=True, samples=samples, **figures, **task)]
    return replace(chain(3), samples=samples, tasks=tasks, candidate=Side(path="int8.onnx", variant="quantized_8bit"))


def test_a_pass_with_many_changed_answers_names_the_stricter_limit():
    assert text.advice(classified(54, 64)).endswith("add --min-top1 0.95.")
    assert not text.advice(classified(63, 64))
    assert not text.advice(classified(54, 64, limits={"agreement": 0.8}))


def test_a_few_samples_give_a_warning_and_no_interval():
    few, enough = classified(2, 2), classified(8, 8)
    assert text.advice(few).startswith("Only 2 samples ran")
    assert [task_text.figure_rows(result)[0][3] for result in (few, enough)] == ["too few samples", "30.0% to 100.0%"]
    standing = Standing(top1_agreement=1, top1_interval=(0.3, 1), tasks=few.tasks)
    repair = FixResult(reference="a", candidate="b", goal_met=True, before=standing, verifying_samples=["0", "1"])
    assert fix_text.headline(repair).endswith("is 100.0%, measured on only 2 samples.")
    assert fix_text.figures_table(repair)[1][0] == ["top-1 agreement", "100.0%"]


def test_a_change_has_the_names_that_compare_gives_its_layers():
    diagnosis = chain(3)
    layers = [replace(layer, nodes=[*layer.nodes, f"relu{index}"]) for index, layer in enumerate(diagnosis.layers)]
    change = Change(kind="range", nodes=[*layers[0].nodes, *layers[2].nodes], description="")
    repair = FixResult(reference="a", candidate="b", diagnosis=replace(diagnosis, layers=layers))
    assert fix_text.place(repair, change.nodes, None) == ("/block.0/Conv, /block.2/Conv", "")


@pytest.mark.parametrize("lines", [1, 9])
def test_sentences_without_a_tokenizer_are_told_to_get_one(tmp_path, lines):
    (tmp_path / "lines.txt").write_text("The cat sat on the mat.\n" * lines)
    with pytest.raises(InputError) as raised:
        bringup.compare(*rounded_weights(tmp_path, 8), tmp_path / "lines.txt")
    assert "--tokenizer" in raised.value.remedy


def test_an_order_that_the_shares_do_not_explain_is_explained():
    result = chain(3, culprit=1)

    def with_shares(*shares):
        suspects = [replace(result.suspects[0], layer=at, output_error_share=share) for at, share in enumerate(shares)]
        return replace(result, suspects=suspects)

    assert "does alone" in text.ranking(with_shares(0.3, 0.03, 0.16))
    assert not text.ranking(with_shares(0.3, 0.16, 0.03))
