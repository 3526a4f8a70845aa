"""Compare two nodes' attributes, and describe how they differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bringup.core.graph import Node
from bringup.graph.ops import WEIGHTED

# What an absent attribute means. A number stands for every element of a list, such as `pads`.
_DEFAULTS = {
    "allowzero": 0,
    "auto_pad": "NOTSET",
    "ceil_mode": 0,
    "channels_last": 0,
    "count_include_pad": 0,
    "dilations": 1,
    "group": 1,
    "keepdims": 1,
    "noop_with_empty_axes": 0,
    "pads": 0,
    "storage_order": 0,
    "strides": 1,
    "training_mode": 0,
    "transA": 0,
    "transB": 0,
}
# Other operators have attributes of these names too, with other defaults.
_DEFAULTS_BY_KIND = {("Gemm", "alpha"): 1, ("Gemm", "beta"): 1, ("Pad", "mode"): "constant"}


def significant_attributes(node: Node) -> dict[str, Any]:
    """A node's attributes, without those that an exporter may as well write or omit."""
    return {name: value for name, value in node.attributes.items() if not _is_redundant(node.kind, name, value)}


def attribute_differences(first: Node, second: Node) -> list[str]:
    """The names of the attributes whose values differ. One that spells out its default equals one that is absent."""
    ours, theirs = significant_attributes(first), significant_attributes(second)
    shared = ours.keys() & theirs.keys()
    return [name for name in ours | theirs if name not in shared or not np.array_equal(ours[name], theirs[name])]


def with_attributes_of(source: Node, node: Node, names: Sequence[str]) -> Node:
    kept = {name: value for name, value in node.attributes.items() if name not in names}
    taken = {name: source.attributes[name] for name in names if name in source.attributes}
    return replace(node, attributes=kept | taken)


def describe_attributes(node: Node, counterpart: Node, names: Sequence[str]) -> str:
    clauses = (
        f"{name} {format_value(counterpart.attributes.get(name))} "
        f"where the reference has {format_value(node.attributes.get(name))}"
        for name in names
    )
    return f"{node.op} has {', and '.join(clauses)}"


def format_value(value: Any) -> str:
    """An attribute or a small constant, for a message. None is an absent attribute."""
    if value is None:
        return "the default"
    if isinstance(value, np.ndarray):
        value = value.item() if value.size == 1 else value.ravel().tolist()
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(format_value, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _is_redundant(kind: str, name: str, value: Any) -> bool:
    if name == "kernel_shape":
        return kind in WEIGHTED  # the weights' shape says the same
    default = _DEFAULTS_BY_KIND.get((kind, name), _DEFAULTS.get(name))
    return default is not None and bool(np.all(np.asarray(value) == default))
