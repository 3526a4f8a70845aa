"""Run a command as a user does, and say whether it met its goal."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

MOST_GROWTH_IN_TIME, MOST_GROWTH_IN_MEMORY = 11, 1.5

# A process inherits its parent's peak memory, so a small one stands in between.
_MEASURED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int  # of the largest of its processes
    result: dict


def run_command(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "bringup", *map(str, arguments), "-o", folder]
        start = time.perf_counter()
        kilobytes = subprocess.check_output([sys.executable, "-S", "-c", _MEASURED, *command])
        seconds = time.perf_counter() - start
        return Cost(seconds, int(kilobytes) * 1024, json.loads(Path(folder, "result.json").read_bytes()))


def seconds(command, *, statuses=(0,)):
    """The wall time of a whole process."""
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    taken = time.perf_counter() - start
    if done.returncode not in statuses:
        sys.exit(f"{command[0]} ended with {done.returncode}: {done.stderr.decode(errors='replace')}")
    return taken


def peak_bytes(command, *, private=False, every_s=0.002):
    """The resident memory of all its processes together. `private` leaves out mapped files: the page cache has them."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as parent:
        while parent.poll() is None:
            with suppress(psutil.Error):
                sizes = [process.memory_info() for process in (parent, *parent.children(recursive=True))]
                peak = max(peak, sum(size.rss - (size.shared if private else 0) for size in sizes))
            time.sleep(every_s)
    assert peak, "the process ended before its memory was read"
    return peak


def show_profile(job):
    """Run a job once more, and print where its time goes, by the activities that it reports."""
    steps = [("starting the child process", time.perf_counter())]
    job(progress=lambda step: steps.append((step.activity, time.perf_counter())))
    spent = Counter()
    for (activity, start), (_, end) in pairwise([*steps, ("", time.perf_counter())]):
        spent[activity] += end - start
    for activity, taken in spent.items():
        print(f"       {taken:5.2f} s  {taken / spent.total():4.0%}  {activity}")


def check(met, figures):
    print(f"{'met   ' if met else 'MISSED'} {figures}", flush=True)
    return met


def check_scaling(what, usual, tenfold):
    in_time, in_memory = tenfold.seconds / usual.seconds, tenfold.peak_bytes / usual.peak_bytes
    return check(
        in_time <= MOST_GROWTH_IN_TIME and in_memory <= MOST_GROWTH_IN_MEMORY,
        f"{what}: {usual.seconds:.1f} to {tenfold.seconds:.1f} s, "
        f"{usual.peak_bytes / 1e6:.0f} to {tenfold.peak_bytes / 1e6:.0f} MB",
    )
