"""Repairs are checked with ONNX Runtime alone, on inputs that `fix` never saw."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import bringup
from bringup.jobs.fix import pipeline as engine
from bringup.jobs.fix import timing
from bringup.jobs.fix.request import size_limit
from tests.support import conversions, networks
from tests.support.commands import HOSTILE

SOUND_DB = {"float": 90, "float16": 45, "int8": 20, "qoperator": 20}


def sqnr_db(reference, model, family="resnet"):
    feeds = networks.sentences(4, seed=9) if family == "transformer" else networks.images(4, seed=9)
    sessions = [onnxruntime.InferenceSession(path) for path in (reference, model)]
    wanted, found = (np.float64([session.run(None, feed)[0] for feed in feeds]) for session in sessions)
    return 10 * np.log10(np.sum(wanted**2) / (np.sum((wanted - found) ** 2) + 1e-30))


@pytest.mark.parametrize(
    ("family", "fault", "form", "kind", "node"),
    [
        ("resnet", "padding", "qoperator", "attribute", "conv1/Conv"),
        ("resnet", "pool-rounding", "float16", "attribute", "/maxpool/MaxPool"),
        ("resnet", "kernel-flipped", "int8", "weights", "conv2/Conv"),
        ("resnet", "bias-lost", "float16", "weights", "/fc/Gemm"),
        ("resnet", "relu-leaky", "int8", "operator", "act1/Relu"),
        ("resnet", "input-bgr", "float", "operator", "/conv1/Conv"),
        ("resnet", "range-narrow", "int8", "range", "conv1/Conv"),
        ("resnet", "weights-coarse", "int8", "weights", "conv2/Conv"),
        ("detector", "shared-scale", "int8", "split", "/head/Concat"),
        ("transformer", "gelu-as-relu", "float", "operator", "intermediate_act_fn/Mul_1"),
        ("transformer", "overflow", "float16", "precision", "/embeddings/LayerNorm/Pow"),
    ],
)
def test_a_fault_gets_its_smallest_repair(converted, family, fault, form, kind, node):
    reference, candidate, inputs = converted(family, form, fault)
    originals = reference.read_bytes(), candidate.read_bytes()
    result = bringup.fix(reference, candidate, inputs, min_top1=0 if family == "resnet" else None)
    assert (result.diagnosis.verdict, result.verification.verdict, result.goal_met) == ("fail", "pass", True)
    assert any(change.kind == kind and any(name.endswith(node) for name in change.nodes) for change in result.changes)
    assert sqnr_db(reference, result.model, family) > SOUND_DB[form]
    assert Path(result.model).stat().st_size < 1.1 * candidate.stat().st_size
    assert (reference.read_bytes(), candidate.read_bytes()) == originals
    assert set(result.choosing_samples).isdisjoint(result.verifying_samples)


def test_two_faults_are_both_mended(converted):
    reference, candidate, inputs = converted("resnet", "float", "two-faults")
    result = bringup.fix(reference, candidate, inputs)
    assert [change.kind for change in result.changes] == ["attribute", "weights"]
    assert result.changes[0].description == "Restored pads from [0, 0, 2, 2] to [1, 1, 1, 1]."
    onnx.checker.check_model(result.model, full_check=True)


def test_operators_move_between_opsets_and_out_of_external_data(converted):
    reference, candidate, inputs = converted("transformer", "float", "residual-lost")
    onnx.save(onnx.version_converter.convert_version(onnx.load(reference), 18), reference, save_as_external_data=True)
    result = bringup.fix(reference, candidate, inputs)
    assert result.goal_met
    assert sqnr_db(reference, result.model, "transformer") > SOUND_DB["float"]


def test_a_sound_model_is_left_as_it_is(converted):
    reference, candidate, inputs = converted("resnet", "float16")
    result = bringup.fix(reference, candidate, inputs)
    assert (result.goal_met, result.changes, result.before) == (True, [], result.after)
    assert sqnr_db(candidate, result.model) > 200


def test_a_higher_goal_keeps_more_layers_in_float(converted):
    reference, candidate, inputs = converted("resnet", "int8")
    start, kept = sqnr_db(reference, candidate), []
    for goal in (start + 6, start + 14):
        result = bringup.fix(reference, candidate, inputs, min_top1=0, min_sqnr=goal)
        assert sqnr_db(reference, result.model) > goal - 3
        kept.append(sum(len(change.nodes) for change in result.changes if change.kind == "precision"))
    assert kept[0] < kept[1]


def test_one_scale_for_all_channels_gives_way_to_one_for_each(converted):
    reference, candidate, inputs = converted("resnet", "float")
    onnx.save(conversions.int8(onnx.load(candidate), networks.images(8), per_channel=False, qoperator=True), candidate)
    result = bringup.fix(reference, candidate, inputs, min_top1=0, min_sqnr=200, max_size="1.15x")
    assert result.changes[0].kind == "weights"
    assert sqnr_db(reference, result.model) > sqnr_db(reference, candidate) + 1


def test_weights_keep_8_bits_where_no_kernel_saturates(converted):
    """Unoptimised, the layers compute in floats on any CPU. Weights that lie on the steps of 7 bits do better there."""
    reference, candidate, inputs = converted("resnet", "float")
    model = onnx.load(reference)
    for tensor in (tensor for tensor in model.graph.initializer if len(tensor.dims) == 4):
        values = onnx.numpy_helper.to_array(tensor)
        step = np.abs(values).max(axis=(1, 2, 3), keepdims=True) / 64
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.rint(values / step) * step, tensor.name))
    onnx.save(model, reference)
    onnx.save(conversions.int8(conversions.folded(model), networks.images(8), per_channel=False), candidate)
    result = bringup.fix(reference, candidate, inputs, min_sqnr=200, max_size="1.15x", options={"optimization": "none"})
    descriptions = [change.description for change in result.changes if change.kind == "weights"]
    assert descriptions == [
        "Quantised the reference's weights again, with a scale for each channel, in the full 8 bits."
    ]


def test_a_missed_goal_is_said_and_the_best_model_still_written(cli, converted):
    reference, candidate, inputs = converted("resnet", "int8", "padding")
    outcome = cli("fix", reference, candidate, "--inputs", inputs, "--min-sqnr", 80, "--max-size", "1.2x", "-o", "out")
    result = bringup.load(cli.folder / "out")
    assert outcome.code == 1
    assert "under the goal of 80 dB" in outcome.stdout
    assert result.after.sqnr_db > result.before.sqnr_db
    assert (cli.folder / result.model).stat().st_size <= 1.2 * candidate.stat().st_size


def test_another_format_gets_the_converters_setting(cli, samples, quickly):
    pytest.importorskip("ai_edge_litert")
    pair = samples / "tflite/ad01_fp32.tflite", samples / "tflite/ad01_int8.tflite"
    outcome = cli("fix", *pair, "--inputs", samples / "tflite/ad_inputs.npy", "--min-sqnr", 60, "--json")
    assert (outcome.code, outcome.json["model"]) == (1, None)
    assert "denylisted_nodes" in outcome.json["advice"][0]["setting"]


def test_trials_and_timing_run_on_the_target(cli, converted, ssh_board, monkeypatch):
    reference, candidate, inputs = converted("resnet", "float", "padding")
    monkeypatch.setattr(engine, "time_models", timing.time_models)
    result = cli("fix", reference, candidate, "--inputs", inputs, "--budget", 0.1, *ssh_board.flags, "--json").json
    assert (result["goal_met"], result["target"]["url"][:6]) == (True, "ssh://")
    assert result["after"]["latency_us"]["count"] >= 15


def test_nothing_is_overwritten(cli):
    (cli.folder / "candidate_fixed.onnx").write_text("precious")
    outcome = cli("fix", "reference.onnx", "candidate.onnx", "-o", ".")
    assert (outcome.code, "is there already" in outcome.stderr) == (2, True)


@pytest.mark.parametrize("flag", [("--min-top1", "95"), ("--min-sqnr", "nan"), ("--max-size", "big")])
def test_a_goal_that_means_nothing_is_refused(cli, flag):
    outcome = cli("fix", "reference.onnx", "candidate.onnx", *flag)
    assert (outcome.code, flag[0] in outcome.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "size"), [("1.3x", 1300), (1.3, 1300), ("150 %", 1500), ("30MB", 30e6), ("2 KiB", 2048), (5000, 5000)]
)
def test_sizes_as_people_type_them(text, size):
    assert size_limit(text).in_bytes(1000) == size


def test_the_report_draws_the_repair_and_keeps_names_as_text(cli, converted, open_report, monkeypatch):
    monkeypatch.setattr(engine, "time_models", timing.time_models)
    reference, candidate, inputs = converted("resnet", "float", "padding")
    for path in (reference, candidate):
        model = onnx.load(path)
        for node in model.graph.node:
            node.name = HOSTILE + node.name
        onnx.save(model, path)
    outcome = cli("fix", reference, candidate, "--inputs", inputs, "--budget", 0.01, "-o", "out")
    page = open_report(cli.folder / "out/report.html")
    assert "\x1b" not in outcome.stdout
    assert "<img src=x" in page.inner_text("#changes")
    assert page.locator("#cost-times .series").count() == 2
