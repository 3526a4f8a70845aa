"""ResNet-50 against its int8 twin, as whole processes: `bringup compare`, a bare script, and Polygraphy.

Run it as `python -m benchmarks.compare.run [--polygraphy]`, after `pip install polygraphy` for the last.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

import bringup
from benchmarks.support import check, peak_bytes, seconds, show_profile
from benchmarks.zoo import fetch

ROUNDS = 3
MOST_TIMES_BARE = 2.5
MOST_BYTES = 700e6
MOST_GROWTH_IN_MEMORY = 1.25

BARE = """
import sys, numpy, onnxruntime
images = numpy.load(sys.argv[3])
for path in sys.argv[1:3]:
    session = onnxruntime.InferenceSession(path)
    for image in images:
        session.run(None, {"input": image[None]})
"""
POLYGRAPHY = """
import sys, numpy
from polygraphy import constants
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator
marked = [ModifyOutputs(OnnxFromPath(path), outputs=constants.MARK_ALL) for path in sys.argv[1:3]]
runners = [OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model))) for model in marked]
results = Comparator.run(runners, data_loader=[{"input": image[None]} for image in numpy.load(sys.argv[3])])
Comparator.compare_accuracy(results)
"""


def main(scratch, with_polygraphy):
    models, folders = [fetch("resnet50.onnx"), fetch("resnet50_qdq.onnx")], (scratch / str(n) for n in count())

    def compare(inputs):
        return [sys.executable, "-m", "bringup", "compare", *models, "--inputs", inputs, "-o", next(folders)]

    memory = peak_bytes(compare(fetch("photos8")))
    if json.loads((scratch / "0" / "result.json").read_text())["verdict"] != "pass":
        sys.exit("the healthy model did not pass")
    bare = [sys.executable, "-c", BARE, *models, fetch("photos8.npy")]
    rounds = [(seconds(bare), seconds(compare(fetch("photos8")))) for _ in range(ROUNDS)]
    bare_s, ours_s = map(median, zip(*rounds, strict=True))
    figures = f"{ours_s:.2f} s, {ours_s / bare_s:.1f} times the bare {bare_s:.2f} s (goal: {MOST_TIMES_BARE} times)"
    is_quick = check(ours_s <= MOST_TIMES_BARE * bare_s, f"8 images: {figures}")
    show_profile(partial(bringup.compare, *models, fetch("photos8")))
    if with_polygraphy:
        peer_s = seconds([sys.executable, "-c", POLYGRAPHY, *models, fetch("photos8.npy")])
        print(f"       Polygraphy: {peer_s:.1f} s, {peer_s / bare_s:.0f} times the bare script")
    more = peak_bytes(compare(fetch("photos32")))
    np.save(scratch / "tenfold.npy", np.tile(np.load(fetch("photos8.npy")), (10, 1, 1, 1)))
    tenfold_s = seconds(compare(scratch / "tenfold.npy"))
    met = [
        is_quick,
        check(memory <= MOST_BYTES, f"memory: {memory / 1e6:.0f} MB (goal: {MOST_BYTES / 1e6:.0f} MB)"),
        check(more <= MOST_GROWTH_IN_MEMORY * memory, f"memory for 32 images: {more / 1e6:.0f} MB"),
        check(tenfold_s <= 10 * ours_s, f"80 images: {tenfold_s:.1f} s"),
    ]
    return not all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polygraphy", action="store_true", help="run the peer too, which takes about a minute")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder), parser.parse_args().polygraphy))
