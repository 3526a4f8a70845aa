"""Collect on a Dask cluster: models by sample, and dumps by operator. Only sums come back."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from bringup.core.errors import InputError, UnavailableError, missing_extra
from bringup.core.progress import Progress, Step
from bringup.core.version import VERSION
from bringup.graph.matching.pair import Pair
from bringup.jobs.compare.collect.local import collect_locally
from bringup.jobs.compare.collect.runner import Runner
from bringup.jobs.compare.collect.stats import Measurements
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.pairing import pair_tensors
from bringup.jobs.compare.request import CompareRequest
from bringup.jobs.compare.sources import open_sides
from bringup.runtimes.isolation import isolated

CONNECT_S = 10
NO_WORKERS_S = 60  # long enough for a worker that died to be started again

_SHARDS_PER_THREAD = 3  # each loads the models anew; more of them would lose less with a worker
_POLL_S = 0.5
_SHARED_FILES = "every worker must see the same files at the same paths as this machine"


@dataclass(frozen=True)
class Shard:
    request: CompareRequest
    directory: str  # where its relative paths start
    pairs: Sequence[Pair]
    sample_count: int
    samples: range
    layers: range | None


def collect_on_cluster(comparison: Comparison, progress: Progress) -> Iterator[Measurements]:
    """The measurements of each shard, in the order of a local run, so that they add up to the same figures."""
    request = comparison.request
    if request.run_options.target != "local" and comparison.sides.candidate.model:
        cause = "cannot be used with --target, since the workers would all wait for one board"
        raise InputError(cause, subject="--scheduler", remedy="leave out one of the two")
    progress(Step("reaching the cluster"))
    with _connected(str(request.scheduler)) as client:
        waiter = _Waiter(client, str(request.scheduler), min(NO_WORKERS_S, request.run_options.timeout_s), progress)
        threads = waiter.wait_for_workers()
        _check_versions(client, str(request.scheduler))
        shards = _shards(comparison, threads * _SHARDS_PER_THREAD)
        futures = [client.submit(_run_shard, shard, pure=False, priority=-rank) for rank, shard in enumerate(shards)]
        for future in futures:
            waiter.wait_for(future, futures)
            yield future.result()


def _shards(comparison: Comparison, wanted: int) -> list[Shard]:
    # The samples go as they were opened here, so that no worker lists or checks all the files again.
    given = comparison.given_samples or comparison.samples
    request = replace(comparison.request, inputs=given if comparison.request.inputs is not None else None)
    whole = Shard(request, os.getcwd(), comparison.pairs, comparison.sample_count, range(comparison.sample_count), None)
    if comparison.plan.models:
        return [replace(whole, samples=part) for part in _parts(comparison.sample_count, wanted)]
    return [replace(whole, layers=part) for part in _parts(len(comparison.plan.layers), wanted)]


def _parts(length: int, wanted: int) -> list[range]:
    count = max(1, min(length, wanted))
    return [range(*ends) for ends in pairwise(length * index // count for index in range(count + 1))]


def _run_shard(shard: Shard) -> Measurements:
    """On a worker. A runtime that crashes or hangs takes down a child of it, and is reported as it is locally."""
    try:
        return isolated(_collect_shard, shard, timeout_s=shard.request.run_options.timeout_s)
    except InputError as error:
        cause = f"{error.cause} (on the worker at {os.uname().nodename})"
        raise InputError(cause, subject=error.subject, remedy=f"{error.remedy}; {_SHARED_FILES}") from None


def _collect_shard(shard: Shard, progress: Progress) -> Measurements:
    with suppress(OSError):  # absolute paths may work without it
        os.chdir(shard.directory)
    with open_sides(shard.request) as sides:
        opened = Comparison.of(shard.request, sides, pair_tensors(sides))
        if (opened.sample_count, len(opened.pairs)) != (shard.sample_count, len(shard.pairs)):
            cause = "holds other tensors or samples than where the comparison started"
            raise InputError(cause, subject=shard.request.candidate.path, remedy="copy it again")
        comparison = replace(opened, pairs=shard.pairs)
        measurements = Measurements()
        with Runner(comparison, progress) as runner:
            for part in collect_locally(comparison, runner, shard.samples, shard.layers):
                measurements.take(part)
        return measurements


@dataclass
class _Waiter:
    """Waits as long as there is a worker, and keeps the caller told."""

    client: Any
    address: str
    patience_s: float
    progress: Progress

    def wait_for_workers(self) -> int:
        """How many tasks they run at once."""
        deadline = time.monotonic() + self.patience_s
        while not (threads := sum(self.client.nthreads().values())):
            if time.monotonic() > deadline:
                cause = f"the cluster has had no worker for {self.patience_s:g} s"
                raise UnavailableError(cause, subject=self.address, remedy=f"start one: dask worker {self.address}")
            self.progress(Step("waiting for a worker"))
            time.sleep(_POLL_S)
        return int(threads)

    def wait_for(self, future: Any, futures: Sequence[Any]) -> None:
        while not future.done():
            self.progress(Step("comparing on the cluster", sum(other.done() for other in futures), len(futures)))
            try:
                future.exception(timeout=_POLL_S)
            except TimeoutError:
                self.wait_for_workers()


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        import distributed
        from distributed.client import FutureCancelledError
    except ImportError:
        raise missing_extra("Dask", "cluster", "--scheduler") from None
    remedy = "check the address, such as tcp://host:8786, and that `dask scheduler` runs there"
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False, name="bringup")
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"is no scheduler's address: {error}", subject=address, remedy=remedy) from None
    except OSError:
        raise UnavailableError(f"no Dask scheduler answered in {CONNECT_S} s", subject=address, remedy=remedy) from None
    try:
        yield client
    except distributed.KilledWorker:
        cause = "several workers in turn died on the same part of the work"
        raise UnavailableError(cause, subject=address, remedy="see their logs; they may need more memory") from None
    except (OSError, FutureCancelledError, distributed.client.ClosedClientError):
        raise UnavailableError("the scheduler was lost", subject=address, remedy="start it again") from None
    finally:
        with suppress(OSError):
            client.close(timeout=CONNECT_S)  # the scheduler then forgets the shards that have not started


def _check_versions(client: Any, address: str) -> None:
    def installed() -> str | None:  # a nested function travels whole, so a worker without bringup can answer
        try:
            import bringup
        except ImportError:
            return None
        return str(bringup.__version__)

    for worker, version in client.run(installed, on_error="ignore").items():
        if version != VERSION:
            cause = (
                f"the worker {worker} has {f'bringup {version}' if version else 'no bringup'}, and this is {VERSION}"
            )
            raise UnavailableError(cause, subject=address, remedy="install the same version on every machine")
