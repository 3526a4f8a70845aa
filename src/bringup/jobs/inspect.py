"""`bringup.inspect`: what a model file holds, and on request where a runtime would put its nodes."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from bringup.core.errors import RunError
from bringup.core.graph import Graph, Node
from bringup.core.model import Model
from bringup.core.progress import Progress, Step, silent
from bringup.core.results.inspect import InspectedNode, InspectResult, Port
from bringup.formats.base import ModelFormat
from bringup.formats.models import describe_live, open_model
from bringup.formats.registry import model_format
from bringup.formats.variant import variant_of, weight_bits
from bringup.results.provenance import identify, stamped
from bringup.runtimes.options import RunOptions
from bringup.targets import Target

_LONGEST_ATTRIBUTE = 64  # a tree ensemble keeps all of its weights in attributes


def inspect(
    model: str | os.PathLike[str] | object,
    *,
    weights: str | os.PathLike[str] | None = None,
    runtime: str | None = None,
    target: str = "local",
    ssh_config: str | os.PathLike[str] | None = None,
    python: str | None = None,
    timeout_s: float = 600,
    progress: Progress = silent,
) -> InspectResult:
    """Describe a model of any format. Only with `runtime` or a `target` is it also loaded and run, once."""
    progress(Step("reading the model"))
    if isinstance(model, str | os.PathLike):
        opened = open_model(Path(model), weights=Path(weights) if weights else None)
        files = [("model", opened.path), *(("weights", path) for path in opened.companions)]
    else:
        opened, files = describe_live(model), []
    result = _describe(opened, files)
    if runtime or target != "local":
        progress(Step("loading it on the target"))
        run_options = RunOptions(target, ssh_config, python, timeout_s=timeout_s)
        with run_options.open_target() as board:
            result = _placed(replace(result, target=board.facts()), opened, runtime, board, run_options)
    return stamped(result)


def _describe(model: Model, files: Iterable[tuple[str, Path]]) -> InspectResult:
    graph = model.graph
    sources = [identify(role, path, hashed=True) for role, path in files]
    format = model_format(model.format)
    return InspectResult(
        path=str(model.path),
        format=model.format,
        variant=variant_of(model),
        weight_bits=weight_bits(model),
        size_bytes=sum(source.size_bytes for source in sources),
        parameters=_parameters(graph, graph.constants),
        inputs=[_port(graph, name, format) for name in graph.inputs],
        outputs=[_port(graph, name, format) for name in graph.outputs],
        operators=dict(Counter(node.op for node in graph.nodes).most_common()),
        nodes=[_node(graph, node, format) for node in graph.nodes],
        sources=sources,
        notes=format.notes(model) if format and format.notes else [],
    )


def _node(graph: Graph, node: Node, format: ModelFormat | None) -> InspectedNode:
    return InspectedNode(
        name=node.name,
        op=node.op,
        origins=list(node.origins),
        kind=node.kind,
        activation=node.activation,
        attributes={str(name): _plain(value) for name, value in node.attributes.items()},
        inputs=list(node.inputs),
        outputs=[_port(graph, name, format) for name in node.outputs if name],
        parameters=_parameters(graph, {name for name in node.inputs if name in graph.constants}),
        source=node.source,
    )


def _port(graph: Graph, name: str, format: ModelFormat | None) -> Port:
    info, writer = graph.info(name), graph.producers.get(name)
    port = Port(name=name, shape=None if info.shape is None else list(info.shape), dtype=info.dtype, layout=info.layout)
    if (qparams := info.quantization) and qparams.scale.size == qparams.zero_point.size == 1:
        port = replace(port, scale=_plain(qparams.scale.item()), zero_point=_plain(qparams.zero_point.item()))
    if writer and format and format.device_tensor and (stored := format.device_tensor(writer, name)):
        layout, shape = stored
        port = replace(port, device_layout=layout, device_shape=list(shape))
    return port


def _parameters(graph: Graph, constants: Iterable[str]) -> int:
    shapes = (graph.info(name).shape or () for name in constants)
    return sum(math.prod(size for size in shape if isinstance(size, int)) for shape in shapes)


def _plain(value: Any) -> Any:
    """As strict JSON has it."""
    if isinstance(value, tuple | list):
        return list(map(_plain, value)) if len(value) <= _LONGEST_ATTRIBUTE else f"{len(value):,} values"
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else str(value)


def _placed(
    result: InspectResult, model: Model, spec: str | None, board: Target, run_options: RunOptions
) -> InspectResult:
    from bringup.formats.inputs import feeds_for, open_inputs
    from bringup.jobs.triage import explain_failure
    from bringup.runtimes.base import Plan
    from bringup.runtimes.registry import find_runtime, runtime_label

    runtime, device = find_runtime(spec, model)
    result = replace(result, runtime=runtime_label(runtime, device))
    feeds = feeds_for(model.graph, open_inputs(None, model.graph, samples=1)[0])
    shapes = {name: values.shape for name, values in feeds.items()}
    setup = run_options.setup(board, device, shapes=shapes, simulate=True)
    try:
        measured = runtime.measure(model, setup, feeds, Plan(runs=1, warmup=0, profile=False))
    except RunError as error:
        return replace(result, failure=explain_failure(error.failure))
    placement = measured.placement
    reasons = {node.name: node.reason for node in placement.on_host} if placement else {}
    return replace(
        result,
        placement=dict(placement.nodes) if placement else {},
        nodes=[replace(node, host_reason=reasons.get(node.name)) for node in result.nodes],
        versions=dict(measured.versions),
        notes=[*result.notes, *measured.notes],
    )
