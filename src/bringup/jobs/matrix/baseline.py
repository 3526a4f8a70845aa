"""What has changed since an earlier run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from msgspec.structs import replace

from bringup.core.results.matrix import Cell, Change, ChangeKind, MatrixResult, Row, Uncompared
from bringup.measure.paired import Verdict
from bringup.measure.unpaired import FEWEST_SAMPLES, judge_unpaired, margin_at
from bringup.runtimes.base import CPU

_BADNESS = {"ok": 0, "partial": 1, "fallback": 2, "wrong": 3, "fail": 4}


class Baseline:
    def __init__(self, earlier: MatrixResult, targets: Sequence[str]) -> None:
        self._earlier = earlier
        # A board's address may change, so where each run has one target, they are taken for the same.
        self._alone = len({row.target for row in earlier.rows}) == len(targets) == 1
        self._rows = {self._key(row): row for row in earlier.rows}

    def same_file(self, row: Row, device: str) -> Cell | None:
        """The earlier cell, if the same file filled it."""
        earlier = self._rows.get(self._key(row))
        return earlier.cells.get(device) if earlier and earlier.sha256 == row.sha256 else None

    def compare(self, now: MatrixResult) -> MatrixResult:
        """`now`, with what changed and what could not be compared."""
        entries = [entry for row in now.rows for entry in self._compare_row(now, row)]
        present = {self._key(row) for row in now.rows}
        gone = [row for key, row in self._rows.items() if now.complete and key not in present]
        removed = [Change(kind="removed", target=row.target, model=row.model) for row in gone]
        unfinished = (
            [] if self._earlier.complete else ["The baseline is unfinished: the rows that it lacks are listed as new."]
        )
        return replace(
            now,
            changes=[*(entry for entry in entries if isinstance(entry, Change)), *removed],
            uncompared=[entry for entry in entries if isinstance(entry, Uncompared)],
            compared_cells=sum(self._count_counterparts(row) for row in now.rows),
            notes=[*now.notes, *unfinished],
        )

    def _count_counterparts(self, row: Row) -> int:
        earlier = self._rows.get(self._key(row))
        cells = earlier.cells.items() if earlier else ()
        return sum(device in row.cells and cell.status != "unavailable" for device, cell in cells)

    def _compare_row(self, now: MatrixResult, row: Row) -> Iterator[Change | Uncompared]:
        earlier = self._rows.get(self._key(row))
        if earlier is None:
            yield Change(kind="added", target=row.target, model=row.model)
        cells = earlier.cells if earlier else {}
        for device in cells | row.cells:
            before, cell = cells.get(device), row.cells.get(device)
            unlike = []
            if earlier and before and cell and _ran(before) and _ran(cell):
                old, new = _conditions(self._earlier, earlier, device), _conditions(now, row, device)
                unlike = [f"{name} ({old[name]}, now {new[name]})" for name in old if old[name] != new[name]]
            if cell and (change := _change(before, cell, unlike)):
                yield Change(kind=change[0], target=row.target, model=row.model, device=device, detail=change[1])
            elif before and (reason := _why_uncompared(before, cell, unlike)):
                yield Uncompared(target=row.target, model=row.model, device=device, reason=reason)

    def _key(self, row: Row) -> tuple[str, str]:
        return "" if self._alone else row.target, row.model


def _conditions(result: MatrixResult, row: Row, device: str) -> dict[str, str]:
    """All that two cells must share for their times to be compared. A runtime's version is what a gate tests."""
    cell, settings = row.cells[device], result.settings
    facts = next((facts for facts in result.targets if facts.url == row.target), None)
    inputs = [(source.sha256 or str(source.size_bytes))[:12] for source in result.sources if source.role == "inputs"]
    return {
        "file": (row.sha256 or "unknown")[:12],
        "shapes": " ".join(str(shape) for shape in row.input_shapes.values()),
        "threads": str(settings.threads or "default"),
        "options": _pairs({} if device == CPU else settings.options),
        "CPUs": settings.cpus or "all",
        "variables": _pairs(settings.env),
        "inputs": " ".join(inputs) or "random",
        "runtime": cell.runtime + " (simulated)" * cell.simulated,
        "board": ", ".join(filter(None, [facts.board, facts.cpu])) if facts else "unknown",
    }


