"""Fatal lines that no vendor's rule explains. Those that lie together are one `unrecognised` fault."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, field

from bringup.core.results.triage import Evidence
from bringup.formats.logs.catalogue import catalogue
from bringup.formats.logs.lines import Line
from bringup.formats.logs.recognise import Message
from bringup.formats.logs.rules import TELLS
from bringup.jobs.triage import tracebacks
from bringup.jobs.triage.course import LEADS_TO, Course
from bringup.jobs.triage.occurrence import MAX_FAULTS, MAX_QUOTE, Citation, Occurrence, fill_in, time_of, wording

FAMILY = "unrecognised"
CONTEXT = 4  # lines on each side
JUST_BEFORE = 12  # lines by which a fatal line may precede the message that explains it
FOLLOWS = 1000  # lines within which a death follows from a fault
MAX_KEPT = 4 * MAX_FAULTS  # fatal lines of one file


class _FatalLine(Struct):
    citation: Citation
    meaning: str
    tells: str
    cleared_by: str
    step: str = ""
    status: str | None = None
    prefix: str = ""
    context: list[Line] = field(default_factory=list)
    survived: bool = False
    closing: bool = False  # it is fatal only in that the log ends with it

    @property
    def line(self) -> int:
        return self.citation.evidence.line


class _Traceback(Struct):
    """The latest of one process."""

    fatal: _FatalLine | None = None  # its heading, until its exception is found
    logged: bool = False
    survived: bool = False


class FatalReader:
    def __init__(self) -> None:
        self._lines: defaultdict[str, list[_FatalLine]] = defaultdict(list)  # by file
        self._tracebacks: defaultdict[tuple[str, str], _Traceback] = defaultdict(_Traceback)

    def take(self, message: Message, citation: Citation) -> None:
        role = message.rule.role
        traceback = self._tracebacks[citation.evidence.file, message.line.prefix]
        if role == "fault":
            self._add(message, citation, message.fields)
        elif role == "traceback":
            if not tracebacks.is_chained(message):
                traceback.logged, traceback.survived = tracebacks.is_logged(message), tracebacks.is_survived(message)
            traceback.fatal = self._add(message, citation, {})
            traceback.fatal.tells, traceback.fatal.survived = "failure", traceback.survived
        elif role == "frame" and (exception := tracebacks.exception_after(message)):
            self._end_traceback(traceback, message, citation, *exception)

    def _end_traceback(
        self, traceback: _Traceback, frame: Message, citation: Citation, line: Line, kind: str, text: str
    ) -> None:
        lines = self._lines[citation.evidence.file]
        lines[-16:] = [known for known in lines[-16:] if known is not traceback.fatal]
        traceback.fatal = None
        if kind == "KeyboardInterrupt":
            return
        cited = Citation.of(frame._replace(line=line), citation.evidence.file, citation.order)
        fatal = self._add(frame, cited, {"exception": text[:MAX_QUOTE], "status": kind})
        fatal.survived = traceback.survived or tracebacks.goes_on(frame, line, logged=traceback.logged)
        fatal.cleared_by = "progress" if traceback.logged else "pass"

    def _add(self, message: Message, citation: Citation, fields: dict[str, str]) -> _FatalLine:
        rule, lines = message.rule, self._lines[citation.evidence.file]
        status = f"exit code {fields['exit']}" if "exit" in fields else fields.get("status")
        context = [*message.before(CONTEXT), message.line, *message.after(CONTEXT)]
        meaning = fill_in(rule.meaning, fields)
        fatal = _FatalLine(
            citation, meaning, rule.tells, rule.cleared_by, rule.step, status, message.line.prefix, context
        )
        if len(lines) >= MAX_KEPT:
            del lines[MAX_KEPT // 4 : MAX_KEPT // 2]
        lines.append(fatal)
        return fatal

    def settle(self, file: str, course: Course) -> None:
        """Once a file is read: drop what its run survived, and tell `course` where it failed."""
        standing = []
        if closing := course.closing_error():
            course.fail_at(closing.evidence.line)
        for fatal in sorted(self._lines[file], key=lambda fatal: -fatal.line):
            if not course.clears(fatal.cleared_by, fatal.line) and not (
                fatal.survived and not course.fails_at(fatal.line)
            ):
                standing.append(fatal)
                course.fail_at(fatal.line)
        if closing and not (standing and closing.evidence.line - standing[0].line <= LEADS_TO):
            standing.insert(0, _closing_line(closing, course))
        self._lines[file] = standing[::-1]

    def occurrences(self, explained: list[Occurrence]) -> list[Occurrence]:
        """A fatal line that follows from one of the `explained` faults is added to its evidence instead."""
        by_file: defaultdict[str, dict[Occurrence, None]] = defaultdict(dict)
        for fault in explained:
            for citation in fault.citations:
                by_file[citation.evidence.file][fault] = None
        found: dict[str, Occurrence] = {}
        for file, lines in self._lines.items():
            spans = [(fault, *fault.span(file)) for fault in by_file[file]]
            alone = [fatal for fatal in lines if not _join(fatal, spans) and not (fatal.closing and explained)]
            for occurrence in map(_occurrence, _groups(alone)):
                known = found.setdefault(wording(occurrence.meaning), occurrence)
                known.cite(*occurrence.citations[:1])
        return list(found.values())


def _closing_line(error: Citation, course: Course) -> _FatalLine:
    at = error.evidence
    telling = course.error_that_led_to(at.line + 1) or error
    text = telling.evidence.text
    if text.endswith(":"):  # the reason has a line of its own
        below = [
            line.text for line in course.context_of(telling.evidence.line, 1) if line.number > telling.evidence.line
        ]
        text = " ".join([text, *below])[:MAX_QUOTE]
    meaning = fill_in("Nothing shows that the run succeeded after this error: {text}", {"text": text})
    return _FatalLine(error, meaning, "reason", "", context=course.context_of(at.line, CONTEXT), closing=True)


def _join(fatal: _FatalLine, spans: list[tuple[Occurrence, int, int]]) -> bool:
    fitting = [(abs(fatal.line - last), fault) for fault, first, last in spans if _follows(fatal, fault, first, last)]
    if fitting:
        _, fault = min(fitting, key=lambda entry: entry[0])
        if fault.endings < 2 and not fault.cores:
            fault.endings += 1
            fault.cite(fatal.citation)
    return bool(fitting)


def _follows(fatal: _FatalLine, fault: Occurrence, first: int, last: int) -> bool:
    """A wait, or a message that names no cause, does not explain what another process or an earlier line reports."""
    if fatal.tells != "failure" and fault.is_wait and fatal.prefix and fatal.prefix not in fault.prefixes:
        return False
    if fatal.line >= first:
        return fatal.line - last <= FOLLOWS
    if fatal.tells != "failure" and fault.is_generic and fault.code is None:
        return False
    reach = LEADS_TO if fatal.tells == "failure" and fatal.cleared_by else JUST_BEFORE
    return first - fatal.line <= reach or (bool(fatal.prefix) and fatal.prefix in fault.prefixes)


def _groups(lines: list[_FatalLine]) -> Iterator[list[_FatalLine]]:
    group: list[_FatalLine] = []
    for fatal in lines:
        if group and fatal.line - group[-1].line > LEADS_TO:
            yield group
            group = []
        group.append(fatal)
    if group:
        yield group


def _occurrence(group: list[_FatalLine]) -> Occurrence:
    """The earliest of its most telling lines explains it."""
    best = min(group, key=lambda fatal: TELLS.index(fatal.tells))
    evidence = best.citation.evidence
    occurrence = Occurrence(FAMILY, [], time=time_of(evidence.text), meaning=best.meaning, step=best.step)
    occurrence.cite(*(fatal.citation for fatal in group[:4]), best.citation, group[-1].citation)
    named = [fatal.status for fatal in group if fatal.status and catalogue().families[FAMILY].status(fatal.status)]
    occurrence.status = best.status or next(iter(named), None) if best.tells == "failure" else best.status
    occurrence.tells, occurrence.prefixes = best.tells, {best.prefix}
    occurrence.context = [
        Evidence(file=evidence.file, line=line.number, text=line.text[:MAX_QUOTE]) for line in best.context
    ]
    return occurrence
