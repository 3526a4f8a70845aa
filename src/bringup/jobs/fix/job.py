"""`bringup.fix`: check the arguments, search where a crash cannot hurt the caller, and keep the best model."""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec.structs import replace

from bringup.accuracy.limits import checked_limits, parse_limits
from bringup.accuracy.tasks.registry import TaskSpec, portable
from bringup.core.errors import InputError, Interrupted, RunError
from bringup.core.memory import memory_limit
from bringup.core.memory_watch import noting_excess
from bringup.core.progress import Progress, silent
from bringup.core.results.fix import FixResult
from bringup.core.scratch import scratch_folder
from bringup.formats.models import candidate_path, framework_format, path_of
from bringup.jobs.fix.locations import with_locations
from bringup.jobs.fix.request import FixRequest, fixed_name, size_limit
from bringup.results.files import whole_file
from bringup.results.provenance import stamped
from bringup.results.store import claim_folder
from bringup.runtimes.isolation import isolated
from bringup.runtimes.options import RunOptions

if TYPE_CHECKING:
    from bringup.formats.inputs import ImageOptions, Inputs, Shapes

PathLike: TypeAlias = str | os.PathLike[str]


def fix(
    reference: PathLike | object,
    candidate: PathLike,
    inputs: Inputs = None,
    *,
    output: PathLike | None = None,
    task: TaskSpec | None = None,
    limit: str | Iterable[str] | Mapping[str, float] | None = None,
    labels: PathLike | None = None,
    class_names: PathLike | None = None,
    min_top1: float | None = None,
    min_sqnr: float | None = None,
    max_size: str | float | None = None,
    outputs: str | Sequence[str] = (),
    weights: PathLike | None = None,
    runtime: str | None = None,
    target: str = "local",
    ssh_config: PathLike | None = None,
    python: str | None = None,
    threads: int | None = None,
    options: Mapping[str, str] | None = None,
    timeout_s: float = 600,
    budget_s: float = 3,
    images: ImageOptions | Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    samples: int | None = None,
    seed: int = 0,
    tokenizer: PathLike | None = None,
    sample_rate: int | None = None,
    generate: int | None = None,
    max_memory: str | float | None = None,
    trust: bool = False,
    progress: Progress = silent,
) -> FixResult:
    """Write the smallest repair of `candidate` that meets the goal into the folder `output`, or a new one in the store.

    The keywords are those of `bringup fix`. On a missed goal the best model is still written, and `misses` says why.
    """
    checked_limits(min_top1=min_top1, min_sqnr=min_sqnr)
    if generate is not None and generate < 1:
        raise InputError(f"{generate} is too few steps", subject="--generate", remedy="give 1 or more")
    with ExitStack() as stack:
        folder = Path(output) if output else stack.enter_context(claim_folder("fix"))
        destination = folder / fixed_name(candidate_path(candidate))
        _refuse_to_replace(destination)
        request = FixRequest(
            reference=path_of(reference),
            candidate=Path(candidate),
            inputs=inputs,
            input_options={
                "images": images,
                "shapes": shapes,
                "samples": samples,
                "seed": seed,
                "tokenizer": tokenizer,
                "sample_rate": sample_rate,
            },
            min_top1=min_top1,
            min_sqnr=min_sqnr,
            max_size=None if max_size is None else size_limit(max_size),
            weights=Path(weights) if weights else None,
            runtime=runtime,
            run_options=RunOptions(target, ssh_config, python, threads, dict(options or {}), timeout_s),
            budget_s=budget_s,
            outputs=(outputs,) if isinstance(outputs, str) else tuple(outputs or ()),
            generate=generate,
            task=portable(task),
            limits=parse_limits(limit),
            labels=None if labels is None else Path(labels),
            class_names=None if class_names is None else Path(class_names),
            max_memory=memory_limit(max_memory),
            scratch=stack.enter_context(scratch_folder()),
        )
        format = framework_format(reference)
        if format is None:
            return stamped(_kept(with_locations(_run(request, progress)), destination))
        from bringup.runtimes.frameworks import open_reference

        with open_reference(
            reference,
            format,
            inputs,
            request.input_options,
            converted=request.candidate,
            decodes=generate is not None,
            trust=trust,
            timeout_s=timeout_s,
            progress=progress,
        ) as opened:
            opened.require_layers()
            request = dataclasses.replace(request, reference=opened.path, inputs=opened.inputs)
            return opened.restated(stamped(_kept(with_locations(_run(request, progress)), destination)))


def _refuse_to_replace(destination: Path) -> None:
    for path in (destination, destination.with_name(f"{destination.name}.data")):
        if os.path.lexists(path):
            cause = "is there already, and no file is ever overwritten"
            raise InputError(cause, subject=path, remedy="choose another folder with -o, or remove it")


def _run(request: FixRequest, progress: Progress) -> FixResult:
    timeout_s = 2 * request.run_options.timeout_s  # so that its steps time out first
    try:
        repair = partial(isolated, _repair, request, timeout_s=timeout_s, progress=progress)
        return noting_excess(request.max_memory, repair)
    except RunError as error:
        from bringup.jobs.triage import explain_failure

        failure = explain_failure(error.failure)
        misses = [failure.sentence]
        return FixResult(
            reference=str(request.reference), candidate=str(request.candidate), failure=failure, misses=misses
        )
    except Interrupted as stop:
        raise Interrupted(stamped(stop.partial)) from None


def _repair(request: FixRequest, progress: Progress) -> FixResult:
    from bringup.jobs.fix.pipeline import run_repair

    return run_repair(request, progress)


def _kept(result: FixResult, destination: Path) -> FixResult:
    """Copy the chosen model out of the scratch folder, its weights first."""
    if result.model is None:
        return result
    for source in sorted(Path(result.model).parent.iterdir(), reverse=True):
        with source.open("rb") as stream, whole_file(destination.with_name(source.name)) as copy:
            shutil.copyfileobj(stream, copy)
    verification = result.verification
    if verification:
        moved = [
            replace(source, path=str(destination)) if source.path == result.model else source
            for source in verification.sources
        ]
        side = replace(verification.candidate, path=str(destination))
        verification = replace(verification, candidate=side, sources=moved)
    return replace(result, model=str(destination), verification=verification)
