"""Where a comparison's private memory goes: its peak in each stage, and what ONNX Runtime alone takes."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

import bringup
from bringup.core.memory_watch import private_bytes
from bringup.runtimes.worker.engine import TELEMETRY_OFF

# By the activity that starts it. Each lasts until a later one starts.
STAGES = {
    "reading both sides": "graphs, pairs and plan",
    "loading the reference": "three sessions: each side exposed, and the candidate as it is",
    "running the reference": "a fourth, the cut reference; and the statistics",
    "weighing the suspects": "the reference with errors added, in place of the third",
    "timing the layers": "no session, but a process with ONNX Runtime's profiler",
}
_ONE_SESSION = """import sys, onnxruntime
from bringup.core.memory_watch import private_bytes
before = private_bytes()
session = onnxruntime.InferenceSession(sys.argv[1])
print(private_bytes() - before)"""


def print_profile(*pairs):
    """A column for each pair of models."""
    columns = [peaks_by_stage(*pair) for pair in pairs]
    rows = {what: [peaks[activity] for peaks in columns] for activity, what in STAGES.items()}
    rows["(one session of the reference, without bringup)"] = [session_bytes(reference) for reference, _ in pairs]
    print("       MB at the peak of each stage, without the command's own process:")
    for what, sizes in rows.items():
        print(f"       {''.join(f'{size / 1e6:5.0f}' for size in sizes)}  {what}")


def peaks_by_stage(reference, candidate):
    peaks, started = dict.fromkeys(STAGES, 0), [next(iter(STAGES))]

    def progress(step):
        if step.activity in STAGES and step.activity not in started:
            started.append(step.activity)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(bringup.compare, reference, candidate, progress=progress)
        while not running.done():
            held = sum(private_bytes(child.pid) for child in psutil.Process().children(recursive=True))
            peaks[started[-1]] = max(peaks[started[-1]], held)
            time.sleep(0.02)
        running.result()
    return peaks


def session_bytes(model):
    return int(subprocess.check_output([sys.executable, "-c", _ONE_SESSION, model], env=os.environ | TELEMETRY_OFF))
