"""A pass accounts for every output of the reference."""

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from onnx import TensorProto, helper

import bringup
from bringup.accuracy.outputs import OutputLimits, OutputStats, check_outputs, measure_output
from bringup.accuracy.slices import SliceLimits
from bringup.core.errors import InputError, Interrupted
from bringup.core.results.compare import Difference
from bringup.core.tensor import Tensor
from bringup.jobs.compare.pipeline import run_comparison
from bringup.jobs.compare.request import CompareRequest, SideRequest
from bringup.report.compare.tables import files
from bringup.report.compare.text import headline
from tests.support.tiny import normal, write
from tests.support.tiny_pairs import compare_texts

TWO_OUTPUTS = "(float[1,8] x) => (float[1,8] y, float[1,8] t) { t = Tanh(x) y = Exp(t) }"
ONE_OUTPUT = "(float[1,8] x) => (float[1,8] y) { t = Tanh(x) y = Exp(t) }"
HALF = "h = Cast<to=10>(x) s = Cast<to=1>(h)"


@pytest.fixture
def compare(tmp_path):
    def run(reference, candidate, inputs, constants=None, changed=None, **options):
        first = write(tmp_path / "a.onnx", reference, **(constants or {}))
        second = write(tmp_path / "b.onnx", candidate, **(constants or {}) | (changed or {}))
        return bringup.compare(first, second, inputs, layer_times=False, **options)

    return run


def folder(path, **tensors):
    path.mkdir()
    for name, values in tensors.items():
        np.save(path / f"{name}.npy", values)
    return path


def test_an_inner_tensor_does_not_stand_for_a_lost_output(compare):
    result = compare(TWO_OUTPUTS, ONE_OUTPUT, normal(2, 8))
    assert result.verdict == "fail" and "The output 't' was not checked" in headline(result)
    assert [(output.name, output.checked) for output in result.outputs] == [("y", True), ("t", False)]


@pytest.mark.parametrize("options", [{"outputs": "y"}, {"min_coverage": 0.5}])
def test_a_part_passes_when_asked_for_and_never_exactly(compare, options):
    result = compare(TWO_OUTPUTS, ONE_OUTPUT, normal(2, 8), **options)
    assert result.verdict == "pass" and "unchecked (t)" in headline(result) and "exactly" not in headline(result)


def test_only_the_chosen_outputs_are_judged(compare):
    text = "(float[1,8] x) => (float[1,8] y, float[1,8] z) {{ y = Tanh(x) z = {}(x) }}"
    models = text.format("Exp"), text.format("Abs"), normal(2, 8)
    assert [compare(*models, outputs=[name]).verdict for name in "yz"] == ["pass", "fail"]
    with pytest.raises(InputError, match="has no output 'w'"):
        compare(*models, outputs="w")


def test_a_dump_must_reach_the_outputs(tmp_path):
    model, x = write(tmp_path / "a.onnx", ONE_OUTPUT), normal(1, 8)
    short, bare = folder(tmp_path / "short", x=x, t=np.tanh(x)), folder(tmp_path / "bare", x=x)
    result = bringup.compare(model, short)
    assert (result.verdict, result.coverage) == ("fail", 0.5)
    assert bringup.compare(model, short, outputs="t").verdict == "pass"
    assert bringup.compare(model, bare, min_coverage=0).verdict == "fail"


def test_a_map_of_which_no_row_applies_is_refused(tmp_path):
    sides = [folder(tmp_path / name, stem=normal(8)) for name in "ab"]
    (tmp_path / "map.csv").write_text("conv,conv_npu\n")
    with pytest.raises(InputError, match="none of its rows"):
        bringup.compare(*sides, map=tmp_path / "map.csv")


def test_inputs_that_leave_everything_at_zero_test_nothing(compare):
    text = "(float[1,8] x) => (float[1,8] y) { y = Tanh(x) }"
    result = compare(text, text, np.zeros((2, 8), "f"), min_coverage=0)
    assert result.verdict == "fail" and "zero" in headline(result)


