"""The table's words, which every form of it shares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bringup.core.results.bench import FINDINGS
from bringup.core.results.matrix import REGRESSIONS, Cell, Change, MatrixResult, Row, Uncompared
from bringup.report.bench.text import OUTCOMES
from bringup.report.text import counted, listing, stored_precision

CHANGE_LABELS = {"fails": "newly fails", "falls-back": "newly falls back", "unavailable": "now unavailable"}
DESCRIPTION = ("model", "runtime", "input shape", "precision")


class Entry(NamedTuple):
    """One place of the table."""

    text: str
    cell: Cell | None = None
    row: Row | None = None


def devices(result: MatrixResult) -> list[str]:
    """The accelerators first, as in Qualcomm's table."""
    return sorted(result.settings.devices, key=lambda device: device == "cpu")


def boards(result: MatrixResult) -> list[str]:
    """Those that have a row so far."""
    return list(dict.fromkeys(row.target for row in result.rows)) or result.settings.targets[:1]


def headers(result: MatrixResult) -> list[str]:
    """Several boards stand side by side, each with its name on a line above its columns' own."""
    if len(result.settings.targets) <= 1:
        return [*DESCRIPTION, *(f"{device.upper()} (per inference)" for device in devices(result)), "speedup"]
    columns = [*map(str.upper, devices(result)), "speedup"]
    return [*DESCRIPTION, *(f"{board}\n{column}" for board in boards(result) for column in columns)]


def lines(result: MatrixResult) -> list[list[Entry]]:
    """One for each model."""
    models: dict[str, dict[str, Row]] = {}
    for row in result.rows:
        models.setdefault(row.model, {})[row.target] = row
    urls, columns = boards(result), devices(result)
    return [
        [*_description(list(rows.values())), *(entry for url in urls for entry in _figures(rows.get(url), columns))]
        for rows in models.values()
    ]


def _description(rows: Sequence[Row]) -> list[Entry]:
    runtimes = ", ".join(dict.fromkeys(row.runtime or "-" for row in rows))
    precision = stored_precision(rows[0].variant, rows[0].weight_bits) or "-"
    return [Entry(words) for words in (rows[0].model, runtimes, shape_text(rows[0]), precision)]


def _figures(row: Row | None, columns: Sequence[str]) -> list[Entry]:
    if row is None:
        return [*(Entry("not run") for _ in columns), Entry("-")]
    cells = (row.cells[device] for device in columns)
    return [*(Entry(cell_text(cell), cell, row) for cell in cells), Entry(speedup_text(row))]


def shape_text(row: Row) -> str:
    shapes = [f"({','.join(map(str, shape))})" for shape in row.input_shapes.values()]
    return " ".join(shapes if len(shapes) <= 3 else [*shapes[:2], f"+{len(shapes) - 2}"]) or "-"


def cell_text(cell: Cell) -> str:
    if cell.latency_us is None:
        return cell.status
    if cell.simulated:  # its time is in the cell's detail, where nobody takes it for a device's
        return f"{cell.status} (simulated)"
    return milliseconds(cell.latency_us) + ("" if cell.status == "ok" else f" {cell.status}")


def milliseconds(microseconds: float) -> str:
    """One unit for the whole table, so that its columns can be compared at a glance."""
    value = microseconds / 1e3
    return f"{value:.0f} ms" if value >= 1000 else f"{value:.4g} ms" if value >= 1 else f"{value:.3f} ms"


def speedup_text(row: Row) -> str:
    others = [
        f"{device.upper()} {cell.speedup:.3g}x"
        for device, cell in row.cells.items()
        if cell.speedup and device != "npu"
    ]
    return ", ".join([*([f"{row.speedup:.3g}x"] if row.speedup else []), *others]) or "-"


def is_device_time(cell: Cell) -> bool:
    return cell.status in ("ok", "partial") and not cell.simulated and cell.latency_us is not None


def row_title(result: MatrixResult, row: Row | Change | Uncompared) -> str:
    return f"{row.model} on {row.target}" if len(result.settings.targets) > 1 else row.model


def headline(result: MatrixResult) -> str:
    summaries = {url: _summary([row for row in result.rows if row.target == url]) for url in boards(result)}
    several = len(result.settings.targets) > 1
    sentences = [f"{url}: {summary}" if several else summary for url, summary in summaries.items()]
    return ". ".join(filter(None, [unfinished(result), *(sentences if result.rows else []), requirement(result)]))


def tone(result: MatrixResult) -> str:
    """Good only where every model ran wholly on an NPU, and all that there was to check was checked."""
    if result.has_finding:
        return "bad"
    cells = [row.cells["npu"] for row in result.rows]
    whole = result.complete and all(cell.status == "ok" for cell in cells)
    return "good" if whole and not any(_reservations(cells)) and not _left_out(result) else "warn"


def next_step(result: MatrixResult) -> str:
    """For a first run, on a machine that has no NPU."""
    is_plain = result.settings.targets == ["local"] and not result.settings.simulate
    if is_plain and result.rows and all(row.cells["npu"].status == "unavailable" for row in result.rows):
        return "To test a board, add --target. To check on a vendor's simulator where nodes would run, add --simulate."
    return ""


def unfinished(result: MatrixResult) -> str:
    return "" if result.complete else f"Unfinished: {len(result.rows)} of {result.planned_rows} rows are done"


