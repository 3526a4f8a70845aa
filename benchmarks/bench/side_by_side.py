"""`bringup bench` beside OpenVINO's benchmark_app and a bare decoding loop, and on a busy machine beside an idle one.

Run it on an idle machine, as `python -m benchmarks.bench.side_by_side [throughput|tokens|noise]...`.
`tokens` needs the SmolLM2 that `benchmarks.conversions` builds.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import bringup
from benchmarks import conversions
from benchmarks.support import check
from benchmarks.zoo import fetch
from bringup.measure.timing import median_interval
from bringup.runtimes.worker.engine import silence_telemetry
from bringup.runtimes.worker_client import forking_workers
from tests.support.runtimes import write_model

TOLERANCE = 0.05
LEAST_ROUNDS, MOST_ROUNDS, SECONDS, REQUESTS = 10, 30, 2, 2
DECODER = conversions.folder() / "smollm2" / "int4.onnx"
PROMPT, STEPS = 16, 16
BUSY_PROCESSES, NOISY_RUNS = 6, 20


def side_by_side(what, ours, theirs, their_name):
    """Each goes first in every other round. The gap is taken within rounds, since the machine's speed drifts.

    On a noisy machine there are more rounds, until the gap's interval lies within the tolerance.
    """
    figures = {ours: [], theirs: []}
    for rounds in range(1, MOST_ROUNDS + 1):
        for measure in (ours, theirs)[:: 1 if rounds % 2 else -1]:
            figures[measure].append(measure())
        gaps = list(np.divide(figures[ours], figures[theirs]) - 1)
        low, high = median_interval(gaps) or (-1, 1)
        if rounds >= LEAST_ROUNDS and max(-low, high) <= TOLERANCE:
            break
    own, other = statistics.median(figures[ours]), statistics.median(figures[theirs])
    spread = f"{min(figures[theirs]):.1f} to {max(figures[theirs]):.1f}"
    gap = statistics.median(gaps)
    found = f"{gap:+.1%} ({low:+.1%} to {high:+.1%}, from {rounds} rounds)"
    return check(abs(gap) <= TOLERANCE, f"{what}: {own:.1f}, {their_name} {other:.1f} ({spread}): {found}")


def throughput(folder):
    model = fetch("resnet18.onnx")
    command = [sys.executable, "-c", "from openvino.tools.benchmark.main import main; main()", "-m", model, "-d", "CPU"]
    command += ["-hint", "throughput", "-nireq", str(REQUESTS), "-t", str(SECONDS), "-data_shape", "[1,3,224,224]"]

    def benchmark_app():
        log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return float(re.search(r"Throughput:\s+([\d.]+) FPS", log)[1])

    def ours():
        settings = {"concurrency": REQUESTS, "duration_s": SECONDS, "warmup": 4, "profile": False}
        return bringup.bench(model, runtime="openvino", **settings).runs[0].throughput_per_s

    yield side_by_side(f"ResNet-18 a second, {REQUESTS} requests at once", ours, benchmark_app, "benchmark_app")


def bare_decoding(session, prompt):
    """Tokens a second after the first, by the wall clock."""
    past = [spec for spec in session.get_inputs() if spec.name.startswith("past")]
    cache = {spec.name: np.zeros((1, spec.shape[1], 0, spec.shape[3]), np.float32) for spec in past}
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    new, length, ends = prompt, 0, []
    for _ in range(STEPS + 1):
        positions = np.arange(length, length := length + new.shape[1])[None]
        feeds = {"input_ids": new, "attention_mask": np.ones((1, length), np.int64), "position_ids": positions}
        logits, *present = session.run(outputs, feeds | cache)
        new, cache = logits[:, -1:].argmax(-1), dict(zip(cache, present, strict=True))
        ends.append(time.perf_counter())
    return STEPS / (ends[-1] - ends[0])


def tokens(folder):
    import onnxruntime

    if not DECODER.exists():
        yield check(False, f"tokens a second were not measured: there is no {DECODER}")
        return
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, prompt = onnxruntime.InferenceSession(DECODER, options), np.arange(100, 100 + PROMPT)[None]
    np.savez(folder / "prompt.npz", input_ids=prompt)

    def bare_loop():
        """As `bench` does: one decoding to warm up, and then the median of those that the budget allows."""
        deadline, rates = time.monotonic() + SECONDS, []
        while len(rates) < 2 or time.monotonic() < deadline:
            rates.append(bare_decoding(session, prompt))
        return statistics.median(rates[1:])

    def ours():
        settings = {"inputs": folder / "prompt.npz", "threads": 1, "runs": 1, "warmup": 1, "profile": False}
        return bringup.bench(DECODER, generate=STEPS, budget_s=SECONDS, **settings).runs[0].generation.tokens_per_s

    yield side_by_side("SmolLM2 in int4, tokens a second", ours, bare_loop, "bare loop")


@contextmanager
def busy_machine():
    # Each ends by itself if this process is killed.
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    processes = [subprocess.Popen([sys.executable, "-S", "-c", spin]) for _ in range(BUSY_PROCESSES)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def noise(folder):
    model = write_model(folder / "small.onnx", width=32, side=48)

    def look():
        (run,) = bringup.bench(model, runs=200, budget_s=0.3, threads=1).runs
        said = " ".join(run.warnings)
        too_much = sum(layer.time_us for layer in run.layers) > 1.5 * run.latency_us.median
        slowest = max(run.layers, key=lambda layer: layer.time_us).name
        return slowest, "ranking" in said, too_much and "the layers sum to" not in said

    with forking_workers():  # starting Python twenty times on a busy machine would take most of the time
        idle, _, _ = look()
        with busy_machine():
            slowest, warned, hidden = zip(*(look() for _ in range(NOISY_RUNS)), strict=True)
    honest = sum(name == idle or warning for name, warning in zip(slowest, warned, strict=True))
    yield check(
        honest >= NOISY_RUNS - 1,
        f"{idle} was slowest, as when idle, in {slowest.count(idle)} of {NOISY_RUNS} runs; {sum(warned)} warned",
    )
    yield check(not any(hidden), f"{sum(hidden)} runs had layers of over 1.5 times the median and no warning")


if __name__ == "__main__":
    silence_telemetry()  # for benchmark_app too
    parts = {part.__name__: part for part in (throughput, tokens, noise)}
    with tempfile.TemporaryDirectory() as scratch:
        met = [goal for name in sys.argv[1:] or parts for goal in parts[name](Path(scratch))]
    sys.exit(not all(met))
