"""The host's end of the worker: pack it, push it with a model, talk to it, and say why it stopped."""

from __future__ import annotations

import io
import shlex
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from importlib import resources
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

from bringup.core.errors import BringupError, InputError, NoRoomError, RunError, UnavailableError
from bringup.core.processes import ExitStatus
from bringup.core.results.base import Failure
from bringup.core.scratch import require_room, scratch_folder
from bringup.runtimes.base import MissingDevice
from bringup.runtimes.failures import runtime_ended, runtime_timed_out
from bringup.runtimes.worker import wire
from bringup.runtimes.worker.engine import Request
from bringup.runtimes.worker.serve import FORK_MARK
from bringup.targets.base import Process, Target
from bringup.targets.registry import setup_command

PACKAGE = "bringup.runtimes.worker"
START_TIMEOUT_S = 120  # importing a runtime from a cold SD card is slow, and no fault of the model
MAX_LOG_CHARACTERS = 1 << 20

_STAGED = "model"
_DISK_FULL = "No space left on device"
_MAIN = f"""import sys
if sys.version_info < (3, 8):
    sys.exit("this is Python %d.%d, and the worker needs 3.8 or later" % sys.version_info[:2])
from {PACKAGE}.serve import main
main()
"""
# What a plug-in's engine imports, since the real package is not on the board.
_PLUGINS = f"from {PACKAGE}.engine import Engine, NoSuchDevice, Request\n"


class MissingRuntime(UnavailableError):
    """The target works, but has no Python that loads this runtime."""


class WorkerClient:
    """A running worker."""

    def __init__(self, target: Target, process: Process, folder: str, timeout_s: float) -> None:
        self.target = target
        self.versions: dict[str, str] = {}
        self.log = ""  # filled once the worker has ended
        self._process = process
        self._folder = folder
        self._timeout_s = timeout_s
        self._timed_out = False
        self._status: ExitStatus | None = None

    def start(self, engine: str, install: str, runtime: str = "") -> None:
        module, _, name = engine.partition(":")
        try:
            self.versions = self.ask("start", "start", timeout_s=START_TIMEOUT_S, module=module, name=name)
        except RunError as error:
            missing = self._not_started(error.failure, install)
            if command := runtime and setup_command(self.target, runtime):
                missing.remedy = f"put it there with `{command}`, or name a Python that has it with --python"
            raise missing from None

    @property
    def running(self) -> bool:
        return self._status is None

    def fork(self) -> bool:
        return bool(self.ask("start", "fork", discard=f"{self._folder}/{_STAGED}"))

    def stage(self, request: Request) -> Request:
        """The same request, with its files on the target."""
        if self.target.is_local:
            return request
        root, places = Path(request.path).parent, []
        for file in map(Path, [request.path, *request.companions]):
            relative = file.relative_to(root) if file.is_relative_to(root) else Path(".beside", file.name)
            places.append(str(PurePosixPath(self._folder, _STAGED, *relative.parts)))
            if file.exists() and places[-1] not in places[:-1]:
                self.target.push(file, places[-1])
        return replace(request, path=places[0], companions=places[1:])

    def ask(self, stage: str, method: str, /, *, timeout_s: float | None = None, **arguments: Any) -> Any:
        """Call a method of the worker's `Service`. Each call has the whole time limit."""
        if self._status is not None:
            raise RunError(Failure(stage=stage, cause="the runtime's process has ended", log=self.log))
        limit = min(timeout_s or self._timeout_s, threading.TIMEOUT_MAX)
        watchdog = threading.Timer(limit, self._expire)
        watchdog.daemon = True
        watchdog.start()
        try:
            wire.send(self._process.stdin, [method, arguments])
            reply = wire.receive(self._process.stdout)
        except (EOFError, OSError, wire.Garbled):
            self._stopped(stage, limit)
        finally:
            watchdog.cancel()
        if "error" in reply:
            self._require_room(reply["error"]["cause"])
            self.finish()
            raise as_error(reply["error"], stage, self.log, self.target)
        return reply["value"]

    def finish(self) -> None:
        """Let the worker go, and collect its log. A link that has dropped raises `UnavailableError` here."""
        if self._status is None:
            ended = self._process.wait(10)
            log = ended.stderr.decode(errors="replace").rpartition(FORK_MARK)[2]
            self._status, self.log = ExitStatus.from_shell(ended.status), _shortened(log)

    def _expire(self) -> None:
        self._timed_out = True
        with suppress(BringupError):  # the reader reports a link that has dropped
            self._process.kill()

    def _stopped(self, stage: str, limit: float) -> NoReturn:
        self.finish()
        assert self._status
        if self._timed_out:
            raise RunError(runtime_timed_out(stage, limit, self.log)) from None
        self._require_room(self.log)
        raise RunError(runtime_ended(stage, self._status, self.log)) from None

    def _require_room(self, message: str) -> None:
        """A runtime that had no room for its temporary files is not to blame, and neither is the model."""
        if self.target.is_local:
            require_room()
        if _DISK_FULL not in message:
            return
        if self.target.is_local:
            raise NoRoomError(PurePosixPath(self._folder).parent, _DISK_FULL.lower())
        remedy = "make room, or name another folder after the board's address, as in ssh://board/data/work"
        raise UnavailableError(
            f"the work folder is full ({_DISK_FULL.lower()})", subject=self.target.url, remedy=remedy
        )

    def _not_started(self, failure: Failure, install: str) -> MissingRuntime:
        python, url = self.target.python, self.target.url
        if self._status and self._status.never_started:
            remedy = "name its Python with --python, or use a runtime that needs none (benchmark_model, snpe, qnn)"
            return MissingRuntime(f"cannot run {python}", subject=url, remedy=remedy)
        if self._status == ExitStatus(0) and not failure.timed_out:  # it answered, with a refusal
            command = f"{shlex.quote(python)} -m pip install {install}"
            remedy = f"install it there with `{command}`, or name another Python with --python"
            return MissingRuntime(f"the runtime does not load: {failure.cause}", subject=url, remedy=remedy)
        last_line = failure.log.strip().splitlines()[-1:]
        cause = f"the worker did not start under {python}: {(last_line or [failure.cause])[0]}"
        return MissingRuntime(cause, subject=url, remedy="name a Python 3.8 or later with --python")


