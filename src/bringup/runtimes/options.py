"""Where and how a job runs its models: the settings that the commands have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING

from bringup.core.errors import InputError
from bringup.targets import Target, open_target
from bringup.targets.launch import Cpus
from bringup.targets.registry import find_board

if TYPE_CHECKING:
    from bringup.runtimes.base import Plan, Runtime, Setup

MAX_RUNS = 1_000_000
MAX_THREADS = 1024


@dataclass(frozen=True)
class RunOptions:
    """Each field has the name of its keyword in the public functions."""

    target: str = "local"
    ssh_config: str | PathLike[str] | None = None
    python: str | None = None
    threads: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # `--option KEY=VALUE`, for the runtime itself
    timeout_s: float = 600
    env: Mapping[str, str] = field(default_factory=dict)
    cpus: Cpus | None = None

    def check(self) -> None:
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise InputError(
                f"{self.threads} is out of range", subject="--threads", remedy=f"give 1 to {MAX_THREADS:,}"
            )
        if not self.timeout_s > 0:
            raise InputError(
                f"{self.timeout_s} is not a valid time limit", subject="--timeout", remedy="give seconds above 0"
            )

    def by_address(self) -> RunOptions:
        """With a named board's settings written out, for a job that needs the address itself."""
        board = find_board(self.target)
        return replace(
            self,
            target=board.target,
            ssh_config=self.ssh_config or board.ssh_config,
            python=self.python or board.python,
            env={**board.env, **self.env},
            cpus=(board.cpus or None) if self.cpus is None else self.cpus,
        )

    def open_target(self) -> AbstractContextManager[Target]:
        return open_target(self.target, ssh_config=self.ssh_config, python=self.python, env=self.env, cpus=self.cpus)

    def setup(
        self,
        target: Target,
        device: str | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        simulate: bool = False,
    ) -> Setup:
        """What a runtime is given to load a model on `target`, which is open."""
        from bringup.runtimes.base import Setup  # it loads NumPy, which a job that runs no model does without

        return Setup(
            target, device, self.threads, self.timeout_s, simulate=simulate, shapes=shapes or {}, options=self.options
        )


@contextmanager
def launch_applied(runtime: Runtime, target: Target) -> Iterator[None]:
    """Refuse cores and variables that did not reach the model, because a plug-in ran it in this process."""
    from bringup.runtimes.worker_runtime import WorkerRuntime

    before = getattr(target, "started", None) if hasattr(target, "plain") else None
    yield
    # A worker may be forked from one that was started earlier.
    if before is not None and before == getattr(target, "started", None) and not isinstance(runtime, WorkerRuntime):
        cause = f"{runtime.name} starts no process on the target, so cores and variables cannot be set for it"
        raise InputError(
            cause, subject="--cpus, --env", remedy="leave them out, and start bringup under taskset or env"
        )


def check_plan(plan: Plan) -> None:
    for flag, count, least in (("--runs", plan.runs, 1), ("--warmup", plan.warmup, 0)):
        if count is not None and not least <= count <= MAX_RUNS:
            raise InputError(f"{count} is out of range", subject=flag, remedy=f"give {least} to {MAX_RUNS:,}")
    if not 0 < plan.budget_s < float("inf"):
        raise InputError(f"{plan.budget_s} is not a valid duration", subject="--budget", remedy="give seconds above 0")
