import json
import random

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import bringup
from bringup.formats.models import open_model
from bringup.measure.timing import without_stalls
from bringup.plugins import LayerTime
from bringup.runtimes.base import Measurement, Profile
from bringup.runtimes.bench_summary import summarise
from bringup.runtimes.worker.openvino_engine import _from_running_means
from tests.support import networks

QUICK = {"runs": 6, "warmup": 1, "budget_s": 0.05, "threads": 1}


def doubts(run):
    return " ".join(warning for warning in run.warnings if "layers" in warning)


def test_a_stall_does_not_make_a_small_layer_the_slowest(paced):
    readings = {"conv": [40, 41] * 15, "relu": [13] * 29 + [11_800]}
    (run,) = paced(options={"readings": json.dumps(readings), "ms": "0.1"}, **QUICK).runs
    assert [(layer.time_us, layer.stalls) for layer in run.layers] == [(40.5, 0), (13, 1)]
    assert (run.profiled_total_us, run.unattributed_us, doubts(run)) == (63.5, 10, "")


@pytest.mark.parametrize(
    ("readings", "said"),
    [
        ({"conv": [40, 44] * 15, "fc": [39, 43] * 15}, "ranking of the layers: fc may be as slow as conv"),
        ({"conv": [40] * 4 + [4000] * 26, "fc": [10] * 30}, "only 4 of 30 readings"),
        ({"conv": [9e6] * 30, "fc": [10] * 30}, "the layers sum to"),
    ],
)
def test_what_noise_could_change_is_a_warning(readings, said, paced):
    assert said in doubts(paced(options={"readings": json.dumps(readings)}, **QUICK).runs[0])


@pytest.mark.parametrize(("layer_us", "warned"), [(149, False), (151, True)])
def test_any_runtime_s_layers_are_held_against_the_median(layer_us, warned):
    profile = Profile([LayerTime(name="conv", time_us=layer_us)], 160)
    run = summarise(Measurement(samples_us=[100] * 9, profile=profile), target="local", runtime="r")
    assert ("the layers sum to 1.5 times" in doubts(run)) == warned


@given(st.floats(5, 1e6), st.lists(st.floats(3, 1e4), max_size=26), st.randoms())
def test_stalls_never_enter_a_mean(time, factors, coin):
    readings = [time] * (30 - len(factors)) + [time * factor for factor in factors]
    coin.shuffle(readings)
    found = without_stalls(readings)
    assert (found.mean, found.stalls) == (pytest.approx(time), len(factors))


def test_a_stall_is_taken_out_of_counters_that_give_only_running_means():
    coin = random.Random(0)
    for _ in range(50):
        times = [300] + [13] * 30
        times[coin.randrange(1, 31)] += coin.randrange(2000, 20_000)
        means = tuple(sum(times[:count]) // count for count in range(1, 32))
        assert without_stalls(_from_running_means(means), 31).mean == pytest.approx(13, abs=2)


def feed_forward(path):
    """A product with its bias, and then GELU as exporters spell it out. No node has a name that a kernel keeps."""
    constants = {"w": np.ones((32, 32)), "b": np.ones(32), "root": 2**0.5, "one": 1, "half": 0.5}
    steps = [("MatMul", "x", "w"), ("Add", "b", "t0"), ("Div", "t1", "root"), ("Erf", "t2"), ("Add", "t3", "one")]
    steps += [("Mul", "t1", "t4"), ("Mul", "t5", "half"), ("MatMul", "t6", "w")]
    nodes = [helper.make_node(op, inputs, [f"t{index}"], f"n{index}") for index, (op, *inputs) in enumerate(steps)]
    ends = [[helper.make_tensor_value_info(name, 1, [1, 8, 32])] for name in ("x", "t7")]
    weights = [numpy_helper.from_array(np.asarray(values, np.float32), name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "feed forward", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_fused_layers_name_every_node_of_the_file(runtime, tmp_path):
    (run,) = bringup.bench(feed_forward(tmp_path / "m.onnx"), runtime=runtime, **QUICK).runs
    assert {name for layer in run.layers for name in layer.nodes} == {f"n{index}" for index in range(8)}
    assert {"n0", "n7"} <= {layer.name for layer in run.layers}
    assert run.compute_type in (("float32",) if runtime == "onnxruntime" else ("float32", "bfloat16", "float16"))


def test_a_residual_sum_is_not_booked_to_the_convolution_after_it(tmp_path):
    path = networks.save_model(networks.small_resnet(), tmp_path / "m.onnx")
    places = {node.name: place for place, node in enumerate(open_model(path).graph.nodes)}
    (run,) = bringup.bench(path, **QUICK).runs
    assert all(layer.nodes for layer in run.layers)
    for layer in (layer for layer in run.layers if layer.op.endswith("Conv")):
        assert places[layer.name] == min(places[name] for name in layer.nodes)


@pytest.mark.parametrize("profile", [True, False])
def test_an_integer_model_says_so(profile, samples):
    model = samples / "tflite" / "pretrainedResnet_quant.tflite"
    assert bringup.bench(model, profile=profile, **QUICK).runs[0].compute_type == "int8"


def test_compare_holds_its_layer_times_against_the_latency(tiny):
    (note,) = [note for note in bringup.compare(tiny, tiny, layer_times=True).notes if "of its median latency" in note]
    assert note.count("computed in float32") == 2


def test_snpe_s_two_gaps_are_shown_apart(cli, tmp_path):
    lines = ["Software library version: 1.15.0.0", "Average SNPE Statistics:", "Total Inference Time: 50500 us"]
    lines += ["Forward Propagate Time: 50000 us", "Layer Times:", "0: 30000 us : CPU", "1: 19650 us : CPU"]
    (tmp_path / "saved.txt").write_text("\n".join(lines))
    said = " ".join(cli("bench", "--from", "saved.txt", "-o", "out").stdout.split())
    (run,) = bringup.load(tmp_path / "out").runs
    assert (run.between_layers_us, run.handling_us, run.unattributed_us) == (350, 500, 850)
    assert "350 us (0.7%) short of forward_propagate" in said
    assert "total_inference takes another 500 us (1.0%)" in said
