"""The worker's main loop: one request in, one reply out, until the host hangs up."""

from __future__ import annotations

import os
import platform
import resource
import shutil
import sys
import time
import traceback
from contextlib import suppress
from importlib import import_module
from typing import Any

from . import wire
from .batches import Requests, wait_until_idle
from .engine import BadOption, Engine, NoSuchDevice, Request, silence_telemetry, time_calls
from .recording import Recording

FORK_MARK = "\0a new process\0"  # parts the logs of one model from those of the next

_THREADS = "/proc/self/task"
_RETIRED = 111


class Service:
    """Each public method is a request that the host can make."""

    binding: type[Engine]
    engine: Engine
    feeds: dict[str, Any]
    requests: Requests
    recording: Recording
    memory_at_start: int | None

    def start(self, module: str, name: str) -> dict[str, str]:
        numpy = import_module("numpy")
        self.binding = getattr(import_module(module), name)
        return {**self.binding.version(), "numpy": numpy.__version__, "target python": platform.python_version()}

    def fork(self, discard: str) -> bool:
        """Go on in a child, and answer again once it has retired. Each model gets a process, and none pays for imports.

        Any other end of the child ends this process with the same status. Threads do not survive a fork, so where
        there are some, or no way to tell, nothing happens.
        """
        if not os.path.isdir(_THREADS) or len(os.listdir(_THREADS)) > 1:
            return False
        sys.stdout.flush()
        os.write(2, FORK_MARK.encode())
        child = os.fork()
        if child:
            status = os.waitpid(child, 0)[1]
            status = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            if status != _RETIRED:
                os._exit(status)
            shutil.rmtree(discard, ignore_errors=True)
        return True

    def retire(self) -> None:
        os._exit(_RETIRED)

    def devices(self) -> dict[str, bool]:
        return self.binding.devices()

    def check_device(self, request: dict[str, Any]) -> bool:
        return self.binding.check_device(Request(**request))

    def load(self, request: dict[str, Any]) -> dict[str, Any]:
        asked = Request(**request)
        self.memory_at_start = _memory("VmRSS")
        start = time.perf_counter_ns()
        if asked.purpose == "measure":
            _read_through([asked.path, *asked.companions])
        read = time.perf_counter_ns()
        engine = self.engine = self.binding(asked)
        phases = {"load": (read - start) / 1e3, **(engine.phases or {"create": (time.perf_counter_ns() - read) / 1e3})}
        return {
            "phases": {**phases, "init": sum(phases.values())},
            "device": engine.device,
            "simulated": engine.simulated,
            "threads": engine.threads,
            "notes": engine.notes,
            "compute_type": getattr(engine, "compute_type", None),
            "activation_group": getattr(engine, "activation_group", None),
            "without_vnni": getattr(engine, "without_vnni", False),
            "unused_options": getattr(engine, "unused_options", []),
            "versions": self.binding.version(),
        }

    def bind(self, feeds: dict[str, Any], concurrency: int = 1) -> None:
        self.feeds = feeds
        several = concurrency > 1
        self.requests = Requests(self.engine.bind_several(feeds, concurrency) if several else [self.engine.bind(feeds)])

    def run(self, feeds: dict[str, Any] | None = None) -> dict[str, Any]:
        return self.engine.run(self.feeds if feeds is None else feeds)

    def time(self, most: int, budget_s: float | None = None, least: int = 1) -> list[float]:
        return time_calls(self.requests.calls[0], most, budget_s, least)

    def batch(self, most: int, budget_s: float, lead_in: int, watched: list[str]) -> dict[str, Any]:
        return self.requests.batch(most, budget_s, lead_in, watched)

    def start_recording(self) -> None:
        self.recording = Recording(self.engine.run)

    def record(self, feeds: dict[str, Any]) -> tuple[dict[str, Any], float]:
        return self.recording.record(feeds)

    def can_replay(self) -> bool:
        return self.recording.is_whole

    def replay(self, most: int, budget_s: float) -> list[float]:
        return self.recording.replay(most, budget_s)

    def bind_again(self) -> None:
        """A run on other inputs may have resized the model."""
        self.bind(self.feeds, len(self.requests.calls))

    def rest(self) -> None:
        wait_until_idle()

    def placement(self) -> dict[str, Any] | None:
        return self.engine.placement()

    def refusals(self, request: dict[str, Any]) -> dict[str, str]:
        return self.binding.refusals(Request(**request))

    def unload(self) -> dict[str, Any]:
        peak = _peak_memory()
        vars(self).pop("recording", None)  # it holds the engine
        start = time.perf_counter_ns()
        del self.requests, self.engine
        return {
            "teardown_us": (time.perf_counter_ns() - start) / 1e3,
            "peak_memory_bytes": peak,
            "model_memory_bytes": self.memory_at_start and max(0, peak - self.memory_at_start),
        }

    def profile(self, request: dict[str, Any], budget_s: float, feeds: dict[str, Any] | None = None) -> Any:
        return self.binding.profile(Request(**request), self.feeds if feeds is None else feeds, budget_s)


def _read_through(paths: list[str]) -> None:
    """Bring files into the page cache, so that the disk's time is not booked to parsing."""
    buffer = bytearray(1 << 20)
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def _memory(field: str) -> int | None:
    with suppress(OSError), open("/proc/self/status") as status:
        for line in status:
            if line.startswith(field + ":"):
                return int(line.split()[1]) * 1024
    return None


def _peak_memory() -> int:
    # getrusage's figure survives exec, so on Linux it may be the peak of whoever started this process.
    unit = 1 if sys.platform == "darwin" else 1024
    return _memory("VmHWM") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def describe_error(error: Exception) -> dict[str, str]:
    if isinstance(error, (NoSuchDevice, BadOption)):
        kind = "device" if isinstance(error, NoSuchDevice) else "option"
        return {"kind": kind, "cause": error.args[0], "remedy": error.args[1]}
    if isinstance(error, ImportError):
        return {"kind": "import", "cause": str(error), "module": error.name or ""}
    return {"kind": "run", "cause": str(error).strip() or type(error).__name__}


def main() -> None:
    # Runtimes print and read as they like, so the messages move to descriptors of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file can fill a board's disk
    silence_telemetry()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's pool would spin beside the first inferences
    service = Service()
    while True:
        try:
            name, arguments = wire.receive(requests)
        except EOFError:
            break
        try:
            wire.send(replies, {"value": getattr(service, name)(**arguments)})
        except Exception as error:
            sys.stderr.write("".join(traceback.format_exception_only(type(error), error)))
            wire.send(replies, {"error": describe_error(error)})
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # some vendors' libraries hang or crash in their exit handlers
