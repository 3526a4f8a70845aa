"""`bringup.compare`: check the arguments, and compare in a child process, since a runtime may crash or hang.

Nothing here imports NumPy: the child would start later, and this process would hold a second copy while it waits.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec.structs import replace

from bringup.accuracy import precision as precisions
from bringup.accuracy.limits import checked_limits, parse_limits
from bringup.accuracy.tasks.registry import TaskSpec, portable
from bringup.core.errors import BringupError, Interrupted, RunError
from bringup.core.memory import memory_limit
from bringup.core.memory_watch import noting_excess
from bringup.core.progress import Progress, silent
from bringup.core.results.base import InputIdentity
from bringup.core.results.compare import CompareResult, Side
from bringup.core.scratch import scratch_folder
from bringup.formats.models import candidate_path, path_of
from bringup.jobs.compare.extract.destination import check_destination, delivered
from bringup.jobs.compare.modules import with_modules
from bringup.jobs.compare.request import CompareRequest, SideRequest
from bringup.measure.metric_names import select_metrics
from bringup.results.provenance import identify, stamped
from bringup.runtimes.options import RunOptions

if TYPE_CHECKING:
    from bringup.formats.inputs import ImageOptions, Inputs, Shapes

PathLike: TypeAlias = str | os.PathLike[str]


def compare(
    reference: PathLike | object,
    candidate: PathLike,
    inputs: Inputs = None,
    *,
    map: PathLike | Sequence[PathLike] | None = None,
    weights: PathLike | None = None,
    runtime: str | None = None,
    reference_runtime: str | None = None,
    target: str = "local",
    ssh_config: PathLike | None = None,
    python: str | None = None,
    threads: int | None = None,
    options: Mapping[str, str] | None = None,
    timeout_s: float = 600,
    images: ImageOptions | Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    samples: int | None = None,
    seed: int = 0,
    tokenizer: PathLike | None = None,
    sample_rate: int | None = None,
    generate: int | None = None,
    metrics: str | Iterable[str] | None = None,
    precision: str | None = None,
    task: TaskSpec | None = None,
    limit: str | Iterable[str] | Mapping[str, float] | None = None,
    labels: PathLike | None = None,
    class_names: PathLike | None = None,
    min_cosine: float | None = None,
    min_sqnr: float | None = None,
    min_top1: float | None = None,
    min_coverage: float | None = None,
    outputs: str | Sequence[str] = (),
    examine: str | Sequence[str] = (),
    top: int = 20,
    layer_times: bool | None = None,
    extract: PathLike | None = None,
    max_memory: str | float | None = None,
    scheduler: str | None = None,
    hash_all: bool = False,
    trust: bool = False,
    progress: Progress = silent,
) -> CompareResult:
    """Compare a candidate with its reference, and name the layers at fault.

    Each side is a model file or a folder of tensors, and the reference may be a live PyTorch module. The keywords are
    those of `bringup compare`. Bad input raises `InputError`; a runtime that crashes or hangs gives a failed result,
    with `failure` set.
    """
    request = CompareRequest(
        *_sides(
            path_of(reference),
            candidate_path(candidate),
            reference_runtime,
            runtime,
            Path(weights) if weights else None,
        ),
        inputs=inputs,
        input_options={
            "images": images,
            "shapes": shapes,
            "samples": samples,
            "seed": seed,
            "tokenizer": tokenizer,
            "sample_rate": sample_rate,
        },
        generate=generate,
        maps=tuple(Path(path) for path in ([map] if isinstance(map, str | os.PathLike) else map or ())),
        run_options=RunOptions(target, ssh_config, python, threads, dict(options or {}), timeout_s),
        precision=precisions.named(precision) if precision else None,
        metrics=select_metrics(metrics),
        limits=checked_limits(min_cosine=min_cosine, min_sqnr=min_sqnr, min_top1=min_top1, min_coverage=min_coverage),
        task=portable(task),
        task_limits=parse_limits(limit),
        labels=None if labels is None else Path(labels),
        class_names=None if class_names is None else Path(class_names),
        outputs=(outputs,) if isinstance(outputs, str) else tuple(outputs or ()),
        examine=(examine,) if isinstance(examine, str) else tuple(examine),
        top=top,
        layer_times=layer_times,
        max_memory=memory_limit(max_memory),
        scheduler=scheduler,
    )
    run = partial(_compare, extract=extract, hash_all=hash_all, progress=progress)
    watched_limit = None if scheduler else request.max_memory  # on a cluster it is each task's
    return noting_excess(watched_limit, partial(_with_reference, reference, request, run, trust, progress))


def _with_reference(
    reference: object,
    request: CompareRequest,
    run: Callable[[CompareRequest], CompareResult],
    trust: bool,
    progress: Progress,
) -> CompareResult:
    """A framework's model is exported first."""
    from bringup.formats.models import framework_format

    format = framework_format(reference)
    if format is None:
        return run(request)
    from bringup.runtimes.frameworks import open_reference

    with open_reference(
        reference,
        format,
        request.inputs,
        request.input_options,
        converted=request.candidate.path,
        decodes=request.generate is not None,
        trust=trust,
        timeout_s=request.run_options.timeout_s,
        progress=progress,
    ) as opened:
        side = dataclasses.replace(request.reference, path=opened.path)
        return opened.restated(run(dataclasses.replace(request, reference=side, inputs=opened.inputs)))


