"""The whole `bringup compare` process on a 1 GB dump, against `cat` reading the same files from the page cache.

Run it as `python -m benchmarks.ascend_dump.run [FOLDER]` on Linux. The dumps are made in FOLDER, and kept there for
the next run; without one they go to a temporary folder.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import bringup
from benchmarks.support import check, peak_bytes, seconds

GENERATOR = Path(__file__).resolve().parents[3] / "shared/tools/make_ascend_dump.py"
LAYERS = 1000
ROUNDS = 5
MOST_TIMES_CAT = 2
MOST_PRIVATE_BYTES = 300e6
MOST_GROWTH = 10
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # its idle threads spin


def made(folder, layers):
    case = folder / f"layers-{layers}"
    if not (case / "expected.json").exists():
        command = [sys.executable, GENERATOR, case, "--layers", str(layers), "--no-inputs"]
        subprocess.run(command, check=True, env={**os.environ, **ONE_THREAD})
    return case


def compare_command(case, output):
    sides = case / "truth", case / "dump", "--map", case / "model.om"
    return [sys.executable, "-m", "bringup", "compare", *sides, "-o", output]


def measure(case, scratch):
    """The two take turns, so that a busy moment costs each the same."""
    files = [file for side in ("truth", "dump") for file in sorted((case / side).rglob("*")) if file.is_file()]
    memory = peak_bytes(compare_command(case, scratch / case.name), private=True)  # which also fills the page cache
    result = json.loads((scratch / case.name / "result.json").read_text())
    blamed = ["".join(suspect["nodes"]) for suspect in result["suspects"]]
    if blamed != [json.loads((case / "expected.json").read_text())["faulty_op"]]:
        sys.exit(f"{case}: the suspects are {blamed}, not the planted fault")
    laps = [
        (seconds(["cat", *files]), seconds(compare_command(case, scratch / f"{case.name}-{lap}"), statuses=(1,)))
        for lap in range(ROUNDS)
    ]
    reading, comparing = map(median, zip(*laps, strict=True))
    size = sum(file.stat().st_size for file in files)
    print(
        f"{case.name:12} {size / 1e6:5.0f} MB   cat {reading:.3f} s   bringup {comparing:.3f} s   "
        f"{comparing / reading:4.1f} times cat   {memory / 1e6:.0f} MB private"
    )
    return reading, comparing, memory


def show_profile(case, scratch, reading):
    """Where the time goes."""
    script, env = Path(__file__).with_name("stages.py"), {**os.environ, **ONE_THREAD}
    laps = [
        json.loads(subprocess.check_output([sys.executable, script, case, scratch / f"stages-{lap}"], env=env))
        for lap in range(ROUNDS)
    ]
    for stage in laps[0]:
        taken = median(lap[stage] for lap in laps)
        print(f"{taken:6.3f} s  {taken / reading:4.1f} times cat   {stage}")


def main():
    compileall.compile_dir(Path(bringup.__file__).parent, quiet=1)  # as an installation does
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        small, large = made(folder, LAYERS // 10), made(folder, LAYERS)
        (_, tenth, _), (reading, whole, memory) = (measure(case, Path(scratch)) for case in (small, large))
        show_profile(large, Path(scratch), reading)
    print(f"Ten times the layers take {whole / tenth:.1f} times as long.")
    goals = {
        f"{whole / reading:.1f} times cat, goal {MOST_TIMES_CAT}": whole <= MOST_TIMES_CAT * reading,
        f"under {MOST_PRIVATE_BYTES / 1e6:.0f} MB of private memory": memory < MOST_PRIVATE_BYTES,
        f"at most {MOST_GROWTH} times as long for ten times the layers": whole <= MOST_GROWTH * tenth,
    }
    missed = [goal for goal, met in goals.items() if not check(met, goal)]
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