def requirement(result: MatrixResult) -> str:
    unmet = Counter(device for _, device in result.unmet)
    sentences = [
        f"Required on the {device.upper()}: {unmet[device]} of {len(result.rows)} not ok"
        if unmet[device]
        else f"Required on the {device.upper()}: all are ok{'' if result.complete else ' so far'}"
        for device in result.settings.require
    ]
    return ". ".join(sentences)


def _summary(rows: Sequence[Row]) -> str:
    cells = [row.cells["npu"] for row in rows]
    counts, models = Counter(cell.status for cell in cells), counted(len(rows), "model")
    if not counts.keys() - {"unavailable", "fail"} and counts["unavailable"]:
        on_cpu = sum(row.cells["cpu"].status == "ok" for row in rows)
        return "; ".join([f"No NPU was available; {on_cpu} of {models} ran on the CPU", *_other_findings(rows)])
    where = "the simulated NPU" if any(cell.simulated for cell in cells) else "the NPU"
    rest = ", ".join(f"{count} {OUTCOMES[status]}" for status, count in counts.most_common() if status != "ok")
    parts = [f"{counts['ok']} of {models} ran wholly on {where}", rest, *_other_findings(rows), *_reservations(cells)]
    return "; ".join(filter(None, parts))


def _other_findings(rows: Sequence[Row]) -> list[str]:
    cells = ((device, cell) for row in rows for device, cell in row.cells.items() if device != "npu")
    counts = Counter((device, cell.status) for device, cell in cells if cell.status in FINDINGS)
    return [f"on the {device.upper()}, {count} {OUTCOMES[status]}" for (device, status), count in counts.items()]


def _reservations(cells: Sequence[Cell]) -> Iterator[str]:
    """What an accelerator's `ok` or `partial` does not vouch for."""
    ran = [cell for cell in cells if cell.status in ("ok", "partial")]
    counts = {
        "the outputs of {} were not checked": sum(not cell.outputs_checked for cell in ran),
        "the outputs of {} may be wrong": sum(bool(cell.doubt) for cell in ran),
        "for {} the runtime did not say where the nodes ran": sum(not cell.placement for cell in ran),
    }
    return (sentence.format(count) for sentence, count in counts.items() if count)


def explanations(result: MatrixResult) -> list[tuple[str, str, Cell]]:
    """For each cell that is not ok: its status, its models, and the cell. What is merely missing is said once."""
    groups: dict[tuple[object, ...], list[tuple[Row, str]]] = {}
    for row in result.rows:
        for device, cell in row.cells.items():
            if cell.status != "ok":
                model = None if cell.status == "unavailable" else row.model
                groups.setdefault((model, row.target, cell.reason, cell.remedy), []).append((row, device))
    explained: list[tuple[str, str, Cell]] = []
    for _, members in sorted(groups.items(), key=lambda group: group[0][0] is None):
        cell = members[0][0].cells[members[0][1]]
        places = listing(dict.fromkeys(device.upper() for _, device in members))
        explained.append((cell.status, f"{_affected_models(result, [row for row, _ in members])}, {places}", cell))
    return explained


def row_notes(result: MatrixResult) -> list[str]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in result.rows:
        for note in row.notes:
            groups.setdefault((row.target, note), []).append(row)
    return [f"{_affected_models(result, rows)}: {note}" for (_, note), rows in groups.items()]


def doubts(result: MatrixResult) -> list[str]:
    """Of an accelerator's outputs. A cell that is `ok` should not hide them."""
    return [
        f"{row_title(result, row)}, {device.upper()}: {cell.doubt}"
        for row in result.rows
        for device, cell in row.cells.items()
        if cell.doubt
    ]


def _affected_models(result: MatrixResult, rows: list[Row]) -> str:
    count, title = len({row.model for row in rows}), row_title(result, rows[0])
    return title if count == 1 else counted(count, "model") + title.removeprefix(rows[0].model)


def change_lines(result: MatrixResult) -> list[tuple[str, bool, str]]:
    """Regressions first: a label, whether it is one, and the sentence."""
    lines = []
    for change in sorted(result.changes or [], key=lambda change: change.kind not in REGRESSIONS):
        models = row_title(result, change) + (f", {change.device.upper()}" if change.device else "")
        text = f"{models}: {change.detail}" if change.detail else models
        lines.append((CHANGE_LABELS.get(change.kind, change.kind), change.kind in REGRESSIONS, text))
    for cell in result.uncompared:
        lines.append(("not compared", False, f"{row_title(result, cell)}, {cell.device.upper()}: {cell.reason}"))
    return lines


def baseline_verdict(result: MatrixResult) -> str:
    worse = sum(change.kind in REGRESSIONS for change in result.changes or [])
    if worse:
        verdict = f"{counted(worse, 'regression')} since the baseline"
    elif result.compared_cells is not None and result.compared_cells <= len(result.uncompared):
        verdict = "No cell could be compared in full with the baseline"
    elif result.complete and not _left_out(result):
        verdict = "No regression since the baseline"
    else:
        verdict = "Nothing got worse in what could be compared with the baseline"
    return "; ".join([verdict, *_left_out(result)])


def _left_out(result: MatrixResult) -> list[str]:
    removed = sum(change.kind == "removed" for change in result.changes or [])
    counts = {"not compared: {}": (len(result.uncompared), "cell"), "no longer in the table: {}": (removed, "row")}
    return [sentence.format(counted(count, noun)) for sentence, (count, noun) in counts.items() if count]
