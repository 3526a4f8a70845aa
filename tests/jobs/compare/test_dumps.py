"""`compare` where a side is a dump."""

import json
import os
import runpy
import sys
from unittest import mock

import numpy as np
import pytest

import bringup
from bringup.formats.models import open_model
from tests.support.ascend_device import (
    Op,
    Value,
    chain,
    half,
    write_dump,
    write_dump_file,
    write_json,
    write_om,
    write_truth,
)
from tests.support.commands import HOSTILE

BLOCK_2 = {"/block.2/Conv", "/block.2/Relu"}
RAMP = np.linspace(-3, 4, 600, dtype=np.float32).reshape(1, 20, 5, 6)


@pytest.fixture
def compared(tmp_path):
    def compare(ops, *maps, mode="output", **options):
        write_dump(tmp_path / "dump", ops, mode=mode)
        maps = [write_om(tmp_path / "model.om", ops), *maps]
        return bringup.compare(tmp_path / "truth", tmp_path / "dump", map=maps, **options)

    return compare


def statuses(result):
    return {layer.candidate: layer.status for layer in result.layers}


@pytest.mark.parametrize("mode", ["output", "input", "all"])
@pytest.mark.parametrize("fault", [None, 2])
def test_the_operator_whose_output_is_worse_than_its_input_is_the_one_suspect(tmp_path, compared, mode, fault):
    result = compared(chain(tmp_path / "truth", fault=fault), mode=mode)
    assert (result.verdict, result.coverage, result.method) == ("fail" if fault else "pass", 1, "error-growth")
    assert [set(suspect.nodes) for suspect in result.suspects] == [BLOCK_2] * bool(fault)
    assert statuses(result)["/block.3/Conv"] == ("inherited" if fault else "ok")


def test_the_generators_fault_is_found(cli, shared, tmp_path):
    with mock.patch.object(sys, "argv", ["", str(tmp_path / "g"), "--layers", "6"]):
        runpy.run_path(str(shared / "tools/make_ascend_dump.py"), run_name="__main__")
    suspects = cli("compare", "g/truth", "g/dump", "--map", "g/model.om", "--json").json["suspects"]
    assert [suspect["nodes"] for suspect in suspects] == [["/layer.3/Conv", "/layer.3/Relu"]]
    suspects = cli("compare", "g/truth", "g/dump", "--json").json["suspects"]  # by the joined names alone
    assert [suspect["nodes"][-1] for suspect in suspects] == ["/layer.3/Relu"]


@pytest.mark.parametrize("order", [1, -1])
def test_fusion_on_against_fusion_off(tmp_path, order):
    on, off = chain(tmp_path / "t", fault=2), chain(tmp_path / "t", fused=False)
    write_dump(tmp_path / "on", on)
    write_dump(tmp_path / "off", off)
    maps = [write_om(tmp_path / "on.om", on), write_json(tmp_path / "off.json", off)]
    for given in (maps[::order], maps[:1]):
        result = bringup.compare(tmp_path / "off", tmp_path / "on", map=given)
        assert [set(suspect.nodes) for suspect in result.suspects] == [BLOCK_2]
        assert (result.coverage, result.layers[-1].reference) == (1, "/block.3/Relu")


@pytest.mark.parametrize("mode", ["output", "all"])
def test_two_dumps_of_one_model_need_no_map(tmp_path, mode):
    write_dump(tmp_path / "a", chain(tmp_path / "t"), mode=mode)
    write_dump(tmp_path / "b", chain(tmp_path / "t", fault=2), mode=mode)
    result = bringup.compare(tmp_path / "a", tmp_path / "b")
    assert result.suspects[0].nodes == ["/block.2/Conv"]
    assert len(result.suspects) == 1
    assert bringup.compare(tmp_path / "a", tmp_path / "a").verdict == "pass"


def test_a_header_that_names_its_origin_needs_no_map(tmp_path):
    ops = chain(tmp_path / "truth", fault=2)
    for value in (value for op in ops for value in op.outputs):
        value.dumped_origin = value.origin
    write_dump(tmp_path / "dump", ops)
    assert [suspect.nodes[-1] for suspect in bringup.compare(tmp_path / "truth", tmp_path / "dump").suspects] == [
        "/block.2/Relu"
    ]


