"""Repair real conversions, and measure each repair with ONNX Runtime alone, on samples that `fix` never saw.

Run it as `python -m benchmarks.fix.run [NAME]...`, with any of resnet (the default), mobilenet, language_model,
scaling and memory. The language model's pair comes from `python -m benchmarks.conversions.run --list smollm2/int4`.
"""

import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.conversions.cases import CASES
from benchmarks.fix.mobilenet import MobileNetV3
from benchmarks.support import check, check_scaling, peak_bytes, run_command, show_profile
from benchmarks.zoo import fetch
from bringup import fix
from examples.language_model.run import REPOSITORY, paragraphs
from examples.resnet50.run import crop_photos, export, fold, load_photos, quantise

LEAST_AGREEMENT = 0.9
MOST_SECONDS = 30
MOST_GROWTH = 1.3
MOST_PERPLEXITY, MOST_LANGUAGE_GROWTH, MOST_LANGUAGE_SECONDS = 1.15, 1.25, 300


def answers(model, photos):
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    return np.array([session.run(None, {"input": photo[None]})[0].argmax() for photo in photos])


def bringup(*arguments):
    done = subprocess.run([sys.executable, "-m", "bringup", *map(str, arguments), "--json"], capture_output=True)
    return json.loads(done.stdout or sys.exit(done.stderr.decode()))


def timed_fix(*arguments):
    """The result, the growth of the file, and the time on the clock and on the CPU."""

    def clocks():
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    start = clocks()
    result = bringup("fix", *arguments)
    return result, result["after"]["size_bytes"] / result["before"]["size_bytes"], *(clocks() - start)


def resnet(folder):
    reference, candidate, inputs = map(fetch, ("resnet50.onnx", "resnet50_qdq_defaults.onnx", "photos32.npy"))
    goal = "--min-top1", LEAST_AGREEMENT
    result, growth, seconds, cpu = timed_fix(reference, candidate, "--inputs", inputs, *goal, "-o", folder)
    if seconds > MOST_SECONDS:
        copy = folder / "again.onnx"
        show_profile(partial(fix, reference, candidate, inputs, min_top1=LEAST_AGREEMENT, output=copy))
    photos = np.load(fetch("heldout.npy"))
    wanted = answers(reference, photos)
    models = (result["model"], candidate, fetch("resnet50_qdq.onnx"))
    repaired, before, again = (np.mean(answers(model, photos) == wanted) for model in models)
    speed = result["speed"]
    times = " to ".join(f"{result[side]['latency_us']['median'] / 1000:.1f}" for side in ("before", "after"))
    return [
        check(repaired > LEAST_AGREEMENT, f"top-1: {before:.1%} to {repaired:.1%}; quantised again: {again:.1%}"),
        check(seconds <= MOST_SECONDS, f"time: {seconds:.0f} s, and {cpu:.0f} CPU seconds (goal: {MOST_SECONDS} s)"),
        check(growth <= MOST_GROWTH, f"size: {growth:.2f} times the candidate's"),
        check(speed["speedup"] >= 1, f"latency: {times} ms, {speed['speedup']:.2f} times the speed"),
    ]


def mobilenet(folder):
    reference, candidate = folder / "mobilenetv3.onnx", folder / "mobilenetv3_int8.onnx"
    photos = {}
    for seed, (part, count) in enumerate({"calibration": 16, "given": 64, "unseen": 128}.items()):
        crop_photos(folder / part, count, seed)
        photos[part] = load_photos(folder / part)
    np.save(folder / "given.npy", photos["given"])
    export("timm/mobilenetv3_small_100.lamb_in1k", reference, MobileNetV3)
    fold(reference, reference)
    quantise(reference, candidate, [{"input": photo[None]} for photo in photos["calibration"]])
    goal = "--min-top1", LEAST_AGREEMENT, "--max-size", "1.5x"
    result, growth, _, cpu = timed_fix(reference, candidate, "--inputs", folder / "given.npy", *goal, "-o", folder)
    wanted = answers(reference, photos["unseen"])
    before, after = (np.mean(answers(model, photos["unseen"]) == wanted) for model in (candidate, result["model"]))
    figures = f"{before:.1%} to {after:.1%}, at {growth:.2f} times the size, in {cpu:.0f} CPU seconds"
    return [check(after >= LEAST_AGREEMENT, f"MobileNetV3's top-1: {figures}")]


