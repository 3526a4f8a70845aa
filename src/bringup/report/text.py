"""Users' text, made safe to show, and figures, made easy to read."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from bringup.core.location import SourceLocation

Rows: TypeAlias = Sequence[Sequence[object]]  # a table, its header first

# Control characters, lone surrogates, and the marks that reorder text on the screen.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|inf)([eE][-+]?\d+)?|-")
_VARIANTS = {"quantized_8bit": "8-bit quantised", "quantized_16bit": "16-bit quantised", "unquantized": "unquantised"}


def printable(text: object) -> str:
    """One line that cannot move the cursor or change the terminal's state."""
    shown = str(text)
    if shown.isprintable():  # as nearly all text is, and this is quicker to ask
        return shown
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), shown)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(fraction: float | None) -> str:
    """Never 100% for a part."""
    return "-" if fraction is None else f"{min(fraction, 0.999) if fraction < 1 else fraction:.1%}"


def stored_precision(variant: str | None, weight_bits: Sequence[int]) -> str:
    """The variant in words; or the weights' widths, where "8-bit" would hide that they are narrower."""
    words = _VARIANTS.get(variant or "", variant or "")
    if not weight_bits or weight_bits[0] >= 7:  # seven bits are int8 with room to spare
        return words
    widths = f"{'/'.join(map(str, weight_bits))}-bit weights"
    return widths if variant == "quantized_8bit" else f"{words}, {widths}"


def located(source: SourceLocation | None) -> str:
    """As `stem.0 (model.py:12)`, or as much of that as is known."""
    if source is None or not source.file:
        return source.module if source else ""
    line = f"{source.file_name}:{source.line}"
    return f"{source.module} ({line})" if source.module else line


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= size:
            return f"{microseconds / size:.4g} {unit}"
    return f"{microseconds:.4g} us"


def duration_range(low_us: float, high_us: float) -> str:
    """As `36.2 to 50.4 ms`."""
    (low, low_unit), (high, high_unit) = duration(low_us).split(), duration(high_us).split()
    return f"{low} to {high} {high_unit}" if low_unit == high_unit else f"{low} {low_unit} to {high} {high_unit}"


def listing(names: Iterable[str]) -> str:
    """As `a, b and c`."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def byte_size(count: float | None) -> str:
    if count is None:
        return "-"
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """A table in which no cell can run as a spreadsheet formula."""
    stream = io.StringIO()
    inert_rows = ([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(stream, lineterminator="\n").writerows(inert_rows)
    return stream.getvalue()


def _inert(cell: str) -> str:
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text


def markdown_cell(text: object) -> str:
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", printable(text))