def test_an_output_that_is_always_empty_was_not_checked(compare):
    text = "(float[1,8] x) => (int64[2,?] y) { kept = Greater(x, least) y = NonZero(kept) }"
    assert compare(text, text, normal(2, 8), {"least": 9.0}).outputs[0].reason == "it is empty on every sample"


@pytest.mark.parametrize(("shape", "verdict"), [([1, 32], "fail"), ([4, 2, 4], "fail"), ([4, 8, 1], "pass")])
def test_an_output_keeps_its_axes(compare, shape, verdict):
    text = "(float[4,8] x) => (float{} y) {{ t = Tanh(x) y = Reshape(t, shape) }}"
    result = compare(text.format([4, 8]), text.format(shape), normal(4, 8), {"shape": [4, 8]}, {"shape": shape})
    assert result.verdict == verdict


LABELS = "(float[64,10] x) => (int64[64] y) {{ {} i = ArgMax<axis=1, keepdims=0>(s) y = Gather(table, i) }}"


def near_ties():
    scores = normal(64, 10)
    scores[:4, :2] = [5, 5.0001]
    return scores


def test_labels_may_change_on_near_ties(compare):
    models = LABELS.format("s = Identity(x)"), LABELS.format(HALF), near_ties(), {"table": np.arange(10)}
    result = compare(*models)
    assert (result.verdict, result.outputs[0].top1_agreement) == ("pass", 60 / 64)
    assert compare(*models, min_top1=0.99).verdict == "fail"


def test_near_ties_do_not_excuse_a_wrong_label(compare):
    scores, table = near_ties(), np.arange(10)
    scores[:, 9] = [*[-9] * 63, 9]
    wrong = {"table": np.where(table == 9, 8, table)}
    result = compare(LABELS.format("s = Identity(x)"), LABELS.format(HALF), scores, {"table": table}, wrong)
    assert result.verdict == "fail" and "near-ties do not explain" in result.outputs[0].reason


@pytest.mark.parametrize(("near_threshold", "verdict"), [(10, "pass"), (390, "fail")])
def test_a_count_may_vary_but_not_collapse(compare, near_threshold, verdict):
    text = "(float[1,400] x) => (int64[2,?] y) {{ {} a = Abs(s) kept = Greater(a, least) y = NonZero(kept) }}"
    values = np.ones((1, 400), "f")
    values[0, :near_threshold] = 0.50001
    assert compare(text.format("s = Identity(x)"), text.format(HALF), values, {"least": 0.5}).verdict == verdict


def with_last_node(path, op, output_type, **attributes):
    domain = "" if op == "SplitToSequence" else "ai.onnx.ml"
    first = helper.make_node("ArgMax", ["x"], ["s"], axis=1) if op == "LabelEncoder" else None
    nodes = [
        first or helper.make_node("Softmax", ["x"], ["s"]),
        helper.make_node(op, ["s"], ["y"], domain=domain, **attributes),
    ]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [4, 3])]
    graph = helper.make_graph(nodes, "model", inputs, [helper.make_value_info("y", output_type)])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return path


FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
TEXT = helper.make_tensor_type_proto(TensorProto.STRING, None)
MAPS = helper.make_sequence_type_proto(
    helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
)


@pytest.mark.parametrize(
    ("op", "output_type", "right", "wrong"),
    [
        ("LabelEncoder", TEXT, {"keys_int64s": [0, 1, 2], "values_strings": [*"abc"]}, {"values_strings": [*"bca"]}),
        ("ZipMap", MAPS, {"classlabels_strings": [*"abc"]}, {"classlabels_strings": [*"bac"]}),
        ("ZipMap", MAPS, {"classlabels_strings": [*"abc"]}, {"classlabels_strings": [*"abd"]}),
        ("SplitToSequence", helper.make_sequence_type_proto(FLOATS), {"axis": 0}, {"axis": 1}),
    ],
)
def test_text_maps_and_sequences_are_compared(tmp_path, op, output_type, right, wrong):
    reference = with_last_node(tmp_path / "a.onnx", op, output_type, **right)
    candidate = with_last_node(tmp_path / "b.onnx", op, output_type, **right | wrong)
    same, other = (
        bringup.compare(reference, model, normal(4, 3), layer_times=False) for model in (reference, candidate)
    )
    assert (same.verdict, same.coverage, same.outputs[0].checked) == ("pass", 1, True)
    assert other.verdict == "fail" and other.outputs[0].checked and other.outputs[0].reason


