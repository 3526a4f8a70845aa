"""Call a function in a child process, so that a runtime that crashes or hangs costs only that call.

Both ends of the pipe are our own code, which is why pickle may carry the call and its answer.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import IO, Any, TypeVar

from bringup.core.errors import BringupError, RunError, is_out_of_room
from bringup.core.idle import use_idle_time
from bringup.core.processes import ExitStatus, child_process
from bringup.core.progress import Progress, Step, silent
from bringup.core.results.base import Failure
from bringup.core.scratch import no_room, require_room, scratch_file, scratch_folder
from bringup.runtimes.failures import runtime_ended, runtime_timed_out

Argument = TypeVar("Argument")
Answer = TypeVar("Answer")

GRACE_S = 5  # for an interrupted child to clean up its board and hand over what it has
LOG_BYTES = 1 << 20

# Until the first step the child only imports, which leaves no garbage to collect.
_BOOTSTRAP = """import gc, sys; gc.disable(); sys.path[:] = sys.argv[2:]
from bringup.runtimes.isolation import _serve; _serve()"""
# So that the room of freed tensors is used again: glibc keeps it for one thread, in pieces between cached chunks.
_MALLOC_TUNABLES = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"


def isolated(
    function: Callable[[Argument, Progress], Answer],
    argument: Argument,
    *,
    timeout_s: float,
    progress: Progress = silent,
) -> Answer:
    """Return `function(argument, progress)`, or raise what it raised.

    `timeout_s` bounds the silence between two steps. A crash or a hang raises `RunError`, whose stage is the activity
    of the last step. Ctrl-C is passed on, so the function may answer it with `Interrupted`.
    """
    with ExitStack() as stack:
        folder, log = stack.enter_context(scratch_folder()), stack.enter_context(scratch_file())
        env = {
            "OPENBLAS_NUM_THREADS": "1",  # its idle threads would spin on the runtime's cores
            "GLIBC_TUNABLES": _MALLOC_TUNABLES,
            **os.environ,
            "TMPDIR": str(folder),  # so that a crash leaves none of a runtime's own files behind
        }
        ours, theirs = os.pipe()
        channel = stack.enter_context(Connection(ours, writable=False))
        command = [sys.executable, "-c", _BOOTSTRAP, str(theirs), *sys.path]
        try:
            child = stack.enter_context(
                child_process(command, stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[theirs], env=env)
            )
        finally:
            os.close(theirs)
        try:
            answer: Answer = _Call(child, channel, log, progress).answer(pickle.dumps((function, argument)), timeout_s)
        except (RunError, RuntimeError):
            require_room()
            raise
        return answer


class _Call:
    def __init__(self, child: subprocess.Popen[bytes], channel: Connection, log: IO[bytes], progress: Progress) -> None:
        self._child = child
        self._channel = channel
        self._log = log
        self._progress = progress
        self._stage = "starting"

    def answer(self, call: bytes, timeout_s: float) -> Any:
        assert self._child.stdin
        try:
            with suppress(BrokenPipeError):
                self._child.stdin.write(call)
                self._child.stdin.close()
            use_idle_time()
            message = self._last_message(timeout_s)
        except KeyboardInterrupt:
            message = self._interrupt(GRACE_S)
            if message and isinstance(message[1], KeyboardInterrupt):
                raise message[1] from None
            raise
        except EOFError:
            raise RunError(runtime_ended(self._stage, ExitStatus(self._child.wait()), self._logged())) from None
        if message is None:
            failure = runtime_timed_out(self._stage, timeout_s, self._logged())
            self._interrupt(1)
            raise RunError(failure)
        if message[0] == "raised":
            raise message[1]
        return message[1]

    def _last_message(self, silence_s: float) -> tuple[str, Any] | None:
        while self._channel.poll(silence_s):
            kind, content = self._channel.recv()
            if kind != "step":
                return kind, content
            self._stage = content.activity
            self._progress(content)
        return None

    def _interrupt(self, grace_s: float) -> tuple[str, Any] | None:
        self._child.send_signal(signal.SIGINT)
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            return self._last_message(grace_s)
        return None

    def _logged(self) -> str:
        handle = self._log.fileno()
        return os.pread(handle, LOG_BYTES, max(0, os.fstat(handle).st_size - LOG_BYTES)).decode(errors="replace")


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.set_inheritable(int(sys.argv[1]), False)
    if os.environ["GLIBC_TUNABLES"] == _MALLOC_TUNABLES:
        del os.environ["GLIBC_TUNABLES"]  # the processes that time a model run as a user's would
    channel = Connection(int(sys.argv[1]), readable=False)
    lock = threading.Lock()

    def send(kind: str, content: object) -> None:
        with lock, suppress(BrokenPipeError):
            channel.send((kind, content))

    def report(step: Step) -> None:
        if not gc.isenabled():
            gc.freeze()  # or every full collection would search the modules again
            gc.enable()
        send("step", step)

    try:
        function, argument = pickle.load(sys.stdin.buffer)
        send("returned", function(argument, report))
    except (Exception, KeyboardInterrupt) as error:
        send("raised", _for_parent(error))
    os._exit(0)  # a runtime's own teardown may hang


def _for_parent(error: BaseException) -> BaseException:
    """The exception that the parent should raise."""
    if isinstance(error, BringupError | KeyboardInterrupt):
        return error
    if isinstance(error, MemoryError):
        return RunError(Failure(stage="running", cause="out of memory", remedy="free some, or use a smaller input"))
    if isinstance(error, OSError) and is_out_of_room(error):
        return no_room(error, error.filename)
    return RuntimeError(f"a bug in bringup's child process:\n{''.join(traceback.format_exception(error))}")
