"""Check a limit on memory, which a job can only plan for: read what its processes hold while it runs."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from bringup.core.memory import MEGABYTE
from bringup.core.results.base import Result

AnyResult = TypeVar("AnyResult", bound=Result)

_EVERY_S = 0.02
_COMMAND_BYTES = 30 * MEGABYTE  # what bringup's own command holds at the start. Any more belongs to a caller


def noting_excess(limit_bytes: int | None, job: Callable[[], AnyResult]) -> AnyResult:
    """The job's result, with a note if it took more than the limit. Only Linux tells."""
    if limit_bytes is None or not private_bytes():
        return job()
    with _Watch() as watch:
        result = job()
    if watch.peak_bytes <= limit_bytes:
        return result
    peak = math.ceil(watch.peak_bytes / MEGABYTE)
    note = (
        f"This run took {peak:,} MB of private memory, although --max-memory is {limit_bytes // MEGABYTE:,} MB: "
        "the limit is planned from estimates, and they were too low here."
    )
    return replace(result, notes=[note, *result.notes])


class _Watch:
    """The most private memory that this process, and those that descend from it during the block, hold together."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        self._callers_bytes = max(0, private_bytes() - _COMMAND_BYTES)
        self._parents = dict.fromkeys(_running(), 0)  # by process id. None of these is the job's
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> _Watch:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._ended.wait(_EVERY_S):
            self._parents = {pid: self._parent(pid) for pid in _running()}
            own = max(0, private_bytes() - self._callers_bytes)
            self.peak_bytes = max(self.peak_bytes, own + self._held_below(os.getpid()))

    def _parent(self, pid: int) -> int:
        return self._parents[pid] if pid in self._parents else _status(pid, b"PPid:")

    def _held_below(self, pid: int) -> int:
        children = [child for child, parent in self._parents.items() if parent == pid]
        return sum(_unshared_bytes(child, pid) + self._held_below(child) for child in children)


def private_bytes(pid: int | None = None) -> int:
    """What this process or another holds, without the files that it has mapped. 0 off Linux."""
    return _status(pid or os.getpid(), b"RssAnon:") * 1024


def _status(pid: int, label: bytes) -> int:
    """A figure that Linux lists for a process, or 0 once that has ended."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_bytes().partition(b"\n" + label)[2].split()[0])
    return 0


def _running() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _unshared_bytes(child: int, parent: int) -> int:
    """A forked copy also lists its parent's memory, as every child does until its own program starts."""
    with suppress(OSError):  # it has ended
        is_copy = Path(f"/proc/{child}/cmdline").read_bytes() == Path(f"/proc/{parent}/cmdline").read_bytes()
        return max(0, private_bytes(child) - (private_bytes(parent) if is_copy else 0))
    return 0