def as_error(report: Mapping[str, str], stage: str, log: str, target: Target) -> BringupError:
    """What `worker.serve.describe_error` said, as the error that a job expects."""
    if report["kind"] == "device":
        return MissingDevice(report["cause"], subject=target.url, remedy=report["remedy"])
    if report["kind"] == "option":
        return InputError(report["cause"], subject="--option", remedy=report["remedy"])
    cause = " ".join(report["cause"].split())
    cause = cause if len(cause) <= 500 else f"{cause[:250]} ... {cause[-245:]}"
    return RunError(Failure(stage=stage, cause=cause, log=log or report["cause"]))


@contextmanager
def connect(target: Target, engine: str, install: str, timeout_s: float, runtime: str = "") -> Iterator[WorkerClient]:
    """A process of its own that has imported `engine` ("module:class"). It is gone when the block ends."""
    spare = _SPARE.get()
    with ExitStack() as stack:
        worker = spare.take((target, engine, timeout_s), stack) if spare else None
        if worker is None:
            worker = _launch(target, engine, timeout_s, stack)
            worker.start(engine, install, runtime)
        forked = spare is not None and worker.fork()
        yield worker
        if spare and forked and worker.running:
            worker.ask("teardown", "retire")
            spare.keep((target, engine, timeout_s), worker, stack.pop_all())
        else:
            worker.finish()


def _launch(target: Target, engine: str, timeout_s: float, stack: ExitStack) -> WorkerClient:
    scratch = stack.enter_context(scratch_folder())
    packed = scratch / "worker.pyz"
    packed.write_bytes(pack(engine.partition(":")[0]))
    folder = str(scratch) if target.is_local else stack.enter_context(target.workspace())
    if not target.is_local:
        target.push(packed, f"{folder}/{packed.name}")
    # Its temporary files go where a kill leaves nothing behind.
    started = target.start([target.python, f"{folder}/{packed.name}"], env={"TMPDIR": folder})
    return WorkerClient(target, stack.enter_context(started), folder, timeout_s)


class _Spare:
    """One idle worker. A board may have no memory for more."""

    def __init__(self) -> None:
        self.resources = ExitStack()
        self._held: dict[object, WorkerClient] = {}

    def keep(self, key: object, worker: WorkerClient, resources: ExitStack) -> None:
        self.resources.enter_context(resources)
        self._held = {key: worker}

    def take(self, key: object, stack: ExitStack) -> WorkerClient | None:
        worker, self._held = self._held.get(key), {}
        if worker:
            stack.enter_context(self.resources.pop_all())
        else:
            self.resources.close()
        return worker


_SPARE: ContextVar[_Spare | None] = ContextVar("spare worker", default=None)


@contextmanager
def forking_workers() -> Iterator[None]:
    """For a thread that runs many models in turn: each is forked from a worker that has imported its runtime."""
    spare = _Spare()
    token = _SPARE.set(spare)
    try:
        with spare.resources:
            yield
    finally:
        _SPARE.reset(token)


@cache
def pack(engine_module: str) -> bytes:
    """The worker as a zip application. The same sources give the same bytes, so a board keeps it in its cache."""
    sources = {"__main__.py": _MAIN.encode(), "bringup/plugins.py": _PLUGINS.encode()}
    for file in resources.files(PACKAGE).iterdir():
        if file.name.endswith(".py"):
            sources[f"{PACKAGE.replace('.', '/')}/{file.name}"] = file.read_bytes()
    if not engine_module.startswith(PACKAGE):
        found = find_spec(engine_module)
        assert found and found.origin, engine_module
        sources[engine_module.replace(".", "/") + ".py"] = Path(found.origin).read_bytes()
    for name in list(sources):
        for package in PurePosixPath(name).parents[:-1]:
            sources.setdefault(f"{package}/__init__.py", b"")
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:  # stored, since a board's Python may lack zlib
        for name, source in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(name), source)
    return stream.getvalue()


def _shortened(log: str) -> str:
    if len(log) <= MAX_LOG_CHARACTERS:
        return log
    half = MAX_LOG_CHARACTERS // 2
    return f"{log[:half]}\n[{len(log) - 2 * half} characters left out]\n{log[-half:]}"
