"""Run a model or open a dump, and hand each sample's tensors to a `DumpWriter`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from bringup.core.errors import BringupError, InputError, RunError
from bringup.core.graph import Graph
from bringup.core.progress import Progress, Step, silent
from bringup.core.results.dump import DumpResult
from bringup.core.tensor import Array, Tensor, is_text
from bringup.formats.dumps import is_dump, open_dump
from bringup.formats.models import framework_format, open_model, path_of
from bringup.formats.name_maps import read_map
from bringup.formats.tensor_folders.manifest import MANIFEST_FILE
from bringup.jobs.dump.writer import DumpWriter
from bringup.results.provenance import identify, package_versions, stamped

if TYPE_CHECKING:
    from bringup.formats.inputs import ImageOptions, Inputs, Shapes
    from bringup.runtimes.options import RunOptions

AnyPath = str | PathLike[str]


@dataclasses.dataclass(frozen=True)
class _DumpRequest:
    model: Path
    folder: Path
    weights: Path | None
    inputs: Any
    input_options: Mapping[str, Any]
    runtime: str | None
    run_options: RunOptions


def dump(
    source: AnyPath | object,
    inputs: Inputs = None,
    *,
    output: AnyPath,
    images: ImageOptions | Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    samples: int | None = None,
    seed: int = 0,
    tokenizer: AnyPath | None = None,
    sample_rate: int | None = None,
    weights: AnyPath | None = None,
    map: AnyPath | Sequence[AnyPath] | None = None,
    runtime: str | None = None,
    target: str = "local",
    ssh_config: AnyPath | None = None,
    python: str | None = None,
    threads: int | None = None,
    options: Mapping[str, str] | None = None,
    timeout_s: float = 600,
    hash_all: bool = False,
    trust: bool = False,
    progress: Progress = silent,
) -> DumpResult:
    """Write every tensor of `source`, a model or a device dump, into the folder `output`."""
    path, folder, format = path_of(source), Path(output), framework_format(source)
    map_files = [Path(file) for file in ([map] if isinstance(map, str | PathLike) else map or ())]
    if (folder / MANIFEST_FILE).exists():
        raise InputError("already holds a dump, and none is ever overwritten", subject=folder, remedy="choose another")
    if format is None and is_dump(path):
        if inputs is not None or runtime or target != "local":
            remedy = "leave out --inputs, --runtime and --target"
            raise InputError("is a dump, so there is nothing to run", subject=path, remedy=remedy)
        return _convert(path, folder, map_files, samples, hash_all, progress)
    if map_files:
        raise InputError("is for a device dump, not for a model", subject="--map", remedy="leave it out")
    from bringup.runtimes.options import RunOptions

    if inputs is None:
        samples = samples or 1
    request = _DumpRequest(
        model=path,
        folder=folder,
        weights=None if weights is None else Path(weights),
        inputs=inputs,
        input_options={
            "images": images,
            "shapes": shapes,
            "samples": samples or None,
            "seed": seed,
            "tokenizer": tokenizer,
            "sample_rate": sample_rate,
        },
        runtime=runtime,
        run_options=RunOptions(target, ssh_config, python, threads, dict(options or {}), timeout_s),
    )
    if format is None:
        return _run_isolated(request, progress)
    from bringup.runtimes.frameworks import open_reference

    with open_reference(
        source, format, inputs, request.input_options, trust=trust, timeout_s=timeout_s, progress=progress
    ) as opened:
        if opened.has_layers:
            request = dataclasses.replace(request, model=opened.path, inputs=opened.inputs)
            return opened.restated(_run_isolated(request, progress))
        return opened.restated(_convert(opened.path, folder, [], None, hash_all, progress))


def _run_isolated(request: _DumpRequest, progress: Progress) -> DumpResult:
    """In a child process, so that a runtime that crashes leaves a result."""
    from bringup.runtimes.isolation import isolated

    try:
        return isolated(_run_model, request, timeout_s=request.run_options.timeout_s, progress=progress)
    except RunError as error:
        result = error.partial or _unstarted(request)
        assert isinstance(result, DumpResult)
        return replace(result, failure=error.failure, complete=False)


def _convert(
    path: Path, folder: Path, maps: Sequence[Path], samples: int | None, hash_all: bool, progress: Progress
) -> DumpResult:
    opened = open_dump(path, name_map=read_map(maps))
    count = min(opened.sample_count, samples or opened.sample_count)
    sources = [identify("dump", opened.path if path.is_dir() else path, hashed=hash_all)]
    sources += [identify("map", file, hashed=True) for file in maps]
    blank = DumpResult(source=str(path), format=opened.format, folder=str(folder), sources=sources)
    labels = [f"sample {index}" for index in range(count)]
    with DumpWriter(stamped(replace(blank, notes=list(opened.notes))), opened.graph, labels, progress) as writer:
        listed = (*opened.graph.inputs, *opened.graph.producers, *opened.graph.outputs)
        names = [name for name in dict.fromkeys(listed) if name in opened.names]
        for sample in range(count):
            writer.write_sample(names, partial(opened.read, sample=sample))
    return writer.result()


def _run_model(request: _DumpRequest, progress: Progress) -> DumpResult:
    from bringup.formats.inputs import feeds_for, open_inputs
    from bringup.graph.matching.observable import has_readable_type
    from bringup.runtimes.registry import find_runtime, runtime_label

    progress(Step("reading the model"))
    model = open_model(request.model, weights=request.weights)
    graph, (runtime, device) = model.graph, find_runtime(request.runtime, model)
    samples = open_inputs(request.inputs, graph, **request.input_options)
    varying = [name for name in graph.producers if name in graph.activations and has_readable_type(graph, name)]
    names = list(dict.fromkeys((*graph.inputs, *varying, *graph.outputs)))
    sources = [identify("model", path, hashed=True) for path in model.files]
    sources += [identify("inputs", path) for path in samples.paths]
    with request.run_options.open_target() as target:
        blank = DumpResult(
            source=str(request.model),
            format=model.format,
            folder=str(request.folder),
            runtime=runtime_label(runtime, device),
            inputs=samples.description,
            sources=sources,
            target=target.facts(),
            versions=package_versions(["numpy", *getattr(runtime, "install", "").split()] if target.is_local else []),
            notes=list(samples.notes),
        )
        setup = request.run_options.setup(target, device)
        observe = [name for name in names if name not in graph.inputs and name not in graph.outputs]
        progress(Step("loading the model"))
        with (
            DumpWriter(stamped(blank), graph, samples.names, progress) as writer,
            runtime.open(model, setup, observe) as session,
        ):
            for index, sample in enumerate(samples):
                progress(Step("running the model", index * len(names), len(samples) * len(names)))
                stored = feeds_for(graph, sample)
                stored |= session.run(stored)
                # Only the runtime knows the tensors of an opaque file.
                writer.write_sample(names if graph.nodes else list(stored), partial(_tensor, graph, stored))
            writer.notes += session.notes
    return writer.result()


def _tensor(graph: Graph, stored: Mapping[str, Array], name: str) -> Tensor | None:
    values = stored.get(name)
    if values is None or getattr(values, "dtype", None) is None or is_text(values.dtype):
        return None
    return Tensor(values, graph.info(name).quantization if values.dtype.kind != "f" else None)


def _unstarted(request: _DumpRequest) -> DumpResult:
    """All that is known once the child process has died."""
    try:
        sources = [identify("model", request.model)]
    except BringupError:
        sources = []
    blank = DumpResult(
        source=str(request.model), format="", folder=str(request.folder), runtime=request.runtime, sources=sources
    )
    return stamped(blank)
