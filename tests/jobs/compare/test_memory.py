"""`--max-memory`. The least limit that is accepted gives the smallest windows, and keeps no tensor in memory."""

import re

import numpy as np

import bringup
from tests.support import faults
from tests.support.networks import save_model, sentences, small_transformer
from tests.support.results import assert_same, least_memory
from tests.support.tiny import blamed, normal, write


def compare_both_ways(*arguments):
    """Returns the result and the least limit, once that has given the same result in several windows."""
    options, steps = {"metrics": "all", "layer_times": False}, []
    roomy, least = bringup.compare(*arguments, **options), least_memory(bringup.compare, *arguments, **options)
    tight = bringup.compare(*arguments, **options, max_memory=least, progress=steps.append)
    assert_same(tight.to_dict(), roomy.to_dict())
    assert sum(step.activity == "running the reference's subgraphs" for step in steps) > tight.samples
    return tight, least


def long_chain(path, faulty=None, channels=1):
    """Its tensors together outweigh any one layer's experiments. It has skips, a Split and a free dimension."""
    lines = ["h0, spare = Split <axis = 1> (x)"]
    for index in range(1, 100):
        op = "Softsign" if index == faulty else "Tanh"
        lines.append(f"h{index} = {op}(h{index - 1})" if index % 3 else f"h{index} = Add(h{index - 1}, h{index - 3})")
    ports = f"(float[1,N,{channels}] x) => (float[1,M,{channels}] y, float[1,M,{channels}] h20)"
    return write(path, f"{ports} {{ {' '.join(lines)} y = Mul(h99, spare) }}")


def test_models_that_run_in_windows_give_the_same_result(tmp_path):
    models = long_chain(tmp_path / "a.onnx"), long_chain(tmp_path / "b.onnx", 40)
    samples = [{"x": normal(1, 200, 1)}, {"x": normal(1, 2000, 1, seed=1)}]
    result, least = compare_both_ways(*models, samples)
    more_for_a_whole_run = 100 * (1000 - 100) * 4
    assert least - least_memory(bringup.compare, *models, samples[:1]) < more_for_a_whole_run
    assert blamed(result) == [(["h40"], "operator")]


def test_an_int8_candidate_gives_the_same_floors_and_causes(resnet):
    result, _ = compare_both_ways(resnet.reference, resnet.converted("int8", "padding"), resnet.feeds[:2])
    assert result.suspects[0].output_error_share > 0.5


def test_a_transformer_that_works_out_its_shapes_gives_the_same_result(tmp_path):
    model = small_transformer()
    faulty = faults.planted(model, faults.fault_named("transformer", "softmax-axis"))
    paths = save_model(model, tmp_path / "a.onnx"), save_model(faulty, tmp_path / "b.onnx")
    result, _ = compare_both_ways(*paths, sentences(1))
    assert result.suspects[0].cause == "attribute"


def test_the_least_follows_the_largest_sample_and_tensors_that_no_file_declares(tmp_path):
    text = "(float[1,N] x) => (float y) { n = Shape(x) wide = Tile(x, n) y = ReduceSum <keepdims = 0> (wide) }"
    model, small, large = write(tmp_path / "a.onnx", text), {"x": normal(1, 10)}, {"x": normal(1, 1000)}
    assert (
        least_memory(bringup.compare, model, model, [small, large])
        - least_memory(bringup.compare, model, model, [small])
        > 4 * 1000**2
    )


def test_too_little_is_refused_with_a_limit_that_will_do(cli, tmp_path):
    model = write(tmp_path / "a.onnx", "(float[1,8] x) => (float[1,8] y) { y = MatMul(x, w) }", w=np.eye(8))
    least = {}
    for command in ("compare", "fix"):
        refused = cli(command, model, model, "--max-memory", "100MB")
        assert refused.code == 2 and "--max-memory: 100 MB is too little" in refused.stderr
        (least[command],) = map(int, re.findall(r"give at least --max-memory (\d+)MB", refused.stderr))
    assert least["fix"] > least["compare"]
    assert cli("compare", model, model, "--max-memory", f"{least['compare']}MB").code == 0


def test_a_limit_that_was_passed_is_noted_with_the_peak(tmp_path):
    model = write(tmp_path / "a.onnx", "(float[1,8] x) => (float[1,8] y) { y = Relu(x) }")
    task = tmp_path / "task.py"  # no plan can know what a user's own function takes
    task.write_text("import time\nheld = b'x' * 300_000_000\ntime.sleep(0.2)\ndef score(a, b): return {'score': 1}")
    result = bringup.compare(model, model, task=f"{task}:score", max_memory="300MB")
    found = re.match(r"This run took (\d+) MB of private memory, although --max-memory is 300 MB", result.notes[0])
    assert 300 < int(found[1]) < 800


def test_the_sums_of_many_channels_count_towards_the_limit(tmp_path):
    model, inputs = long_chain(tmp_path / "a.onnx", channels=40_000), normal(2, 2, 40_000)
    least = least_memory(bringup.compare, model, model, inputs)
    assert bringup.compare(model, model, inputs, max_memory=least).notes == []


def test_windows_that_overlap_give_the_result_of_one_thread(tmp_path):
    sides = long_chain(tmp_path / "a.onnx"), long_chain(tmp_path / "b.onnx", faulty=50)
    results, windows = [], []
    for threads in (1, 2):
        steps = []
        options = {"threads": threads, "layer_times": False, "progress": steps.append}
        results.append(bringup.compare(*sides, normal(2, 80_000, 1), **options).to_dict()["layers"])
        windows.append(sum(step.activity == "running the reference's subgraphs" for step in steps))
    assert_same(*results)
    assert windows[1] > windows[0]
