"""Compiled Ascend models: the .om file, its JSON form, and AMCT's quantisation rules, which share that form."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bringup.core.errors import InputError, unreadable
from bringup.core.graph import Graph, Node
from bringup.core.model import Model
from bringup.core.tensor import Array
from bringup.formats import protobuf
from bringup.formats.ascend.container import fixed_shape
from bringup.formats.ascend.dtypes import byte_count, decode_values
from bringup.formats.ascend.graphs import build_graph, original_order, original_shape
from bringup.formats.ascend.layouts import plan_reading
from bringup.formats.ascend.operators import VALUE, ModelDecoder, Operator, json_graphs
from bringup.formats.base import ModelFormat
from bringup.formats.mapped import map_bytes
from bringup.formats.text import opens_with, read_json, sniff_encoding

HEADER_BYTES = 256
MAX_PARTITIONS = 4096
MAX_MODELS = 100_000
MAX_GRAPH_BYTES = 2 << 30  # protobuf's own limit
MAX_JSON_BYTES = 1 << 30

_GRAPH, _WEIGHTS = 0, 1
_FLOW_MODEL = 3
_WITH_MODEL_COUNT = 0x2000_0000
_MODEL_KEYS = re.compile(r'"(graph|attr|op)"\s*:\s*\[\s*\{')  # as lists of records, which other JSON seldom has
_AS_JSON = "give its JSON instead: `atc --mode=1 --om=MODEL.om --json=MODEL.json`"


class Partition(NamedTuple):
    type: int
    offset: int  # in the file
    size: int


def recognises(path: Path, head: bytes) -> bool:
    if head.startswith((b"IMOD", b"PICO")) or path.suffix.lower() in (".om", ".om2"):
        return True
    return opens_with(head, "{") and bool(_MODEL_KEYS.search(head.decode(sniff_encoding(head), errors="replace")))


def read(path: Path, weights: Path | None = None) -> Model:
    try:
        with path.open("rb") as stream:
            head = stream.read(HEADER_BYTES)
        size = path.stat().st_size
    except OSError as error:
        raise unreadable(path, error) from None
    if not head.startswith(b"IMOD") and (path.suffix.lower() == ".json" or opens_with(head, "{")):
        return Model("om", path, _read_json(path))
    try:
        return Model("om", path, _read_binary(path, head, size))
    except protobuf.DAMAGE:
        raise InputError("is corrupt: its graph cannot be decoded", subject=path, remedy="copy it again") from None


def _read_json(path: Path) -> Graph:
    content = read_json(path, limit=MAX_JSON_BYTES)
    try:
        graph = build_graph(json_graphs(content))
    except protobuf.DAMAGE:
        graph = Graph()
    if not graph.nodes:
        remedy = 'give the JSON that "atc --mode=1" writes, or the fusion rules that AMCT writes'
        raise InputError('is not a model: it has no "graph" with a valid list "op"', subject=path, remedy=remedy)
    return graph


def _read_binary(path: Path, head: bytes, size: int) -> Graph:
    _refuse_unreadable_kinds(path, head)
    weights: dict[str, Partition] = {}

    def noting_weights(operators: Iterable[Operator], partition: Partition) -> Iterator[Operator]:
        for op in operators:
            if VALUE in op.attributes:
                weights.setdefault(op.name, partition)
            yield op

    def graphs() -> Iterator[tuple[str, Iterable[Operator]]]:
        for table in _tables(path, head, size):
            by_type = {partition.type: partition for partition in reversed(table)}
            if found := by_type.get(_GRAPH):
                if found.size > MAX_GRAPH_BYTES:
                    raise ValueError("larger than a protobuf message can be")
                for name, operators in ModelDecoder(map_bytes(str(path), found.offset, found.size).tobytes()).graphs():
                    yield name, noting_weights(operators, by_type.get(_WEIGHTS, Partition(_WEIGHTS, 0, 0)))

    graph = build_graph(graphs(), partial(_read_constant, path, weights))
    if not graph.nodes:
        raise InputError("holds no graph: it may be a bundle or a flow of models", subject=path, remedy=_AS_JSON)
    return graph


def _refuse_unreadable_kinds(path: Path, head: bytes) -> None:
    remedy = _AS_JSON
    if head.startswith(b"PICO"):
        cause, remedy = "is a HiSilicon SVP (PICO) model, which bringup does not read", "give a CSV of name pairs"
    elif head.startswith(b"PK"):
        cause = "is a ZIP archive, as the OM2 container is, which bringup does not read"
    elif not head.startswith(b"IMOD"):
        cause, remedy = "is not an .om model: it does not start with IMOD", "check the path, or copy the file again"
    elif len(head) < HEADER_BYTES:
        cause, remedy = f"is truncated: it has {len(head)} bytes", "copy it again"
    elif int.from_bytes(head[4:8], "little") != HEADER_BYTES:
        cause = "has a header that bringup does not know, as phone (HiAI) models do"
    elif head[80] == 1:
        cause, remedy = "is encrypted", "give the model as it was before encryption, or its JSON"
    else:
        return
    raise InputError(cause, subject=path, remedy=remedy)


def _tables(path: Path, head: bytes, size: int) -> Iterator[list[Partition]]:
    """The partitions of each model in the file."""
    (version,), (count,), (length,) = (
        struct.unpack_from(*at) for at in (("<I", head, 8), ("<I", head, 156), ("<Q", head, 184))
    )
    wide = length != 0 or head[82] == _FLOW_MODEL
    lead, entry = (8, struct.Struct("<I4xQQ")) if wide else (4, struct.Struct("<III"))
    position = HEADER_BYTES
    for _ in range(min(max(count, 1), MAX_MODELS) if version >= _WITH_MODEL_COUNT else 1):
        entries = int.from_bytes(map_bytes(str(path), position, 4).tobytes(), "little")
        if not 0 < entries <= MAX_PARTITIONS:
            cause = f"is corrupt, or is a phone (HiAI) model: its table claims {entries:,} partitions"
            raise InputError(cause, subject=path, remedy=_AS_JSON)
        content = map_bytes(str(path), position + lead, entries * entry.size).tobytes()
        start = position + lead + len(content)
        table = [Partition(kind, start + offset, count) for kind, offset, count in entry.iter_unpack(content)]
        position = start + sum(partition.size for partition in table)
        if position > size:
            cause = f"is truncated: its table promises {position:,} bytes, and it has {size:,}"
            raise InputError(cause, subject=path, remedy="copy it again")
        yield table
        if position == size:
            return


def _read_constant(path: Path, weights: dict[str, Partition], op: Operator) -> Array:
    output, partition = op.outputs[0], weights.get(op.name, Partition(_WEIGHTS, 0, 0))
    try:
        tensor = protobuf.decode(op.attributes[VALUE])
        offset, needed = protobuf.number(protobuf.child(tensor, 1), 18), byte_count(output.dtype, output.shape)
        if fixed_shape(output.shape) is None or not (2 in tensor or 0 <= offset <= partition.size - needed):
            raise ValueError("outside its partition")
        if 2 in tensor:
            raw = np.frombuffer(tensor[2][-1], np.uint8, needed)
        else:
            raw = map_bytes(str(path), partition.offset + offset, needed)
        stored = decode_values(raw, output.dtype, output.shape)
        reading = plan_reading(
            output.layout, output.shape, original_shape(output), original_order(output), output.groups
        )
    except InputError as error:
        raise InputError(f"its constant {op.name} {error.cause}", subject=path) from None
    except protobuf.DAMAGE:
        raise InputError(f"does not hold the values of its constant {op.name}", subject=path) from None
    return reading.tensor(stored).unpacked()


def device_tensor(node: Node, name: str) -> tuple[str, Sequence[int]] | None:
    outputs = node.native.outputs if isinstance(node.native, Operator) else []
    position = node.outputs.index(name)
    return (outputs[position].layout, outputs[position].shape) if position < len(outputs) else None


FORMAT = ModelFormat(
    name="om",
    title="Ascend .om",
    suffixes=(".om", ".om2"),
    recognises=recognises,
    read=read,
    device_tensor=device_tensor,
)
