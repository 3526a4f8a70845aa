"""The result of `inspect`."""

from __future__ import annotations

from typing import Any

from bringup.core.location import SourceLocation
from bringup.core.results.base import Failure, Record, Result


class Port(Record, frozen=True, kw_only=True):
    name: str
    shape: list[int | str | None] | None = None  # a free dimension is its name, or None
    dtype: str | None = None
    layout: str | None = None
    scale: float | None = None  # with `zero_point`, of a tensor that has one of each
    zero_point: float | None = None
    device_layout: str | None = None  # how a compiled model stores it, such as NC1HWC0
    device_shape: list[int] | None = None


class InspectedNode(Record, frozen=True, kw_only=True):
    name: str
    op: str
    origins: list[str] = []  # its names in the source model
    kind: str = ""  # the ONNX operator that does the same job
    activation: str | None = None
    attributes: dict[str, Any] = {}
    inputs: list[str] = []
    outputs: list[Port] = []
    parameters: int = 0  # the values of the constants that it reads
    host_reason: str | None = None  # with a runtime: set if the node stays on the CPU, though an accelerator was asked
    source: SourceLocation | None = None


class InspectResult(Result, frozen=True, kw_only=True, tag="inspect"):
    path: str
    format: str
    variant: str  # the stored types of the layers with weights, such as "quantized_8bit" or "mixed"
    weight_bits: list[int] = []  # the widths of its quantised weights, ascending
    size_bytes: int = 0  # with its weights files
    parameters: int = 0  # the values of all its constants
    inputs: list[Port] = []
    outputs: list[Port] = []
    operators: dict[str, int] = {}  # the commonest first
    nodes: list[InspectedNode] = []
    runtime: str | None = None
    placement: dict[str, int] = {}  # that runtime's nodes, by device
    failure: Failure | None = None

    @property
    def has_finding(self) -> bool:
        return self.failure is not None