def faults(reference, candidate, *, floating):
    pairs = enumerate(zip(reference, candidate, strict=True))
    stats = sum((measure_output(Tensor(a), Tensor(b), sample=index) for index, (a, b) in pairs), OutputStats())
    return check_outputs({"y": stats}, OutputLimits(10, slices=SliceLimits(1e-3, floating))).get("y", [])


@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize("place", [np.s_[5], np.s_[5, 0, 7], np.s_[:, 0, :, 3]], ids=["sample", "row", "channel"])
def test_one_ruined_part_fails_a_good_total(place, floating):
    reference = normal(32, 1, 32, 32)
    candidate = reference + 0.02 * normal(32, 1, 32, 32, seed=1)
    assert not faults(reference, candidate, floating=floating)
    candidate[place] = 0
    assert faults(reference, candidate, floating=floating) == ["slice"]


@pytest.mark.parametrize("place", [np.s_[5], np.s_[5, 0, 7], np.s_[:, 0, :, 3]], ids=["sample", "row", "channel"])
def test_weak_values_may_round_to_nothing(place):
    reference = normal(8, 1, 32, 32)
    reference[place] *= 0.01
    assert not faults(reference, np.round(reference * 16) / 16, floating=False)


def test_floating_point_must_keep_a_small_channel_beside_large_ones():
    reference = np.abs(normal(64, 1, 6)) * np.float32([900, 900, 900, 900, 0.2, 0.2])
    rounded = reference.astype(np.float16)
    assert not faults(reference, rounded, floating=True)
    assert faults(reference, rounded[..., [0, 1, 2, 3, 5, 4]], floating=True) == ["slice"]


@pytest.mark.parametrize("seed", range(20))
def test_even_noise_ruins_no_slice(seed):
    for shape in [(2, 1, 1), (3, 1, 1000), (4, 1, 16, 8)]:
        reference = 1 + normal(*shape, seed=seed)
        candidate = reference + 0.1 * normal(*shape, seed=seed + 100)
        assert "slice" not in faults(reference, candidate, floating=False)


@pytest.mark.parametrize(("noise", "verdict"), [(0.25, "pass"), (0.36, "fail")])
def test_no_precision_excuses_an_output_under_ten_decibels(tmp_path, noise, verdict):
    values = normal(1, 32, 32)
    sides = folder(tmp_path / "a", y=values), folder(tmp_path / "b", y=values + noise * normal(1, 32, 32, seed=1))
    assert bool(bringup.compare(*sides, precision="int4").outputs[0].reason) == (verdict == "fail")


@pytest.mark.parametrize(
    ("op", "offset", "noise", "holds"),
    [
        ("Softmax", 0, 0.08, True),  # about 22 dB, where other float16 outputs need 25
        ("Softmax", 0, 0.3, False),
        ("Sigmoid", -12, 0.3, True),  # nothing is detected, so the probabilities' errors are negligible
        ("Sigmoid", -3, 0.3, False),
    ],
)
def test_probabilities_have_limits_of_their_own(tmp_path, op, offset, noise, holds):
    model = write(tmp_path / "a.onnx", f"(float[1,4,16,16] x) => (float[1,4,16,16] y) {{ y = {op}(x) }}")
    x = normal(1, 4, 16, 16) + offset
    moved = np.exp(x + noise * normal(1, 4, 16, 16, seed=1))
    y = moved / (moved.sum(axis=-1, keepdims=True) if op == "Softmax" else 1 + moved)
    result = bringup.compare(model, folder(tmp_path / "dump", x=x, y=y), precision="float16")
    assert (result.outputs[0].reason is None) == holds