def test_any_two_folders_pair_by_name_or_by_a_table(tmp_path):
    for folder, names, scale in (("a", ["fc1", "fc2"], 1), ("b", ["fc1", "dense 2"], 3)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / f"{names[0]}.npy", np.asfortranarray(RAMP).astype(">f8") if scale > 1 else RAMP)
        np.save(tmp_path / folder / f"{names[1]}.npy", RAMP * scale)
    plain = bringup.compare(tmp_path / "a", tmp_path / "b")
    assert (plain.verdict, plain.coverage, plain.unpaired.candidate) == ("fail", 0.5, ["dense 2"])
    assert plain.reasons == ["The output 'fc2' was not checked: the candidate has no file for it."]
    (tmp_path / "pairs.csv").write_text("dense 2;fc2\nfc1;typo\n")
    assert "fc1, typo" in bringup.compare(tmp_path / "a", tmp_path / "b", map=tmp_path / "pairs.csv").notes[0]
    assert bringup.compare(tmp_path / "a", tmp_path / "b", map=[tmp_path / "pairs.csv"]).suspects[0].nodes == ["fc2"]
    assert bringup.compare(tmp_path / "a/fc2.npy", tmp_path / "b/dense 2.npy").layers[
        0
    ].metrics.max_rel == pytest.approx(2)


@pytest.mark.parametrize("keep", [0, 5, 40, -1])
def test_a_truncated_file_spoils_only_its_own_row(cli, tmp_path, keep):
    ops = chain(tmp_path / "truth")
    file = write_dump(tmp_path / "dump", ops)["/block.1/Conv"]
    file.write_bytes(file.read_bytes()[:keep])
    outcome = cli("compare", "truth", "dump", "--map", write_om(tmp_path / "m.om", ops), "--json")
    (spoilt,) = [layer for layer in outcome.json["layers"] if layer["status"] != "ok"]
    assert (outcome.code, outcome.json["verdict"], spoilt["status"]) == (1, "fail", "error")
    assert spoilt["candidate"] == "/block.1/Conv"
    assert "truncated" in spoilt["reason"]


def test_a_damaged_file_without_a_counterpart_still_prevents_a_pass(tmp_path):
    ops = chain(tmp_path / "truth", fused=False)
    ops[4].name = ops[5].inputs[0] = "made_by_the_compiler"
    write_dump(tmp_path / "dump", ops)["made_by_the_compiler"].write_bytes(b"")
    result = bringup.compare(tmp_path / "truth", tmp_path / "dump")
    assert result.verdict == "fail"
    assert "truncated" in " ".join(result.reasons)


def test_if_nothing_pairs_names_from_both_sides_are_shown(cli, tmp_path):
    write_truth(tmp_path / "truth", "alpha", RAMP)
    write_dump(tmp_path / "dump", [Op("Relu", "omega", [half(RAMP)])])
    outcome = cli("compare", "truth", "dump")
    assert outcome.code == 2
    assert "alpha" in outcome.stderr
    assert "omega" in outcome.stderr


def test_cases_that_stop_or_mislead_msaccucmp(tmp_path, compared):
    vector = RAMP.ravel()[:35]
    for name, values in {"x": RAMP, "neg": -RAMP, "c_quantile": RAMP, "a name": RAMP, "vector": vector}.items():
        write_truth(tmp_path / "truth", name, values)
    ops = [
        Op("Data", "x", [half(RAMP)]),
        Op("Cast", "trans_Cast_0neg", [half(-RAMP, origin="neg")], ["x"], ["neg"]),
        Op("Identity", "c_quantile", [half(RAMP)], ["x"]),
        Op("Identity", "a name", [half(RAMP)], ["x"]),
        Op("Slice", "vector", [half(vector, layout="FRACTAL_NZ")], ["x"]),
        Op("NetOutput", "Node_Output", [], ["vector"], []),
    ]
    result = compared(ops)
    assert (result.verdict, result.coverage) == ("pass", 1)
    assert [layer.metrics.cosine for layer in result.layers] == pytest.approx([1] * 5, abs=1e-6)


