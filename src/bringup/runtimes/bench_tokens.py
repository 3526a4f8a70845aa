"""Time each token of a decoding by the target's clock: decode once over the link, and have the worker replay that."""

from __future__ import annotations

import time
from itertools import pairwise
from typing import Any

from bringup.core.tensor import Feeds
from bringup.runtimes.base import Decode
from bringup.runtimes.worker_client import WorkerClient

_REPLAY_S = 1  # so that the time limit catches a hang, and not a long text
_PAUSED = (
    "The caches were too large to keep on the target, so the model paused between tokens while they were sent. "
    "A loop without pauses may be faster."
)


class TokenTimes:
    def __init__(self, link: WorkerClient) -> None:
        self.times_us: list[list[float]] = []  # for each repeat, of each token
        self._link = link
        self._token_ends: list[int] = []  # how many runs are done when each token is known
        self._can_replay = False
        self._spent_s = 0.0

    @property
    def notes(self) -> list[str]:
        return [_PAUSED] if self.times_us and not self._can_replay else []

    def extend(self, decode: Decode, budget_s: float) -> None:
        """Repeat the decoding until the budget is spent, and at least once."""
        while not self.times_us or self._spent_s < budget_s:
            start = time.monotonic()
            if self._can_replay:
                self._add(self._replayed())
            else:
                runs_us = self._recorded(decode)
                self._can_replay = self._link.ask("generation", "can_replay")
                if not self._can_replay:
                    self._add(runs_us)
            self._spent_s += time.monotonic() - start
        self._link.ask("inference", "bind_again")

    def _recorded(self, decode: Decode) -> list[float]:
        runs_us: list[float] = []

        def run(feeds: Feeds) -> Any:
            outputs, time_us = self._link.ask("generation", "record", feeds=dict(feeds))
            runs_us.append(time_us)
            return outputs

        self._link.ask("generation", "start_recording")
        self._token_ends = [len(runs_us) for _ in decode(run)]
        return runs_us

    def _replayed(self) -> list[float]:
        runs_us: list[float] = []
        while left := self._token_ends[-1] - len(runs_us):
            runs_us += self._link.ask("generation", "replay", most=left, budget_s=_REPLAY_S)
        return runs_us

    def _add(self, runs_us: list[float]) -> None:
        self.times_us.append([sum(runs_us[start:end]) for start, end in pairwise([0, *self._token_ends])])