def test_a_report_shows_what_a_pass_leaves_open(compare):
    result = compare(ONE_OUTPUT, ONE_OUTPUT, normal(2, 8))
    assert headline(result).endswith("exactly.")
    layers = [replace(layer, excused_by="uncalibrated") for layer in result.layers]
    result = replace(result, layers=layers, differences=[Difference(nodes=["t"], what="A limit", exercised=False)])
    assert "did not exercise 1 difference" in headline(result) and "exactly" not in headline(result)
    assert "A limit" in str(files(result)["differences.csv"]) and "uncalibrated" in str(files(result)["layers.csv"])


def test_an_interrupted_run_is_no_pass(tmp_path):
    def interrupt(step):
        if step.activity == "running the reference" and step.done:
            raise KeyboardInterrupt

    side = SideRequest(write(tmp_path / "a.onnx", ONE_OUTPUT))
    with pytest.raises(Interrupted) as stop:
        run_comparison(CompareRequest(side, side, normal(3, 8)), interrupt)
    assert stop.value.partial.verdict == "fail" and "after 1 of 3 samples" in headline(stop.value.partial)


def test_fix_judges_all_samples(tmp_path):
    reference = write(tmp_path / "a.onnx", "(float[1,8] x) => (float[1,8] y) { t = Exp(x) y = Neg(t) }")
    text = "(float[1,8] x) => (float[1,8] y) { e = Exp(x) t = Min(e, most) y = Neg(t) }"
    candidate, inputs = write(tmp_path / "b.onnx", text, most=100.0), normal(24, 8)
    inputs[23] += 8
    result = bringup.fix(reference, candidate, inputs, output=tmp_path / "out", budget_s=0.05)
    assert result.changes and result.goal_met and result.verification.samples == 24


def test_fix_does_not_call_a_model_sound_that_lacks_an_output(tmp_path):
    models = write(tmp_path / "a.onnx", TWO_OUTPUTS), write(tmp_path / "b.onnx", ONE_OUTPUT), normal(4, 8)
    result = bringup.fix(*models, output=tmp_path / "all", budget_s=0.05)
    assert not result.goal_met and not result.improved and "output 't'" in result.misses[0]
    assert bringup.fix(*models, output=tmp_path / "part", outputs="y", budget_s=0.05).goal_met


def test_exact_scores_leave_no_room_for_even_one_near_tie(compare):
    model = "(float[1,4] x) => (string[1,4] y) {{ f = LeakyRelu<alpha={}>(x) y = Cast<to=8>(f) }}"
    result = compare(model.format(0.1), model.format(0.2), np.float32([[1, -2, 3, 4]]))
    assert result.verdict == "fail" and "changes 1 of 4 values" in result.outputs[0].reason


@pytest.mark.parametrize(
    ("place", "loud", "verdict"),
    [(np.s_[:, 7], False, "pass"), (np.s_[:, 7], True, "fail"), (np.s_[..., 7], False, "fail")],
    ids=["magnified row", "clipped row", "magnified channel"],
)
def test_a_row_may_be_ruined_only_where_any_rounding_would_ruin_it(tmp_path, place, loud, verdict):
    text = "(float[1,256,64] x) => (float[1,256,64] y) {{ n = Neg(x) {} m = Mul(d, gain) y = Sin(m) }}"
    rounded = text.format("q = QuantizeLinear(n, step, zero) d = DequantizeLinear(q, step, zero)")
    x, gain = normal(1, 256, 64).clip(-3, 3), np.ones((1, 256, 64), np.float32)
    if loud:
        x[place] = 4
    else:
        gain[place] = 100
    constants = {"gain": gain, "step": 3 / 127, "zero": np.int8(0)}
    result = compare_texts(tmp_path, text.format("d = Identity(n)"), rounded, x, **constants)
    assert result.verdict == verdict and "at index 7" in " ".join(result.notes if verdict == "pass" else result.reasons)