def test_shapes_may_differ_by_a_removed_reshape_or_by_the_place_of_channels(tmp_path, compared):
    write_truth(tmp_path / "truth", "flat", RAMP.reshape(1, 600))
    write_truth(tmp_path / "truth", "regrouped", RAMP.reshape(8, 75))
    write_truth(tmp_path / "truth", "last", RAMP.transpose(0, 2, 3, 1))
    result = compared([Op("Relu", name, [half(RAMP)]) for name in ("flat", "regrouped", "last")])
    assert list(statuses(result).values()) == ["ok"] * 3


def test_a_file_that_two_names_share_is_not_guessed_at(tmp_path, compared):
    write_truth(tmp_path / "truth", "a/b", RAMP)
    write_truth(tmp_path / "truth", "c", RAMP)
    result = compared([Op("X", "a/b", [half(RAMP)]), Op("X", "a.b", [half(-RAMP)]), Op("X", "c", [half(RAMP)])])
    assert statuses(result) == {"a/b": "skipped", "a.b": "skipped", "c": "ok"}


def test_only_the_batch_size_that_ran_is_compared(tmp_path):
    write_truth(tmp_path / "truth", "relu", RAMP)
    ops = [Op("Relu", f"relu_ascend_mbatch_batch_{index}", [half(RAMP)]) for index in range(3)]
    write_dump(tmp_path / "dump", ops[1:2])
    for maps in ([], [write_om(tmp_path / "m.om", ops)]):
        assert statuses(bringup.compare(tmp_path / "truth", tmp_path / "dump", map=maps)) == {ops[1].name: "ok"}


@pytest.mark.parametrize("noise", [0, 0.02])
def test_built_in_preprocessing_is_said_and_not_blamed(tmp_path, compared, noise):
    prepared = RAMP + np.random.default_rng(0).normal(0, noise, RAMP.shape)  # as colour conversion leaves it
    write_truth(tmp_path / "truth", "data", RAMP)
    write_truth(tmp_path / "truth", "relu", RAMP.clip(0))
    ops = [
        Op("Data", "data", [Value(np.zeros((1, 8, 6, 1), np.uint8), "NHWC")]),
        Op("Aipp", "data_0_huawei_aipp", [half(prepared, origin="data")], ["data"], []),
        Op("Relu", "relu", [half(prepared.clip(0))], ["data_0_huawei_aipp"]),
    ]
    result = compared(ops)
    assert (result.verdict, statuses(result)["data"]) == ("pass", "skipped")
    assert "AIPP" in " ".join(result.notes)


@pytest.mark.parametrize("lost", [("attributes",), ("is_copy", "is_preprocessing")], ids=["fields", "older manifest"])
def test_a_converted_dump_remembers_what_the_compiler_added(tmp_path, lost):
    write_truth(tmp_path / "truth", "data", RAMP)
    write_truth(tmp_path / "truth", "relu", RAMP.clip(0))
    ops = [
        Op("Data", "data", [Value(np.zeros((1, 8, 6, 1), np.uint8), "NHWC")]),
        Op("Aipp", "data_0_huawei_aipp", [half(RAMP, origin="data")], ["data"], []),
        Op("Relu", "relu", [half(RAMP.clip(0))], ["data_0_huawei_aipp"]),
        Op("Cast", "trans_Cast_0", [Value(RAMP.clip(0))], ["relu"], []),
    ]
    write_dump(tmp_path / "dump", ops)
    bringup.dump(tmp_path / "dump", output=tmp_path / "npy", map=write_om(tmp_path / "m.om", ops))
    path = tmp_path / "npy" / "tensors.json"
    manifest = json.loads(path.read_text())
    manifest["nodes"] = [{key: node[key] for key in node if key not in lost} for node in manifest["nodes"]]
    path.write_text(json.dumps(manifest))
    paired_by = {layer.candidate: layer.paired_by for layer in bringup.compare(tmp_path / "truth", path.parent).layers}
    assert (paired_by["data_0_huawei_aipp"], paired_by["trans_Cast_0"]) == ("aipp", "copy")


