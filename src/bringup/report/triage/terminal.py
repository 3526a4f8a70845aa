"""The answer is the root cause and what to do. The details are the rest of its evidence, and the other faults."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bringup.core.results.triage import Cause, Evidence, Fault, KernelCode, TriageResult
from bringup.report.terminal import say, say_verdict, styled, table, whole
from bringup.report.text import counted
from bringup.report.triage.text import facts, headline, ranked, tone, where

if TYPE_CHECKING:
    from rich.console import Console

MAX_LISTED = 16
MAX_PLACES = 6
MAX_QUOTED = 6
MAX_QUOTE = 400
IN_THE_ANSWER = 2  # of the quoted lines and the causes, each
MAIN_FACTS = ("Operator", "Error", "Source")


def show(result: TriageResult, console: Console) -> None:
    if result.root_cause is None:
        say_verdict(console, styled(headline(result), tone(result)))
        _show_unexplained(result, console)
        return
    fault = result.faults[result.root_cause]
    say_verdict(console, styled(("Root cause: " if result.faults[1:] else "") + headline(result), "bad"))
    say(console, fault.explanation)
    main_facts = [(label, value) for label, value in facts(fault) if label in MAIN_FACTS]
    _show_facts([*main_facts, ("Evidence", _places(fault.evidence))], console)
    _quote(_quoted_in_the_answer(fault), [], console)
    _show_causes("Likely causes", fault.causes[:IN_THE_ANSWER], console)
    _heading("Next steps", console)
    for number, step in enumerate(fault.next_steps, 1):
        say(console, f"  {number}. ", step)


def show_details(result: TriageResult, console: Console) -> None:
    if result.root_cause is not None:
        (_, root), *others = ranked(result)
        _show_evidence(root, console)
        if others:
            _show_others(others, root, console)
        _show_unexplained(result, console)
    if result.collection:
        console.print()
        say(console, styled("Collected: ", "quiet"), whole(result.collection))


def _quoted_in_the_answer(fault: Fault) -> list[Evidence]:
    """Causes say what their lines hold, and a core's record says nothing until it is decoded."""
    return [] if fault.causes or fault.core_ids is not None else fault.evidence[:IN_THE_ANSWER]


def _show_unexplained(result: TriageResult, console: Console) -> None:
    if result.unexplained:
        _heading(counted(len(result.unexplained), "unexplained error line"), console)
    for line in result.unexplained[:MAX_QUOTED]:
        say(console, styled(f"  {_places([line], short=True)}  ", "quiet"), _shortened(line.text))
    if len(result.unexplained) > MAX_QUOTED:
        say(console, styled(f"and {len(result.unexplained) - MAX_QUOTED:,} more in the report", "quiet"))


def _show_facts(rows: list[tuple[str, str]], console: Console) -> None:
    for label, value in rows:
        say(console, styled(f"  {label:<10}", "quiet"), value)


def _show_causes(title: str, causes: list[Cause], console: Console) -> None:
    if causes:
        _heading(title, console)
    for cause in causes:
        say(console, "  - ", cause.text, styled(f" ({_places(cause.evidence, short=True)})", "quiet"))


def _show_evidence(fault: Fault, console: Console) -> None:
    """All that the answer leaves out."""
    if other_facts := [(label, value) for label, value in facts(fault) if label not in MAIN_FACTS]:
        _heading("About the fault", console)
        _show_facts(other_facts, console)
    if fault.code:
        _show_code(fault.code, console)
    if fault.core_ids is None:
        _show_lines(fault, console)
    _show_causes("Other possible causes", fault.causes[IN_THE_ANSWER:], console)
    if fault.checks:
        _heading("Checks", console)
        for check in fault.checks:
            style = {"ok": "good", "suspect": "bad"}.get(check.status, "quiet")
            detail = "See the causes." if check.status == "suspect" else check.detail
            say(console, f"  {check.name:<11}", styled(f"{check.status:<13}", style), styled(detail, "quiet"))
    if fault.unknowns:
        _heading("Not known", console)
        for unknown in fault.unknowns:
            say(console, "  - ", unknown)


def _show_lines(fault: Fault, console: Console) -> None:
    cited = (
        fault.evidence if len(fault.evidence) <= MAX_QUOTED else [*fault.evidence[: MAX_QUOTED - 1], fault.evidence[-1]]
    )
    places = {(line.file, line.line) for line in cited}
    around = [line for line in fault.context if (line.file, line.line) not in places]
    if around or cited != _quoted_in_the_answer(fault):
        _heading("In the log", console)
        _quote(cited, around, console)


def _quote(cited: list[Evidence], around: list[Evidence], console: Console) -> None:
    for line in sorted(cited + around, key=lambda line: (line.file, line.line)):
        mark = ">" if around and line not in around else " "
        text = _shortened(line.text)
        say(console, styled(f"{mark} {line.line:>8}  ", "quiet"), styled(text, "quiet") if line in around else text)


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_QUOTE else f"{text[:MAX_QUOTE]}..."


def _show_code(code: KernelCode, console: Console) -> None:
    listings = [
        (f"{source.file}:{source.line}", [(at == source.line, f"{at:>6}  {text}") for at, text in source.context])
        for source in code.sources
        if source.context
    ]
    words = [(word.address == code.address, f"{word.address:>6x}  {word.text}") for word in code.instructions]
    for title, rows in [*listings, (code.file, words)]:
        _heading(title, console)
        for marked, text in rows:
            say(console, whole(f"  > {text}", "bad") if marked else whole(f"    {text}", "quiet"))


def _show_others(others: list[tuple[int, Fault]], root: Fault, console: Console) -> None:
    _heading(counted(len(others), "other fault"), console)
    listed = table("Fault", "Where", "What", "First seen", optional=("First seen", "Where"))
    for _, fault in others[:MAX_LISTED]:
        what = "The same as the root cause." if fault.explanation == root.explanation else fault.explanation
        what = what if fault.caused_by is None else "Most likely followed from the root cause."
        listed.add_row(*map(styled, (fault.title, where(fault), what, _places(fault.evidence[:1], short=True))))
    console.print(listed)
    if len(others) > MAX_LISTED:
        say(console, styled(f"and {len(others) - MAX_LISTED:,} more in the report", "quiet"))


def _heading(text: str, console: Console) -> None:
    console.print()
    say(console, styled(text, "bold"))


def _places(evidence: list[Evidence], *, short: bool = False) -> str:
    lines: dict[str, dict[int, None]] = {}
    for line in evidence:
        lines.setdefault(line.file.rpartition("/")[2] if short else line.file, {})[line.line] = None
    return "; ".join(f"{file}:{', '.join(map(str, list(numbers)[:MAX_PLACES]))}" for file, numbers in lines.items())