def perplexity(model, texts):
    import onnxruntime

    session, surprises = onnxruntime.InferenceSession(model), []
    caches = {given.name: np.zeros((1, 3, 0, 64), np.float32) for given in session.get_inputs()[3:]}
    for ids in map(np.atleast_2d, texts):
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        scores = session.run(["logits"], feeds | caches)[0][0, :-1]
        scores -= scores.max(axis=1, keepdims=True)
        surprises += list(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(scores)), ids[0, 1:]])
    return np.exp(np.mean(surprises))


def language_model(folder):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    case, tokenizer = CASES["smollm2/int4"], hf_hub_download(REPOSITORY, "tokenizer.json")
    reference, lines = case.folder / "reference.onnx", folder / "lines.txt"
    folder.mkdir()
    lines.write_text("\n".join(paragraphs()[:16]), encoding="utf-8")
    goal = "--limit", f"perplexity_ratio={MOST_PERPLEXITY}", "--max-size", f"{MOST_LANGUAGE_GROWTH}x"
    given = "--inputs", lines, "--tokenizer", tokenizer
    result, growth, seconds, cpu = timed_fix(reference, case.candidate, *given, *goal, "-o", folder)
    encode = Tokenizer.from_file(tokenizer).compile().encode
    unseen = {
        "other paragraphs": [encode(text).ids for text in paragraphs()[24:48]],
        "text of another kind": list(np.load(case.folder / "inputs.npz")["input_ids"]),
    }
    times = f"{seconds:.0f} s, and {cpu:.0f} CPU seconds"
    checks = [
        check(growth <= MOST_LANGUAGE_GROWTH, f"SmolLM2's size: {growth:.2f} times the candidate's"),
        check(seconds < MOST_LANGUAGE_SECONDS, f"time: {times} (goal: {MOST_LANGUAGE_SECONDS} s)"),
    ]
    for kind, texts in unseen.items():
        wanted, before, after = (perplexity(model, texts) for model in (reference, case.candidate, result["model"]))
        figures = f"{before:.1f} to {after:.1f}, which is {after / wanted:.3f} times the reference's {wanted:.1f}"
        checks.append(check(after <= MOST_PERPLEXITY * wanted, f"perplexity on {kind}: {figures}"))
    return checks


def scaling(folder):
    bringup("demo", "-o", folder)
    np.save(folder / "tenfold.npy", np.tile(np.load(folder / "pictures.npy"), (10, 1, 1, 1)))
    models = folder / "shapes.onnx", folder / "shapes_int8.onnx"
    costs = [
        run_command("fix", *models, "--inputs", folder / name, "--budget", 1)
        for name in ("pictures.npy", "tenfold.npy")
    ]
    return [check_scaling("128 to 1,280 samples", *costs)]


def memory(folder):
    """The limit that a refusal names is kept, by a search that goes through every step."""
    checks = []
    for model, inputs in (("resnet18", "photos8.npy"), ("minilm", "sentences8.npz")):
        models = fetch(f"{model}.onnx"), fetch(f"{model}_qdq.onnx")
        options = "--inputs", fetch(inputs), "--min-sqnr", "60", "--budget", "0.1", "-o", folder / model
        command = [sys.executable, "-m", "bringup", "fix", *models, *options, "--max-memory"]
        refusal = subprocess.run([*command, "1MB"], capture_output=True, text=True).stderr
        (least,) = map(int, re.findall(r"--max-memory (\d+)MB", refusal))
        peak = peak_bytes([*command, f"{least}MB"], private=True, every_s=0.02) / 1e6
        repaired = (folder / model / f"{model}_qdq_fixed.onnx").exists()
        checks.append(check(repaired and peak <= least, f"{model}: {peak:.0f} MB under the least limit, {least} MB"))
    return checks


if __name__ == "__main__":
    parts = {part.__name__: part for part in (resnet, mobilenet, language_model, scaling, memory)}
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = [met for name in sys.argv[1:] or ["resnet"] for met in parts[name](Path(scratch, name))]
    sys.exit(not all(outcomes))
