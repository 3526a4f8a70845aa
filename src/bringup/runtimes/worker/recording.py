"""Record the runs of one decoding, to time them again with no pause between them.

The host chooses each token, and while it does, a board lowers its clock and its caches cool.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

MAX_BYTES = 16 << 20  # more would show in the model's peak memory


class Recording:
    """An input that the run before gave as an output, as most caches are, is kept as that output's name."""

    def __init__(self, run: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self._run = run
        self._steps: list[dict[str, Any]] = []
        self._arrays: dict[object, Any] = {}  # each once, however many runs read it
        self._last_outputs: dict[object, str] = {}
        self._bytes = 0
        self._position = 0  # of the next run to replay
        self._outputs: dict[str, Any] = {}  # of the one before it

    @property
    def is_whole(self) -> bool:
        return self._bytes <= MAX_BYTES

    def record(self, feeds: dict[str, Any]) -> tuple[dict[str, Any], float]:
        """The outputs of one run, and its microseconds."""
        outputs, time_us = self._timed(feeds)
        if self.is_whole:
            self._steps.append({name: self._source(values) for name, values in feeds.items()})
            self._last_outputs = {_content(values): name for name, values in outputs.items()}
        if not self.is_whole:
            self._steps, self._arrays = [], {}
        return outputs, time_us

    def replay(self, most: int, budget_s: float) -> list[float]:
        """The microseconds of up to `most` runs. It goes on where it stopped, and starts again after the last."""
        deadline, times = time.monotonic() + budget_s, [self._replay_next()]
        while len(times) < most and time.monotonic() < deadline:
            times.append(self._replay_next())
        return times

    def _source(self, values: Any) -> Any:
        content = _content(values)
        if content in self._last_outputs:
            return self._last_outputs[content]
        if content not in self._arrays:
            self._arrays[content] = values
            self._bytes += values.nbytes
        return self._arrays[content]

    def _replay_next(self) -> float:
        step = self._steps[self._position]
        feeds = {name: self._outputs[source] if isinstance(source, str) else source for name, source in step.items()}
        self._outputs, time_us = self._timed(feeds)
        self._position = (self._position + 1) % len(self._steps)
        return time_us

    def _timed(self, feeds: dict[str, Any]) -> tuple[dict[str, Any], float]:
        start = time.perf_counter_ns()
        outputs = self._run(feeds)
        return outputs, (time.perf_counter_ns() - start) / 1e3


def _content(values: Any) -> object:
    return values.dtype, values.shape, hash(values.tobytes())
