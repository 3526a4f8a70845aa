"""Sizes as people write them, and how much memory there is."""

from __future__ import annotations

import ctypes
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bringup.core.errors import InputError

MEGABYTE = 1_000_000

_SIZE = re.compile(r"(\d+\.?\d*(?:e\+?\d\d?)?|\.\d+)\s*([kmgt]i?b?|b)?")
_MAX_CHARACTERS = 40
# For each version of cgroups: its folder, the file of the limit, and the line of `memory.stat` that is no page cache.
_CGROUPS = {"": ("", "memory.max", "anon"), "memory": ("memory", "memory.limit_in_bytes", "total_rss")}


class TooLittleMemory(InputError):
    def __init__(self, given_bytes: int, least_bytes: int, parts: str) -> None:
        least = f"{math.ceil(least_bytes / MEGABYTE)}MB"
        cause = f"{given_bytes / MEGABYTE:,.0f} MB is too little for these models and inputs"
        super().__init__(cause, subject="--max-memory", details=[parts], remedy=f"give at least --max-memory {least}")
        self.least_bytes, self.parts = least_bytes, parts
        self.args = (given_bytes, least_bytes, parts)  # so that it survives the trip from a child process


def parse_bytes(text: str) -> float | None:
    """`2GB` and `2G` count in thousands, `2GiB` in 1024s, and a bare number in bytes. None for anything else."""
    found = _SIZE.fullmatch(text.strip().lower()) if len(text) <= _MAX_CHARACTERS else None
    if found is None:
        return None
    unit = found[2] or "b"
    return float(float(found[1]) * (1024 if "i" in unit else 1000) ** "bkmgt".index(unit[0]))


def memory_limit(given: str | float | None) -> int | None:
    if given is None:
        return None
    size = parse_bytes(str(given))
    if size is None or size < MEGABYTE:
        cause = f"{given!r} is not a size" if size is None else f"{given!r} is less than a megabyte"
        raise InputError(cause, subject="--max-memory", remedy="give a number and its unit, such as 2GB or 1500MB")
    return int(size)


def free_bytes(root: Path = Path("/")) -> int:
    """What this process can still take, on the machine and in its container. Off Linux, half of all there is."""
    try:
        machine = _figure(root / "proc/meminfo", "MemAvailable:") * 1024
    except (OSError, ValueError):
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    return max(0, min([machine, *_free_in_cgroups(root)]))


def release_freed() -> None:
    """glibc keeps freed memory for later, unless it is asked to give it back."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _free_in_cgroups(root: Path) -> Iterator[int]:
    """Under the limit of this process's group, and of each group above it."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for controller in _CGROUPS.keys() & controllers.split(","):
                mount, limit_file, used = _CGROUPS[controller]
                own = Path(group.lstrip("/"))
                for folder in (root / "sys/fs/cgroup" / mount / level for level in (own, *own.parents)):
                    with suppress(OSError, ValueError):  # not mounted here, or its limit is "max"
                        yield int((folder / limit_file).read_text()) - _figure(folder / "memory.stat", used)


def _figure(file: Path, name: str) -> int:
    """The number that follows a word."""
    words = file.read_text().split()
    return int(words[words.index(name) + 1])