@pytest.mark.parametrize("scale", [1, 1.5])
def test_amct_rules_lead_to_the_float_model_and_integers_are_skipped(tmp_path, compared, scale):
    codes = np.rint(RAMP * 31).astype(np.int8)
    made = half(codes / 31 * 2 * scale, origin="conv.dequant")
    for name, values in {"x": RAMP, "conv": -RAMP, "bn": RAMP * 2}.items():
        write_truth(tmp_path / "truth", name, values)
    rules = [
        Op("Data", "x", [Value(RAMP)]),
        Op("AscendQuant", "conv.quant", [Value(codes, origin="x")], ["x"], []),
        Op("Conv", "conv", [Value(codes.astype(np.int32))], ["conv.quant"]),
        Op("AscendDequant", "conv.dequant", [half(RAMP, origin="bn")], ["conv"], ["conv", "bn"]),
    ]
    ops = [
        Op("Data", "x", [half(RAMP)]),
        Op("AscendQuant", "conv.quant", [Value(codes, "NCHW", "NC1HWC0", 32)], ["x"]),
        Op("Conv2D", "convconv.dequant", [made], ["conv.quant"], ["conv", "conv.dequant"]),
    ]
    result = compared(ops, write_json(tmp_path / "rules.json", rules, layouts=False))
    assert statuses(result) == {"x": "ok", "conv.quant": "skipped", ops[2].name: "ok" if scale == 1 else "suspect"}
    assert (result.layers[-1].reference, result.layers[-1].nodes) == ("bn", ["conv", "bn"])

    simulated = {"x": RAMP, "conv.quant": codes, "conv": codes, "conv.dequant": made.values}  # by the framework
    for name, values in simulated.items():
        write_truth(tmp_path / "simulated", name, values.astype(np.float32))
    result = bringup.compare(tmp_path / "truth", tmp_path / "simulated", map=tmp_path / "rules.json", precision="int8")
    assert list(statuses(result).values()) == ["ok", "skipped", "skipped", "ok" if scale == 1 else "suspect"]


def test_another_models_map_is_said(tmp_path):
    write_dump(tmp_path / "dump", chain(tmp_path / "truth", fused=False))
    other = write_om(tmp_path / "other.om", [Op("Relu", "stranger", [half(RAMP)])])
    assert "not a dump of the model" in " ".join(
        bringup.compare(tmp_path / "truth", tmp_path / "dump", map=[other]).notes
    )


