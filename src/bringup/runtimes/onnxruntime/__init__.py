"""ONNX Runtime, with any provider. The half that runs on the target is `worker.ort_engine`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bringup.core.graph import Graph
from bringup.core.model import Model
from bringup.core.results.bench import LayerTime
from bringup.formats.models import build_model, bytes_in_memory, is_precompiled
from bringup.runtimes.base import CPU, Placement, Script, Setup
from bringup.runtimes.onnxruntime import qnn
from bringup.runtimes.onnxruntime.names import SourceNames
from bringup.runtimes.onnxruntime.script import script_for
from bringup.runtimes.onnxruntime.unsigned import unsigned_activations, unsigned_weights
from bringup.runtimes.worker.engine import Request
from bringup.runtimes.worker_runtime import WorkerRuntime
from bringup.targets.base import Target

LARGE_BYTES = 200 << 20  # a comparison loads a model several times, so beyond this its weights stay on disk
_READ_IN_PLACE = frozenset({"MatMul", "Gemm", "Gather"})
_X86 = ("x86_64", "amd64", "i386", "i686")


class OnnxRuntime(WorkerRuntime):
    remainder = "checking inputs, allocating tensors, stepping from node to node, and the profiler's own records"

    def request(self, model: Model, setup: Setup, observe: Sequence[str], purpose: str) -> Request:
        if model.format == "qnn-context":
            model = qnn.wrapped(model)
        if cores := len(getattr(setup.target, "cpus", ())):
            # Left to count them, it starts a thread for each core of the machine and pins it there.
            setup = replace(setup, threads=setup.threads or cores)
        graph, shifted = model.graph, list[str]()
        if extra := [name for name in dict.fromkeys(observe) if name not in graph.outputs]:
            if _shifts_to_unsigned(setup):
                graph, shifted = unsigned_activations(graph, extra)
            graph = replace(graph, outputs=(*graph.outputs, *extra))
        if setup.exact:
            graph = unsigned_weights(graph)
        graph, dimensions = _with_fixed_shapes(graph, setup.shapes)
        binaries = qnn.context_files(model)
        mapped = purpose == "observe" and _is_mapped(model)
        model = model if graph is model.graph and not mapped else build_model(model, graph)
        if model.format == "onnx" and setup.target.is_local:  # a board is sent plain files
            from bringup.formats.onnx.writer import has_linked_weights, without_links

            model = without_links(model) if has_linked_weights(model) else model
        request = super().request(replace(model, companions=(*model.companions, *binaries)), setup, (), purpose)
        details = {"dimensions": dimensions, "shifted": shifted, "precompiled": is_precompiled(model)}
        return replace(request, details={**details, "nodes": len(graph.nodes), "mapped": mapped, "observed": extra})

    def compute_dtype(self, device: str) -> str | None:
        return None if device.lower().startswith((CPU, "xnnpack")) else "float16"

    def weight_bytes(self, model: Model) -> int:
        """Of a mapped model, it copies only what it may reorder or fold."""
        handed_over = 2 * bytes_in_memory(model)  # as a message, and as its bytes
        if not _is_mapped(model):
            return 2 * model.size_bytes + handed_over
        graph = model.graph
        copied = [
            name
            for name, readers in graph.consumers.items()
            if name in graph.constants and any(node.kind not in _READ_IN_PLACE for node in readers)
        ]
        return 2 * sum(graph.constants[name].nbytes for name in copied) + handed_over

    def is_thread_safe(self, setup: Setup) -> bool:
        return (setup.device or CPU).lower() == CPU

    def script(self, setup: Setup) -> Script:
        return script_for(setup)

    def notes_on(self, model: Model) -> list[str]:
        if model.format == "qnn-context" and model.native.from_user:
            return [f"{model.native.described_by} describes this binary, and nothing checks more than its byte counts."]
        return []

    def read_placement(self, answer: Mapping[str, Any], device: str, model: Model, setup: Setup, log: str) -> Placement:
        names = SourceNames(model)
        nodes = [(names.source(name, op) or name, op, place) for name, op, place in answer["nodes"]]
        if device == CPU and not nodes:  # an old release, with nowhere else to put them
            nodes = [(node.name, node.op, CPU) for node in model.graph.nodes]
        placement = super().read_placement({"nodes": nodes}, device, model, setup, log)
        refusals = {names.source(name, "") or name: reason for name, reason in answer.get("refusals", {}).items()}
        return qnn.explained(placement, refusals, model.graph, setup, log) if placement.on_host else placement

    def read_layers(self, answer: Mapping[str, Any], model: Model) -> list[LayerTime]:
        layers = [*(LayerTime(**layer) for layer in answer["layers"]), *qnn.backend_layers(answer.get("qnn_csv"))]
        return list(map(SourceNames(model, answer.get("optimised")).renamed, layers))


def _is_mapped(model: Model) -> bool:
    return model.format == "onnx" and model.size_bytes > LARGE_BYTES


def _with_fixed_shapes(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> tuple[Graph, dict[str | None, int]]:
    """The sizes of named dimensions, which the session can fix. One without a name is fixed in the graph itself."""
    dimensions = {
        declared: size
        for name, shape in shapes.items()
        for declared, size in zip(graph.info(name).shape or [None], shape, strict=False)
        if not isinstance(declared, int)
    }
    if dimensions.pop(None, None) is not None:
        fixed = {name: replace(graph.info(name), shape=tuple(shape)) for name, shape in shapes.items()}
        graph = replace(graph, tensors={**graph.tensors, **fixed})
    return graph, dimensions


def prefers_unsigned(target: Target) -> bool:
    """On x86, the CPU provider's integer kernels take uint8 activations."""
    return (target.facts().architecture or "").lower() in _X86


def _shifts_to_unsigned(setup: Setup) -> bool:
    if setup.exact or (setup.device or CPU).lower() != CPU or setup.options.get("session.qdqisint8allowed") == "1":
        return False
    return prefers_unsigned(setup.target)


RUNTIME = OnnxRuntime(
    "onnxruntime",
    formats=["onnx", "qnn-context"],
    engine="bringup.runtimes.worker.ort_engine:OrtEngine",
    install="onnxruntime",
    devices={CPU: CPU, "npu": "qnn", "gpu": "gpu"},
)
