"""Run the framework on the samples, export the model, and see whether the export can stand for it."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from bringup.core.errors import InputError, NoRoomError, RunError
from bringup.core.framework import Capture, FrameworkError, FrameworkModel
from bringup.core.graph import Graph, Node
from bringup.core.progress import Progress, Step
from bringup.core.results.compare import Export, Layer, Metrics, Suspect
from bringup.core.tensor import Feeds
from bringup.core.version import VERSION
from bringup.formats.base import Framework
from bringup.formats.dumps import is_dump, open_dump
from bringup.formats.inputs import Samples, open_inputs
from bringup.formats.models import open_model
from bringup.formats.registry import framework_of
from bringup.formats.tensor_folders.writer import write_samples
from bringup.results.provenance import package_versions
from bringup.runtimes.frameworks.cache import cached_export
from bringup.runtimes.frameworks.check import Agreement, Check, check_export
from bringup.runtimes.frameworks.samples import free_axes, given_samples, safe_random_samples
from bringup.runtimes.isolation import isolated
from bringup.runtimes.registry import require_interface


@dataclass(frozen=True)
class Request:
    source: Any  # a path, or a live object
    name: Path
    format: str
    inputs: Any
    input_options: Mapping[str, Any]
    converted: Path | None  # the candidate, whose inputs tell those of a model that states none
    decodes: bool  # the inputs are prompts, which are no whole sample
    folder: Path  # for scratch files
    timeout_s: float


@dataclass(frozen=True)
class Prepared:
    path: Path  # of the export, or of a dump of the framework's outputs
    inputs: Any  # for the job
    export: Export
    versions: Mapping[str, str]
    suspect: Suspect | None = None
    layer: Layer | None = None  # the suspect's


def prepare(request: Request, progress: Progress) -> Prepared:
    return _Preparation(request, progress).prepared()


class _Preparation:
    def __init__(self, request: Request, progress: Progress) -> None:
        self.request, self.progress = request, progress
        self.framework: Framework = framework_of(request.format)
        self.versions = package_versions(self.framework.packages)
        self.converted = _interface_of(request.converted)
        self.model = self._load()
        self.is_random = self.model.inputs is None or request.decodes
        graph, options = self.model.graph, request.input_options
        self._run_on(
            safe_random_samples(graph, options)
            if self.is_random
            else given_samples(self.model.inputs, graph, self.converted, options)
        )
        caveats = self.model.caveats(self.samples[0])
        self.export = Export(framework=self.framework.title, samples=len(self.samples), caveats=caveats)

    def prepared(self) -> Prepared:
        if nodes := self.model.training_nodes:
            return self._outputs_only("it was saved in training mode", self._training_suspect(nodes))
        try:
            self.progress(Step("exporting the reference"))
            capture = self.model.capture(self.samples[0], free_axes(self.samples))
            key = (VERSION, self.versions, capture.fingerprint)
            path, cached = cached_export(key, self.request.folder / "export", capture.write)
            exported = open_model(path).graph
            if self.is_random:  # the export tells how large an index may be
                self._run_on(open_inputs(None, exported, **self.request.input_options))
            agreements = self._check_outputs(path, exported.outputs)
        except FrameworkError as error:
            return self._outputs_only(f"it cannot be exported to ONNX ({error})")
        except NoRoomError:
            raise
        except (InputError, RunError) as error:
            return self._outputs_only(f"its ONNX export does not run ({error.cause})")

        least_db = min(one.sqnr_db for one in agreements)
        self.export = structs.replace(self.export, cached=cached, sqnr_db=_finite(least_db))
        if agreements[0].fault:
            return self._faulty(self._first_fault(capture, path, agreements[0]), agreements[0])
        return Prepared(path, self.model.inputs if self.is_random else self.samples, self.export, self.versions)

    def _load(self) -> FrameworkModel:
        self.progress(Step(f"loading {self.framework.title}"))
        try:
            return self.framework.load(self.request.source, self.request.inputs, self.converted)
        except FrameworkError as error:
            remedy = "export it yourself, and give the export"
            raise InputError(
                f"cannot be copied and loaded: {error}", subject=self.request.name, remedy=remedy
            ) from None

    def _run_on(self, samples: Samples) -> None:
        folder = Path(tempfile.mkdtemp(dir=self.request.folder))
        self.output_names = write_samples(folder, self._runs(samples))
        self.samples, self.outputs = samples, folder

    def _runs(self, samples: Samples) -> Iterable[Feeds]:
        for index, feeds in enumerate(samples):
            self.progress(Step(f"running {self.framework.title}", index, len(samples)))
            try:
                outputs = self.model.run(feeds)
            except FrameworkError as error:
                shapes = ", ".join(f"{name} ({values.dtype} {list(values.shape)})" for name, values in feeds.items())
                raise InputError(
                    f"{self.framework.title} cannot run it: {error}",
                    subject=self.request.name,
                    details=[f"the sample {samples.names[index]} has {shapes}"],
                    remedy="give inputs that it takes. Exporting or tracing may have fixed their shapes",
                ) from None
            if not outputs:
                remedy = "return tensors, alone or in tuples and dicts"
                raise InputError("returns no tensor", subject=self.request.name, remedy=remedy)
            yield outputs

    def _check_outputs(self, path: Path, exported: Sequence[str]) -> list[Agreement]:
        if len(exported) != len(self.output_names):
            raise FrameworkError(f"the export has {len(exported)} outputs, and the model {len(self.output_names)}")
        return self._check(Check(path, self.samples, self.outputs, dict(zip(self.output_names, exported, strict=True))))

    def _check(self, check: Check) -> list[Agreement]:
        return isolated(check_export, check, timeout_s=self.request.timeout_s, progress=self.progress)

    def _first_fault(self, capture: Capture, path: Path, output: Agreement) -> Agreement:
        """The earliest tensor that disagrees, on the sample on which an output did."""
        sample, known = self.samples[output.sample : output.sample + 1], open_model(path).graph.producers
        self.progress(Step("finding where the export differs"))
        try:
            inner = {name: values for name, values in capture.tensors(sample[0]) if name in known}
            if not inner:
                return output
            names = write_samples(folder := self.request.folder / "inner", [inner])
            found = self._check(Check(path, sample, folder, {name: name for name in names}))
        except (FrameworkError, RunError):
            return output
        return found[0] if found and found[0].fault else output

    def _faulty(self, first: Agreement, output: Agreement) -> Prepared:
        title, node = self.framework.title, first.node or Node(first.tensor, "")
        evidence = f"The ONNX export of the reference disagrees with {title} itself: {first.tensor} {first.fault}."
        if first.tensor != output.tensor:
            evidence += f" Its output {output.tensor!r} {output.fault}."
        remedy = "Write this step with other operators, and look for randomness, or for state that Python keeps."
        suspect = Suspect(nodes=[node.name], cause="operator", evidence=evidence, remedy=remedy, source=node.source)
        layer = _layer_of(node, first.tensor, suspect, Metrics(sqnr_db=_finite(first.sqnr_db)))
        return replace(self._outputs_only(f"its ONNX export disagrees with {title}", suspect), layer=layer)

    def _training_suspect(self, nodes: Sequence[Node]) -> Suspect:
        kinds = " and ".join(dict.fromkeys(node.op for node in nodes))
        return Suspect(
            nodes=[node.name for node in nodes],
            cause="attribute",
            evidence=f"The reference has {kinds} in training mode, in which dropout zeroes values at random and "
            "batch norm uses the statistics of each batch.",
            remedy=self.framework.training_remedy,
            source=nodes[0].source,
        )

    def _outputs_only(self, reason: str, suspect: Suspect | None = None) -> Prepared:
        request = self.request
        if request.decodes:
            raise InputError(f"cannot decode, since {reason}", subject=request.name, remedy="leave out --generate")
        if request.inputs is None and request.converted and is_dump(request.converted):
            remedy = "give the inputs that the dump was made with: --inputs FILE"
            raise InputError(
                f"can be compared only by its outputs, since {reason}", subject=request.name, remedy=remedy
            )
        export = structs.replace(self.export, outputs_only=reason, at_fault=suspect is not None)
        return Prepared(self.outputs, self.samples, export, self.versions, suspect)


def _interface_of(converted: Path | None) -> Graph | None:
    if converted is None:
        return None
    if is_dump(converted):
        return open_dump(converted).graph
    model = open_model(converted)
    require_interface(model)
    return model.graph


def _layer_of(node: Node, tensor: str, suspect: Suspect, metrics: Metrics) -> Layer:
    return Layer(
        reference=tensor,
        candidate=tensor,
        nodes=[node.name],
        op=node.op,
        status="suspect",
        reason=suspect.evidence,
        metrics=metrics,
        paired_by="export",
        source=node.source,
    )


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
