"""Memory and time where the model, a tensor or the graph is large.

Run it as `python -m benchmarks.compare.large [CASE...]`. It needs 10 GB free in the folder for temporary files.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.compare.decoder import write_decoders
from benchmarks.compare.stages import print_profile
from benchmarks.support import MOST_GROWTH_IN_MEMORY, check, peak_bytes

WIDTH, LAYERS = 4096, 36  # 2.4 GB of weights
TENSOR_ELEMENTS = 600_000_000  # 2.4 GB a side
MOST_PRIVATE_BYTES = 1e9
DECODER_LAYERS, DECODER_FAULT, MOST_DECODER_BYTES = 18, "layer7/down", 4e9


def measure(reference, candidate, *options):
    """Seconds, the peak of the memory that is no mapped file, and the first suspect."""
    command = [sys.executable, "-m", "bringup", "compare", reference, candidate, *options, "-o", f"{candidate}.result"]
    start = time.perf_counter()
    peak = peak_bytes(command, private=True, every_s=0.02)
    suspects = json.loads(Path(f"{candidate}.result", "result.json").read_text())["suspects"]
    return time.perf_counter() - start, peak, suspects[0]["nodes"] if suspects else None


def chain(path, weights, width, faulty=None, rows=1, in_nodes=False):
    nodes = [helper.make_node("Constant", [], [weight.name], value=weight) for weight in weights if in_nodes]
    previous = "x"
    for index, weight in enumerate(weights):
        nodes.append(helper.make_node("MatMul", [previous, weight.name], [f"product{index}"]))
        previous = f"activation{index}"
        nodes.append(helper.make_node("Softsign" if index == faulty else "Tanh", nodes[-1].output, [previous]))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, width])] for name in ("x", previous)]
    graph = helper.make_graph(nodes, "chain", *ends, [] if in_nodes else weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def large_model(folder):
    random, weights = np.random.default_rng(0), []
    with (folder / "weights.bin").open("wb") as stream:
        for index in range(LAYERS):
            weight = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (("location", "weights.bin"), ("offset", stream.tell()), ("length", 4 * WIDTH**2)):
                weight.external_data.add(key=key, value=str(value))
            ((random.random((WIDTH, WIDTH), np.float32) - 0.5) * 4 / WIDTH**0.5).tofile(stream)
            weights.append(weight)
    sides = chain(folder / "large.onnx", weights, WIDTH), chain(folder / "faulty.onnx", weights, WIDTH, faulty=5)
    seconds, peak, suspect = measure(*sides)
    met = suspect == ["activation5"] and peak <= MOST_PRIVATE_BYTES
    return check(met, f"a 2.4 GB model: {seconds:.0f} s, {peak / 1e6:.0f} MB of private memory, blames {suspect}")


def large_tensor(folder):
    block = np.random.default_rng(0).random(TENSOR_ELEMENTS // 100, np.float32)
    for side in ("truth", "dump"):
        (folder / side).mkdir()
        values = np.lib.format.open_memmap(folder / side / "wide.npy", "w+", np.float32, (100, block.size))
        values[:] = block
        values[-1] *= 2 if side == "dump" else 1
    seconds, peak, suspect = measure(folder / "truth", folder / "dump")
    met = suspect == ["wide"] and peak <= MOST_PRIVATE_BYTES / 4
    return check(met, f"one tensor of 2.4 GB: {seconds:.1f} s, {peak / 1e6:.0f} MB of private memory, blames {suspect}")


def long_graph(folder):
    pairs, random = [], np.random.default_rng(0)
    for count in (250, 2500):
        matrices = (np.linalg.qr(random.normal(size=(16, 16)))[0].astype(np.float32) for _ in range(count))
        weights = [numpy_helper.from_array(matrix, f"w{index}") for index, matrix in enumerate(matrices)]
        pairs.append((chain(folder / f"a{count}.onnx", weights, 16), chain(folder / f"b{count}.onnx", weights, 16, 9)))
    (short_s, short_bytes, _), (long_s, long_bytes, suspect) = (measure(*pair) for pair in pairs)
    seconds = f"{short_s:.1f} to {long_s:.1f} s"
    in_time = check(suspect == ["activation9"] and long_s <= 10 * short_s, f"500 to 5,000 layers: {seconds}")
    growth = f"{short_bytes / 1e6:.0f} to {long_bytes / 1e6:.0f} MB, {long_bytes / short_bytes:.1f} times"
    in_memory = check(long_bytes <= MOST_GROWTH_IN_MEMORY * short_bytes, f"500 to 5,000 layers: {growth}")
    if not in_memory:
        print_profile(*pairs)
    return in_memory and in_time


def billion_weights(folder):
    *sides, weights = write_decoders(folder, DECODER_LAYERS, DECODER_FAULT)
    seconds, peak, suspect = measure(*sides, "--samples", "1")
    figures = f"{seconds:.0f} s, {peak / 1e6:.0f} MB of private memory, blames {suspect}"
    met = suspect == [DECODER_FAULT] and peak <= MOST_DECODER_BYTES
    return check(met, f"a decoder of {weights / 1e9:.2f} billion weights against int4: {figures}")


def least_limit(folder):
    """The limit that a refusal names is kept: for large tensors, large weights, and weights in Constant nodes."""
    random, met = np.random.default_rng(0), []
    for rows, width, in_nodes in ((1 << 17, 32, False), (1, 4096, False), (1, 2048, True)):
        exact = (random.random((width, width), np.float32) - 0.5) * 4 / width**0.5
        sides = []
        for name, matrix in (("exact", exact), ("wrong", exact.T)):
            weights = [numpy_helper.from_array(values, f"w{index}") for index, values in enumerate((matrix, exact))]
            sides.append(chain(folder / f"{name}{width}.onnx", weights, width, rows=rows, in_nodes=in_nodes))
        command = [sys.executable, "-m", "bringup", "compare", *sides, "--max-memory", "1MB"]
        (least,) = re.findall(r"--max-memory (\d+)MB", subprocess.run(command, capture_output=True, text=True).stderr)
        _, peak, suspect = measure(*sides, "--samples", "2", "--max-memory", f"{least}MB")
        figures = f"{rows:,} rows of {width:,}: {peak / 1e6:.0f} MB under the least limit, {least} MB"
        met.append(check(suspect == ["product0"] and peak <= int(least) * 1e6, figures))
    return all(met)


CASES = {case.__name__: case for case in (long_graph, large_tensor, large_model, least_limit, billion_weights)}


if __name__ == "__main__":
    met = []
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(CASES[name](Path(scratch)))
    sys.exit(not all(met))