def test_comparing_dumps_loads_no_model_library(cli, tmp_path):
    ops = chain(tmp_path / "truth", layers=1)
    write_dump(tmp_path / "dump", ops)
    arguments = "compare", "truth", "dump", "--map", write_om(tmp_path / "m.om", ops)
    outcome = cli.process(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert (outcome.code, "numpy" in loaded) == (0, True)
    assert loaded.isdisjoint({"onnx", "onnxruntime", "PIL", "google.protobuf", "dask"})


def test_a_hostile_name_stays_text(cli, tmp_path):
    name = HOSTILE.replace("/", "")
    write_truth(tmp_path / "truth", name, RAMP)
    write_dump(tmp_path / "dump", [Op("Relu", name, [half(RAMP * np.nan)])])
    outcomes = [
        cli("dump", "dump", "-o", "out/dump"),
        cli("compat", "msaccucmp", "compare", "-m", "dump", "-g", "truth", "-advisor", "-out", "out"),
        cli("compat", "msaccucmp", "compare", "-m", "dump", "-g", "truth", "-op", name, "-out", "out"),
    ]
    assert [outcome.code for outcome in outcomes] == [0, 1, 1]
    written = [file.read_text() for pattern in ("*.csv", "*.txt") for file in (tmp_path / "out").rglob(pattern)]
    for text in [*written, *(outcome.stdout for outcome in outcomes)]:
        assert "\x1b" not in text
    assert not any(",=cmd" in text or "\n=cmd" in text for text in written)
    assert "<img" not in (tmp_path / "out/dump/report.html").read_text()


@pytest.mark.parametrize("name", ["hh/hh_om.om", "a3c_pong/a3c_pong_model.om", "tdnn/test.om.json"])
def test_a_real_models_copies_reshapes_and_fusions_raise_no_alarm(samples, tmp_path, name):
    """Each computing operator gets its own random values, which the compiler's copies then carry on."""
    model, rng, held = samples / "ascend-om" / name, np.random.default_rng(0), {}
    graph = open_model(model).graph
    for task, node in enumerate(node for node in graph.nodes if node.outputs and node.op != "Const"):
        info, layout = graph.info(node.name), node.native.outputs[0].layout
        shape = tuple(min(size, 24) if "tdnn" in name else size for size in info.shape)
        values = rng.random(shape, np.float32) if node.origins else held[node.inputs[0]].reshape(shape)
        held[node.name] = values
        if node.origins and info.origin:
            write_truth(tmp_path / "truth", info.origin[0], values)
        tiled = (
            {"order": info.layout or "ND", "layout": layout}
            if layout[-2:] in ("C0", "NZ")
            else {"layout": "ND", "order": "ND"}
        )
        write_dump_file(tmp_path / "dump", node.op, node.name, [half(values, **tiled)], task=task)
    result = bringup.compare(tmp_path / "truth", tmp_path / "dump", map=model)
    assert (result.verdict, result.coverage) == ("pass", 1)
    assert {layer.status for layer in result.layers} == {"ok"}
    assert len(result.layers) >= len(held) - 2


def test_a_cast_that_overflows_is_blamed_and_its_reader_is_not(tmp_path, compared):
    write_truth(tmp_path / "truth", "x", large := RAMP * 3e4)
    write_truth(tmp_path / "truth", "scaled", large / 100)
    with np.errstate(over="ignore"):
        cast = half(large)
    ops = [Op("Data", "x", [Value(large)]), Op("Cast", "trans_Cast_0", [cast], ["x"], [])]
    result = compared([*ops, Op("Muls", "scaled", [half(cast.values / 100)], ["trans_Cast_0"])])
    assert [(suspect.cause, result.layers[suspect.layer].candidate) for suspect in result.suspects] == [
        ("overflow", "trans_Cast_0")
    ]


@pytest.mark.parametrize("fault", [None, 2])
def test_ground_truth_that_in_place_layers_overwrote_is_said_and_not_blamed(tmp_path, compared, fault):
    ops = chain(tmp_path / "truth", fused=False, fault=fault)
    for relu in (tmp_path / "truth").glob("*Relu*"):
        relu.with_name(relu.name.replace("Relu", "Conv")).write_bytes(relu.read_bytes())
    result = compared(ops)
    assert statuses(result)["/block.0/Conv"] == "skipped"
    assert "in place" in " ".join(result.notes)
    assert "overwritten" in {layer.excused_by for layer in result.layers}
    assert [suspect.nodes for suspect in result.suspects[:1]] == [["/block.2/Conv"]] * bool(fault)
    assert result.verdict == ("fail" if fault else "pass")


@pytest.mark.parametrize("crash", [False, True])
def test_a_large_dump_gives_one_result_in_any_number_of_processes(tmp_path, monkeypatch, crash):
    ops = [Op("X", f"op{index}", [half(RAMP * (index + 1 + (index == 9) * 5))]) for index in range(260)]
    for index, op in enumerate(ops):
        write_truth(tmp_path / "truth", op.name, RAMP * (index + 1))
    write_dump(tmp_path / "dump", ops)["op10"].write_bytes(b"")
    alone = bringup.compare(tmp_path / "truth", tmp_path / "dump", threads=1)
    forks = []

    def fork(real=os.fork):
        forks.append(child := real())
        if crash and not child:
            os._exit(1)
        return child

    monkeypatch.setattr(os, "fork", fork)
    shared = bringup.compare(tmp_path / "truth", tmp_path / "dump", threads=2)
    assert (shared.layers, shared.suspects[0].nodes) == (alone.layers, ["op9"])
    assert len(forks) == (sys.platform == "linux")
