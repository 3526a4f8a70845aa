"""What `dump` wrote."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bringup.core.results.dump import DumpedTensor, DumpResult
from bringup.report.compare.text import export_caveats
from bringup.report.html import render_page
from bringup.report.terminal import say, say_verdict, styled, table, whole
from bringup.report.text import Rows, byte_size, counted, printable

if TYPE_CHECKING:
    from rich.console import Console

SHOWN = 10


def headline(result: DumpResult) -> str:
    if not result.sample_folders:
        return "Nothing was written"
    samples = f" for each of {len(result.sample_folders):,} samples" if len(result.sample_folders) > 1 else ""
    return f"Wrote {counted(len(result.tensors), 'tensor')}{samples} ({byte_size(result.size_bytes)})"


def show(result: DumpResult, console: Console) -> None:
    if failure := result.failure:
        say(console, styled("Failed", "bad"), f" at {failure.stage}: {failure.cause}. {failure.remedy}")
    ran = f" on {result.runtime}" if result.runtime else ""
    tone = "warn" if result.has_finding else "good"
    say_verdict(console, styled(headline(result), tone), f" from {result.source}{ran}")
    for caveat in export_caveats(result.export):
        say(console, styled(caveat, "warn"))
    if result.sample_folders:
        say(console, styled("Folder: ", "quiet"), whole(result.folder))
    if odd := _not_finite(result):
        say(console, styled(f"NaN or Inf in {counted(len(odd), 'tensor')}, first in {odd[0].name}.", "warn"))
    if result.left_out:
        say(console, styled(f"{counted(len(result.left_out), 'tensor')} could not be written.", "warn"))


def show_details(result: DumpResult, console: Console) -> None:
    if odd := _not_finite(result):
        drawn = table("Not finite", "Operator", "NaN>", "Inf>")
        for tensor in odd[:SHOWN]:
            drawn.add_row(*map(styled, (tensor.name, tensor.op, f"{tensor.nan_count:,}", f"{tensor.inf_count:,}")))
        console.print("", drawn, *([f"and {len(odd) - SHOWN:,} more"] if len(odd) > SHOWN else []), sep="\n")
    for left in sorted(result.left_out, key=lambda left: not left.damaged)[:SHOWN]:
        say(console, styled("Left out: ", "bad" if left.damaged else "warn"), f"{left.name}: {left.reason}")
    if len(result.left_out) > SHOWN:
        say(console, f"and {len(result.left_out) - SHOWN:,} more")


def _not_finite(result: DumpResult) -> list[DumpedTensor]:
    return [tensor for tensor in result.tensors if tensor.nan_count or tensor.inf_count]


def page(result: DumpResult) -> str:
    title = ". ".join([headline(result), *export_caveats(result.export)])
    return render_page("dump/page.html", result, headline=title, rows=list(map(_cells, result.tensors)))


def _cells(tensor: DumpedTensor) -> list[str]:
    shape = "\N{MULTIPLICATION SIGN}".join(map(str, tensor.shape)) or "scalar"
    ends = ["-" if end is None else f"{end:.5g}" for end in (tensor.minimum, tensor.maximum)]
    odd = [f"{count:,} {kind}" for count, kind in ((tensor.nan_count, "NaN"), (tensor.inf_count, "Inf")) if count]
    return list(map(printable, [tensor.name, tensor.op, tensor.dtype, shape, *ends, ", ".join(odd), tensor.file]))


def files(result: DumpResult) -> dict[str, Rows]:
    header = ("name", "node", "op", "file", "dtype", "shape", "minimum", "maximum", "nan_count", "inf_count")
    return {"tensors.csv": [header, *([getattr(row, key) for key in header] for row in result.tensors)]}
