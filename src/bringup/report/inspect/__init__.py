"""What a model file holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bringup.core.results.inspect import InspectedNode, InspectResult, Port
from bringup.report.html import render_page
from bringup.report.terminal import say, say_verdict, styled, table, whole
from bringup.report.text import Rows, byte_size, counted, located, stored_precision

if TYPE_CHECKING:
    from rich.console import Console

SHOWN = 20
SHOWN_PORTS = 8  # more inputs and outputs than this are among the details
SHOWN_OPERATORS = 16
_QUANTISATION = ("QuantizeLinear", "DequantizeLinear")

Table = tuple[list[str], list[list[str]]]


def show(result: InspectResult, console: Console) -> None:
    say_verdict(console, whole(result.path, "bold"), f": {_summary(result)}")
    if placement := _placement(result):
        say(console, styled(placement, "bad" if result.failure else ""))
    if _has_few_ports(result):
        _print(console, _interface(result))
    else:
        say(console, f"It has {counted(len(result.inputs), 'input')} and {counted(len(result.outputs), 'output')}.")
    if result.nodes:
        counts = [f"{op} {count:,}" for op, count in result.operators.items()]
        shown = counts[:SHOWN_OPERATORS] + ["..."] * bool(counts[SHOWN_OPERATORS:])
        console.print()
        say(console, styled("Operators: ", "quiet"), ", ".join(shown))


def show_details(result: InspectResult, console: Console) -> None:
    if not _has_few_ports(result):
        _print(console, _interface(result))
    shown = _nodes_shown(result.nodes)
    _print(console, _table(shown, {title: cell for title, cell in _NODE_COLUMNS.items() if title not in _DETAILS}))
    if rest := len(result.nodes) - len(shown):
        say(console, styled(f"and {counted(rest, 'more node')}, in the report and nodes.csv", "quiet"))


def _has_few_ports(result: InspectResult) -> bool:
    return len(result.inputs) + len(result.outputs) <= SHOWN_PORTS


def _nodes_shown(nodes: Sequence[InspectedNode]) -> list[InspectedNode]:
    """Those left on the CPU first. Where not all fit, the quantisation nodes make way for those that compute."""
    working = [node for node in nodes if node.op not in ("Const", "Constant")]
    if len(working) > SHOWN:
        working = [node for node in working if node.host_reason is not None or node.op not in _QUANTISATION]
    return sorted(working, key=lambda node: node.host_reason is None)[:SHOWN]


def page(result: InspectResult) -> str:
    tables = {"interface": _interface(result), "nodes": _table(result.nodes, _NODE_COLUMNS)}
    return render_page("inspect/page.html", result, summary=_summary(result), placement=_placement(result), **tables)


def files(result: InspectResult) -> dict[str, Rows]:
    headers, rows = _table(result.nodes, {**_NODE_COLUMNS, "parameters>": lambda node: node.parameters or None})
    return {"nodes.csv": [[header.removesuffix(">") for header in headers or ["node"]], *rows]}


def _summary(result: InspectResult) -> str:
    nodes = counted(len(result.nodes), "node") if result.nodes else "its graph cannot be read"
    parameters = counted(result.parameters, "parameter") if result.parameters else ""
    precision = stored_precision(result.variant, result.weight_bits)
    return ", ".join(filter(None, [result.format, precision, byte_size(result.size_bytes), nodes, parameters]))


def _placement(result: InspectResult) -> str:
    if failure := result.failure:
        return f"{result.runtime} fails at {failure.stage}: {failure.cause}. {failure.remedy}".strip()
    places = ", ".join(
        f"{counted(count, 'node')} on the {device.upper()}" for device, count in result.placement.items()
    )
    return f"{result.runtime} runs it{places and f', with {places}'}." if result.runtime else ""


def _print(console: Console, content: Table) -> None:
    if content[1]:
        drawn = table(
            *content[0], optional=("origins", "source", "parameters", "layout"), keys=1 if content[0][0] else 2
        )
        for row in content[1]:
            drawn.add_row(*map(styled, row))
        console.print("", drawn, sep="\n")


def _table(items: Sequence[Any], columns: Mapping[str, Callable[[Any], Any]]) -> Table:
    """Without the columns that would be empty."""
    cells = {title: list(map(cell, items)) for title, cell in columns.items()}
    filled = {title: column for title, column in cells.items() if any(column)}
    return list(filled), [list(row) for row in zip(*filled.values(), strict=True)]


def _interface(result: InspectResult) -> Table:
    headers, rows = _table([*result.inputs, *result.outputs], _PORT_COLUMNS)
    roles = ["input"] * len(result.inputs) + ["output"] * len(result.outputs)
    return ["", *headers], [[role, *row] for role, row in zip(roles, rows, strict=False)]


def _shape(shape: Sequence[int | str | None] | None) -> str:
    return "?" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def _on_device(port: Port) -> str:
    return f"{port.device_layout} {_shape(port.device_shape)}" if port.device_layout else ""


def _of_outputs(cell: Callable[[Port], str]) -> Callable[[InspectedNode], str]:
    return lambda node: "; ".join(dict.fromkeys(map(cell, node.outputs)))


_PORT_COLUMNS: dict[str, Callable[[Port], str]] = {
    "name": lambda port: port.name,
    "shape": lambda port: _shape(port.shape),
    "type": lambda port: port.dtype or "",
    "layout": lambda port: port.layout or "",
    "on the device": _on_device,
    "scale>": lambda port: "" if port.scale is None else f"{port.scale:.6g}",
    "zero point>": lambda port: "" if port.zero_point is None else f"{port.zero_point:g}",
}
_NODE_COLUMNS: dict[str, Callable[[InspectedNode], str]] = {
    "node": lambda node: node.name,
    "source": lambda node: located(node.source),
    "op": lambda node: f"{node.op}+{node.activation}" if node.activation else node.op,
    **{title: _of_outputs(_PORT_COLUMNS[title]) for title in ("shape", "type", "on the device")},
    "parameters>": lambda node: f"{node.parameters:,}" if node.parameters else "",
    "origins": lambda node: ", ".join(node.origins),
    "left on the CPU": lambda node: "" if node.host_reason is None else node.host_reason or "yes",
    "inputs": lambda node: ", ".join(filter(None, node.inputs)),
    "attributes": lambda node: ", ".join(f"{name}={value}" for name, value in node.attributes.items()),
}
_DETAILS = ("inputs", "attributes")