def _pairs(options: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(options.items())) or "none"


def _ran(cell: Cell) -> bool:
    return cell.status not in ("fail", "unavailable")


def _change(before: Cell | None, now: Cell, unlike: Sequence[str]) -> tuple[ChangeKind, str] | None:
    """A worse status counts whatever else differs, and a time only between like cells."""
    if before and _ran(before) and now.simulated and not before.simulated:
        return "unavailable", f"was {before.status} on a device, and now there is only a simulator"
    if kind := _status_change(before, now):
        detail = f"was {before.status if before else 'not there'}, now {now.status}"
        detail += f": {now.reason}" if now.reason else ""
        return kind, detail + (f"; {_differences(unlike)}" if unlike else "")
    if before and not unlike and (verdict := judge_speed(before, now)) in ("faster", "slower"):
        return "slower" if verdict == "slower" else "faster", _times(before, now)
    return None


def _why_uncompared(before: Cell, now: Cell | None, unlike: Sequence[str]) -> str | None:
    if before.status == "unavailable":
        return None
    if now is None or now.status == "unavailable":
        return f"was {before.status}, and {'is now unavailable' if now else 'this run did not test that device'}"
    timed = _has_device_time(before) and _has_device_time(now)
    if unlike:
        return _differences(unlike) + (f"; {_times(before, now)}" if timed else "")
    if before.outputs_checked and not now.outputs_checked and now.status in ("ok", "partial"):
        return "its outputs were checked then, and could not be now"
    return _why_speed_is_open(before, now) if timed else None


def _why_speed_is_open(before: Cell, now: Cell) -> str | None:
    if min(len(before.samples_us), len(now.samples_us)) < FEWEST_SAMPLES:
        return f"{_times(before, now)}, but speed is judged only with {FEWEST_SAMPLES} runs or more"
    if (now.latency_us or 0) > (before.latency_us or 0) * (1 + _margin(before)):
        return f"{_times(before, now)}, but the timings are too noisy to judge"
    return None


def _differences(unlike: Sequence[str]) -> str:
    return f"it differs from the baseline in its {', '.join(unlike)}"


def _times(before: Cell, now: Cell) -> str:
    assert before.latency_us and now.latency_us
    ratio = now.latency_us / before.latency_us
    return f"{before.latency_us / 1e3:.4g} ms became {now.latency_us / 1e3:.4g} ms ({ratio:.2f} times)"


def _status_change(before: Cell | None, now: Cell) -> ChangeKind | None:
    if now.status == "unavailable":
        return "unavailable" if before and _ran(before) else None
    if before is None or before.status == "unavailable":  # there is only the finding itself to go by
        return "falls-back" if now.status == "fallback" else "fails" if now.status in ("wrong", "fail") else None
    worse = _BADNESS[now.status] - _BADNESS[before.status]
    if before.status == now.status == "partial":
        worse = now.placement.get(CPU, 0) - before.placement.get(CPU, 0)
    if worse > 0:
        return "fails" if now.status in ("wrong", "fail") else "falls-back"
    return "improved" if worse else None


def judge_speed(before: Cell, now: Cell) -> Verdict:
    if not (_has_device_time(before) and _has_device_time(now)):
        return "inconclusive"
    return judge_unpaired(_series(before), _series(now), margin=_margin(before)).verdict


def _has_device_time(cell: Cell) -> bool:
    return bool(cell.latency_us) and not cell.simulated


def _margin(before: Cell) -> float:
    return margin_at(before.latency_us or 1)


def _series(cell: Cell) -> list[float]:
    """The samples give the scatter, and `latency_us` the level: a baseline may be edited to set a budget."""
    middle = median(cell.samples_us or [0])
    return [sample * (cell.latency_us or 0) / middle for sample in cell.samples_us] if middle else []
