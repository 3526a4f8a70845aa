"""Work that is needed only after a job, done while the job leaves this process with time to spare."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_pending: ContextVar[Callable[[], None] | None] = ContextVar("pending", default=None)


@contextmanager
def when_idle(prepare: Callable[[], None]) -> Iterator[None]:
    """Have `prepare` called at most once in the block, in this thread. Nothing may depend on its being called."""
    token = _pending.set(prepare)
    try:
        yield
    finally:
        _pending.reset(token)


def use_idle_time() -> None:
    """For code that has just handed its work to another process."""
    if prepare := _pending.get():
        _pending.set(None)
        prepare()
