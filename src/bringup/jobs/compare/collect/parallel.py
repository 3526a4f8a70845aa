"""Share many small tasks among forked copies of this process.

Between two dumps, a layer costs as much in Python as in the kernel, so threads mostly wait for each other's lock.
A copy has the plan and both folders open already, and only reads files. It runs our code, so its pickle is trusted.
"""

from __future__ import annotations

import math
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO, TypeVar

from bringup.core.idle import use_idle_time

Task = TypeVar("Task")
Answer = TypeVar("Answer")

CAN_FORK = sys.platform == "linux"  # macOS's own libraries do not survive it

_MOST_SHARES = 256  # a share's number is one byte


def forked_map(work: Callable[[Task], Answer], tasks: Sequence[Task], processes: int) -> Iterator[tuple[Answer, int]]:
    """Every task's answer, in no order, each with about how many tasks are done by then.

    Whichever process is free takes the next share of the tasks, so all end together. What a copy fails to deliver is
    done again here, where an error can be raised.
    """
    size = math.ceil(len(tasks) / _MOST_SHARES)
    shares = dict(enumerate(tasks[start : start + size] for start in range(0, len(tasks), size)))
    with ExitStack() as stack:
        queue, parent = _shared_queue(len(shares), stack), os.getpid()

        def work_in_copy() -> dict[int, list[Answer]]:
            return {number: list(map(work, shares[number])) for number in queue if os.getppid() == parent}

        pipes = [_start(work_in_copy, stack) for _ in range(processes - 1)]
        use_idle_time()
        for number in queue:
            yield from ((work(task), number * size) for task in shares.pop(number))
        delivered: dict[int, list[Answer]] = {}
        for pipe in filter(None, pipes):
            with suppress(EOFError, pickle.UnpicklingError):
                delivered |= pickle.load(pipe)
        for number, share in shares.items():
            yield from ((answer, len(tasks)) for answer in delivered.get(number) or map(work, share))


def _shared_queue(count: int, stack: ExitStack) -> Iterator[int]:
    """The numbers below `count`. They wait in a pipe, so each goes to only one of this process and its copies."""
    reading, writing = os.pipe()
    stack.callback(os.close, reading)
    with open(writing, "wb") as stream:
        stream.write(bytes(range(count)))
    return map(ord, iter(lambda: os.read(reading, 1), b""))


def _start(function: Callable[[], object], stack: ExitStack) -> BinaryIO | None:
    """Call it in a copy. Returns the pipe that its answer comes through."""
    reading, writing = os.pipe()
    pipe, parent = stack.enter_context(open(reading, "rb")), os.getpid()  # noqa: SIM115
    try:
        with warnings.catch_warnings(action="ignore"):  # about threads, none of whose locks a copy takes
            child = os.fork()
        if child:
            stack.callback(_end, child)
            return pipe
        os.close(reading)
        answer = function()
        with open(writing, "wb") as stream:
            pickle.dump(answer, stream, pickle.HIGHEST_PROTOCOL)
    except OSError:
        pass  # no memory or no room for another process
    finally:
        if os.getpid() != parent:
            os._exit(0)
        os.close(writing)
    return None


def _end(child: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