def _compare(request: CompareRequest, extract: PathLike | None, hash_all: bool, progress: Progress) -> CompareResult:
    if extract is None:
        return run_request(request, progress, hash_all=hash_all)
    check_destination(Path(extract))
    with scratch_folder() as staging:
        result = run_request(dataclasses.replace(request, staging=staging), progress, hash_all=hash_all)
        return delivered(result, Path(extract))


def run_request(request: CompareRequest, progress: Progress, *, hash_all: bool = False) -> CompareResult:
    """`compare` for another job, whose arguments are checked already."""
    # The files are hashed while the comparison runs.
    hashing = ThreadPoolExecutor(1)
    identities = hashing.submit(_identify, request, hash_all)
    hashing.shutdown(wait=False)
    try:
        return _finalized(_run_isolated(request, progress), identities)
    except (Interrupted, BringupError) as stop:
        if isinstance(stop.partial, CompareResult):
            stop.partial = _finalized(stop.partial, identities)
        raise


def _sides(
    reference: Path, candidate: Path, reference_runtime: str | None, runtime: str | None, weights: Path | None
) -> tuple[SideRequest, SideRequest]:
    """Give the `--weights` file to the reference; to the candidate if the reference is a dump or the same file."""
    if reference.is_dir():
        return SideRequest(reference, reference_runtime), SideRequest(candidate, runtime, weights)
    shared = weights if candidate == reference else None
    return SideRequest(reference, reference_runtime, weights), SideRequest(candidate, runtime, shared)


def _identify(request: CompareRequest, hash_all: bool) -> list[InputIdentity]:
    sides = (("reference", request.reference.path), ("candidate", request.candidate.path))
    found = [identify(role, path, hashed=hash_all or not path.is_dir()) for role, path in sides]
    if request.labels and request.labels.is_file():
        found.append(identify("labels", request.labels, hashed=True))
    return found + [identify("map", path, hashed=True) for path in request.maps]


def _run_isolated(request: CompareRequest, progress: Progress) -> CompareResult:
    if all(side.path.is_dir() or side.path.suffix == ".npy" for side in (request.reference, request.candidate)):
        return _run_pipeline(request, progress)  # no runtime is involved
    from bringup.runtimes.isolation import isolated

    try:
        if request.in_child:
            return _run_pipeline(request, progress)
        return isolated(_run_pipeline, request, timeout_s=request.run_options.timeout_s, progress=progress)
    except RunError as error:
        reference, candidate = Side(path=str(request.reference.path)), Side(path=str(request.candidate.path))
        return CompareResult(verdict="fail", reference=reference, candidate=candidate, failure=error.failure)


def _run_pipeline(request: CompareRequest, progress: Progress) -> CompareResult:
    from bringup.jobs.compare.pipeline import run_comparison

    return run_comparison(request, progress)


def _finalized(result: CompareResult, identities: Future[list[InputIdentity]]) -> CompareResult:
    """With a failure explained, the layers folded into modules, and a record of the files and the time."""
    if result.failure:
        from bringup.jobs.triage import explain_failure

        failure = explain_failure(result.failure)
        result = replace(result, failure=failure, reasons=[failure.sentence])
    return stamped(replace(with_modules(result), sources=[*identities.result(), *result.sources]))
