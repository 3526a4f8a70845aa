"""What the terminal, the page and the bug report all say in the same words."""

from __future__ import annotations

from collections.abc import Iterator

from bringup.core.results.triage import Fault, TriageResult
from bringup.report.text import byte_size, counted


def headline(result: TriageResult) -> str:
    if result.root_cause is None:
        return _no_fault(result)
    return located(result.faults[result.root_cause]) + (f"; {_unread(result)}" if result.unread else "")


def tone(result: TriageResult) -> str:
    if result.faults:
        return "bad"
    is_earned = result.complete and result.shows_progress and not (result.unread or result.unexplained)
    return "good" if is_earned else "warn"


def _no_fault(result: TriageResult) -> str:
    searched = f"{counted(result.files_read, 'file')} ({byte_size(result.bytes_read)})"
    if result.files_ruled_out:
        searched += f" and {result.files_ruled_out:,} more on the target"
    if result.unread or not result.complete:
        return f"No verdict: {_unread(result) if result.unread else 'the search is unfinished'}, after {searched}"
    errors = f"; {counted(len(result.unexplained), 'error line')} unexplained" if result.unexplained else ""
    doubt = "" if result.shows_progress else "; but nothing shows that the run succeeded, so read its last lines"
    return f"No fault found in {searched}: no fatal line and no known accelerator error{errors}{doubt}"


def _unread(result: TriageResult) -> str:
    return f"{counted(len(result.unread), 'input')} could not be read in full"


def located(fault: Fault) -> str:
    preposition = "in" if fault.device_id is None else "on"  # a process, or a device
    return fault.title + (f" {preposition} {place}" if (place := where(fault)) else "")


def ranked(result: TriageResult) -> list[tuple[int, Fault]]:
    """Each fault with its index: the root cause, then other faults in their own right, then its consequences."""
    return sorted(
        enumerate(result.faults), key=lambda entry: (entry[0] != result.root_cause, entry[1].caused_by is not None)
    )


def where(fault: Fault) -> str:
    process = fault.process or (fault.pid is not None and f"PID {fault.pid}")
    if fault.device_id is None:
        return process or ""
    return f"device {fault.device_id}" + (f" ({process})" if process else "")


def facts(fault: Fault) -> list[tuple[str, str]]:
    """Labelled values, without those that are not known."""
    task = {"stream": fault.stream_id, "task": fault.task_id}
    kind = f" ({fault.operator_type})" if fault.operator_type not in (None, fault.operator) else ""
    rows = [
        ("Time", fault.time and fault.time.replace("T", " ")),
        ("Kernel" if fault.family.startswith("ascend") else "Operator", fault.kernel_name),
        ("Operator", fault.operator and fault.operator + kind),
        ("Task", ", ".join(f"{label} {value}" for label, value in task.items() if value is not None)),
        ("Core IDs", ", ".join(map(str, fault.core_ids or ()))),
        ("Error", ", ".join(filter(None, [fault.error_code, fault.error_name, *(fault.bit_names or ())]))),
        *_registers(fault),
        *_place_in_kernel(fault),
    ]
    return [(label, value) for label, value in rows if value]


def _registers(fault: Fault) -> Iterator[tuple[str, str]]:
    for register in fault.registers:
        yield register.unit, ", ".join([register.value, *(f"{key}: {text}" for key, text in register.fields.items())])


def _place_in_kernel(fault: Fault) -> Iterator[tuple[str, str]]:
    offsets = {"stopped at": fault.pc_offset, "error estimated at": fault.error_pc_offset}
    yield "PC", ", ".join(f"{label} +{value:#x}" for label, value in offsets.items() if value is not None)
    if code := fault.code:
        yield "Symbol", f"{code.symbol}+{code.symbol_offset:#x}"
        yield from (("Source", f"{source.file}:{source.line}") for source in code.sources)
