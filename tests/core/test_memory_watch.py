import subprocess
import sys
import time

import pytest

from bringup.core.memory_watch import noting_excess, private_bytes
from bringup.core.results.compare import CompareResult, Side

pytestmark = pytest.mark.skipif(not private_bytes(), reason="only Linux tells a process's private memory")

RESULT = CompareResult(verdict="pass", reference=Side(path="a"), candidate=Side(path="b"))
HOLD = "import sys; held = b'x' * 60_000_000; print(flush=True); sys.stdin.read()"


def holding(code=HOLD):
    child = subprocess.Popen([sys.executable, "-S", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdout.readline()
    return child


def job_that_runs(*programs):
    def job():
        children = [holding(code) for code in programs]
        time.sleep(0.3)
        for child in children:
            child.communicate()
        return RESULT

    return job


def test_the_children_of_a_job_and_their_own_add_up():
    through_a_child = f"import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', {HOLD!r}])"
    (note,) = noting_excess(120_000_000, job_that_runs(HOLD, through_a_child)).notes
    assert "although --max-memory is 120 MB" in note


def test_the_callers_memory_its_earlier_children_and_what_a_fork_shares_do_not_count():
    forked = HOLD.replace("print(", "import os; os.fork() or print(")
    held = b"x" * 100_000_000
    with holding():
        assert noting_excess(120_000_000, job_that_runs(forked)) is RESULT
    del held
