"""Through the real Vela."""

import shutil
import sys

import flatbuffers
import numpy as np
import pytest

import bringup
from bringup.runtimes.vela import compiler

schema = pytest.importorskip("ai_edge_litert.schema_py_generated", reason="needs the vela extra")
pytest.importorskip("ethosu", reason="needs the vela extra")

VELA = ("--runtime", "vela:ethos-u55-128")


def write_chain(path, ops, dtype="INT8"):
    """Operators that keep their input's shape, one after another. Tensor `i` is named after the one that writes it."""
    tensors, operators = [], []
    for number, op in enumerate(["input", *ops]):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.type = (
            f"{op.lower()}{number}",
            [1, 8, 8, 16],
            getattr(schema.TensorType, dtype),
        )
        if dtype == "INT8":
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = np.float32([1 / 256]), np.int64([-128])
        tensors.append(tensor)
    codes = []
    for number, op in enumerate(ops):
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, op)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs, operator.outputs = number, [number] * (1 + (op == "ADD")), [number + 1]
        if options := {"ADD": "AddOptions", "SOFTMAX": "SoftmaxOptions"}.get(op):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, f"{options}T")()
            operator.builtinOptions.beta = 1.0
        operators.append(operator)
        codes.append(code)
    graph, model, builder = schema.SubGraphT(), schema.ModelT(), flatbuffers.Builder()
    graph.tensors, graph.operators, graph.inputs, graph.outputs = tensors, operators, [0], [len(ops)]
    model.version, model.subgraphs, model.operatorCodes, model.buffers = 3, [graph], codes, [schema.BufferT()]
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(builder.Output())
    return path


def test_matrix_tells_int8_from_unsupported_from_float_and_a_crash_costs_one_cell(cli, tmp_path, monkeypatch):
    write_chain(tmp_path / "m" / "crash.tflite", ["ADD"])
    write_chain(tmp_path / "m" / "float.tflite", ["ADD", "SOFTMAX"], "FLOAT32")
    write_chain(tmp_path / "m" / "int8.tflite", ["ADD", "SOFTMAX"])
    write_chain(tmp_path / "m" / "odd.tflite", ["ADD", "FLOOR", "SOFTMAX"])
    script = """if True:
        import os, runpy, sys
        if os.readlink(sys.argv[1]).endswith("crash.tflite"):
            os.abort()
        runpy.run_module("ethosu.vela", run_name="__main__")
    """
    monkeypatch.setattr(compiler, "COMMAND", (sys.executable, "-c", script))
    outcome = cli("matrix", "m", *VELA, "--runs", 1, "--json", "-o", "out")
    crash, in_float, int8, odd = (row["cells"]["npu"] for row in outcome.json["rows"])
    assert [cell["status"] for cell in (crash, in_float, int8, odd)] == ["fail", "fallback", "ok", "partial"]
    assert (crash["failure"]["signal"], "Float32" in in_float["reason"]) == ("SIGABRT", True)
    assert (int8["placement"], odd["placement"]) == ({"npu": 2}, {"npu": 2, "cpu": 1})  # a softmax is many pieces
    assert [(node["name"], "supported" in node["reason"].lower()) for node in odd["on_host"]] == [("floor2", True)]
    assert all(cell["simulated"] and cell["speedup"] is None for cell in (int8, odd))
    assert {(row["runtime"], row["cells"]["cpu"]["status"]) for row in outcome.json["rows"][:3]} == {("vela", "ok")}
    assert ["lower bound" in " ".join(row["notes"]) for row in outcome.json["rows"][2:]] == [False, True]
    assert (
        "simulated NPU; 1 failed, 1 fell back to the CPU, 1 ran partly on the CPU; on the CPU, 1 failed; "
        "the outputs of 2 were not checked" in cli("runs", "show", "out").stdout
    )


def test_bench_gives_the_cycles_of_each_node_of_a_real_model(samples):
    result = bringup.bench(samples / "tflite" / "kws_ref_model.tflite", runtime=["vela", "vela:ethos-u85-512"])
    small, large = result.runs
    assert [(run.status, run.simulated, run.placement) for run in result.runs] == [("ok", True, {"npu": 13})] * 2
    cycles = [sum(layer.cycles for layer in run.layers) for run in result.runs]
    assert cycles[0] > cycles[1] and f"estimates {cycles[0]:,.0f} cycles on ethos-u55-128" in " ".join(result.notes)
    assert small.latency_us.mean == pytest.approx(cycles[0] / 500)
    assert ([layer.op for layer in large.layers].count("SOFTMAX"), small.peak_memory_bytes > 8000) == (1, True)


def test_inspect_says_why_a_node_stays_on_the_cpu(tmp_path):
    model = shutil.move(write_chain(tmp_path / "m.tflite", ["FLOOR", "ADD"]), tmp_path / "-no suffix")
    result = bringup.inspect(model, runtime="vela:ethos-u65-256")
    assert [bool(node.host_reason) for node in result.nodes] == [True, False]
    assert "at least" in " ".join(result.notes) and "KiB of " in " ".join(result.notes)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("matrix m --runtime vela:ethos-u99", "ethos-u85-2048"),
        ("matrix m --runtime vela:ethos-u55-32 --runtime vela:ethos-u55-64", "same column"),
        ("bench m/a.tflite --runtime vela --option speed=high", "memory-mode"),
        ("bench m/a.tflite --runtime vela --option memory_mode=Nowhere", "Nowhere"),
        ("speedup --model m/a.tflite --model m/a.tflite --runtime vela", "does not run it"),
    ],
)
def test_what_vela_cannot_do_is_refused(arguments, words, cli, tmp_path):
    write_chain(tmp_path / "m" / "a.tflite", ["ADD"])
    outcome = cli(*arguments.split())
    assert (outcome.code, words in outcome.stderr) == (2, True)


@pytest.mark.parametrize(
    ("script", "words"), [("import time; time.sleep(60)", "no answer"), ("pass", "cannot be read")]
)
def test_a_compiler_that_hangs_or_reports_nothing_is_no_ok(script, words, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "COMMAND", (sys.executable, "-c", script))
    limit_s = 0.5 if "sleep" in script else 60
    (run,) = bringup.bench(write_chain(tmp_path / "a.tflite", ["ADD"]), runtime="vela", timeout_s=limit_s).runs
    assert (run.status, words in run.reason) == ("fail", True)
