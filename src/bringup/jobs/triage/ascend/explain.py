"""Describe an AI Core fault from its registers: what happened, the likely causes, and what is not known."""

from __future__ import annotations

import re

from msgspec.structs import replace

from bringup.core.results.triage import Cause, ErrorBit, Evidence, Fault, Register
from bringup.formats.logs.ascend_bits import NO_BIT, Bit
from bringup.formats.logs.ascend_core import CoreRecord
from bringup.formats.logs.cann import CodedMessage
from bringup.formats.logs.catalogue import catalogue
from bringup.jobs.triage.ascend.operators import Operator
from bringup.jobs.triage.occurrence import Occurrence

PLOG = "~/ascend/log/debug/plog/"
MAX_TRACEBACK = 3

_GRAPH_NODE = re.compile(r"-?\d+_\d+_(?:\d+_)?(.+)|(.+/.+)")


def explain_cores(fault: Fault, occurrence: Occurrence, operator: Operator) -> Fault:
    core = occurrence.first_core
    kernel, node = _names(occurrence.kernel_line or {}, operator)
    block_dim = operator.fact("block_dim")
    fault = replace(fault, kernel_name=kernel, operator=fault.operator or node, block_dim=block_dim and int(block_dim))
    if core:
        fault = _with_registers(
            replace(fault, core_ids=sorted({core.core for core in occurrence.cores.values()})), core
        )
    bits = (core and core.bits) or []
    causes = _causes(fault, occurrence, operator, bits)
    steps = [step for _, step in causes]
    if not occurrence.timed_out:
        steps.append("To find the call that launched it, run again with ASCEND_LAUNCH_BLOCKING=1 (in eager mode).")
    return replace(
        fault,
        explanation=_what_happened(fault, occurrence, bits, operator.fact("assertion")),
        causes=[cause for cause, _ in causes],
        next_steps=list(dict.fromkeys(steps)),
        unknowns=_unknowns(fault),
    )


def with_coded_message(fault: Fault, coded: CodedMessage, evidence: Evidence) -> Fault:
    """Add what CANN itself says of the cause and the remedy."""
    said = [
        (f"CANN reports {coded.code}: {coded.text}", evidence) if coded.text not in fault.explanation else None,
        (f"CANN suggests: {coded.possible_cause}", evidence) if coded.possible_cause else None,
        *(
            (f"In CANN's traceback: {line.text}", replace(evidence, line=line.number, text=line.text))
            for line in coded.traceback[:MAX_TRACEBACK]
        ),
    ]
    return replace(
        fault,
        error_name=coded.code,
        causes=[*(Cause(text=text, evidence=[line]) for text, line in filter(None, said)), *fault.causes],
        next_steps=[*fault.next_steps, *([f"CANN advises: {coded.solution}"] if coded.solution else [])],
    )


def _names(line: dict[str, str], operator: Operator) -> tuple[str | None, str | None]:
    """The kernel, and the graph node if the kernel line names one."""
    named, extra = line.get("faultkernel_name"), line.get("faultkernelinfoext", "none")
    node = _GRAPH_NODE.fullmatch(named or "")
    function = operator.fact("function") if node or not named else None
    kernel = line.get("func_name") or (extra if extra != "none" else None) or function or named
    return kernel, node[node.lastindex or 0] if node else None


def _with_registers(fault: Fault, core: CoreRecord) -> Fault:
    bits, start, current = core.bits, core.of_task("pcstart"), core.values.get("current")
    registers = [
        Register(unit=unit, value=hex(value), fields=core.register_fields(unit))
        for unit in dict.fromkeys(bit.unit for bit in bits or ())
        if (value := core.register(unit)) is not None
    ]
    return replace(
        fault,
        error_code=hex(core.codes[0]) if core.codes else None,
        bit_names=None if bits is None else [bit.name for bit in bits] or [NO_BIT],
        stream_id=core.of_task("streamid") if fault.stream_id is None else fault.stream_id,
        task_id=core.of_task("taskid") if fault.task_id is None else fault.task_id,
        pc_offset=core.pc_offset,
        error_pc_offset=core.error_pc_offset,
        chip=core.generation.value,
        pc_start=None if start is None else hex(start),
        pc_current=None if current is None else hex(current),
        bits=[ErrorBit(number=bit.number, name=bit.name, unit=bit.unit, meaning=bit.meaning) for bit in bits or ()],
        registers=registers,
    )


def _what_happened(fault: Fault, occurrence: Occurrence, bits: list[Bit], assertion: str | None) -> str:
    subject = f"The kernel {fault.kernel_name}" if fault.kernel_name else "A kernel"
    count = len(fault.core_ids or ())
    where = f" on {count} cores" if count > 1 else ""
    if assertion:
        return f"{subject} stopped at its own assertion: {assertion.partition('Assertion')[2].strip()}"
    if bits:
        return f"{subject} stopped{where}: {'; '.join(list(dict.fromkeys(bit.meaning for bit in bits))[:4])}."
    if occurrence.timed_out:
        return f"{subject} ran out of time{where}."
    if fault.bit_names:
        return f"{subject} stopped{where} with no error bit set, so it hit a trap or ran out of time."
    code = catalogue().acl.get(str(occurrence.code))
    return f"{subject} failed on an AI Core." + (f" The ACL code is {occurrence.code}: {code.meaning}." if code else "")


def _causes(fault: Fault, occurrence: Occurrence, operator: Operator, bits: list[Bit]) -> list[tuple[Cause, str]]:
    """Each likely cause, with the step that it calls for."""
    record = next(([line] for line in fault.evidence if re.search("core ?id|AIC_ERROR", line.text)), fault.evidence[:1])
    causes: list[tuple[str, list[Evidence], str]] = []
    if "assertion" in operator.facts:
        assertion, evidence = operator.facts["assertion"]
        text = (
            f"The kernel's own check, at {assertion.partition('Assertion')[0].strip(': ').rpartition('/')[2]}, failed."
        )
        causes.append(
            (text, [evidence], "Correct the input that the assertion names; the kernel only detected the mistake.")
        )
    if fault.pc_current == "0x0":
        text = "The current PC is 0, so the kernel's code was probably overwritten."
        causes.append((text, record, "Look for an earlier operator that writes out of bounds."))
    causes += {bit.cause: (bit.cause, record, bit.step) for bit in bits}.values()
    if not causes and occurrence.timed_out:
        text = "The kernel waits for a peer device or a flag that never answers, or is stuck in a loop."
        causes.append(
            (text, record, "Look for an earlier failure in another rank, then for a wait with no matching set.")
        )
    elif not causes and fault.bit_names:
        text = "A check inside the kernel failed, as one on an index or a length does, or the kernel hung."
        causes.append((text, record, f"Look for an [ASSERT] line in {PLOG}, and check this operator's inputs."))
    return [(Cause(text=text, evidence=evidence), step) for text, evidence, step in causes]


def _unknowns(fault: Fault) -> list[str]:
    unknowns = []
    if fault.core_ids is None:
        unknowns.append(
            f"What went wrong on the core: the log has no record of it. Look in this process's file in {PLOG}."
        )
    elif fault.bit_names is None:
        unknowns.append(
            "Which error bits are set: the record is cut, or its line 'The extend info: errcode' is missing."
        )
    if fault.kernel_name is None:
        unknowns.append(f"Which kernel it was: the line with 'fault kernel_name' is missing. Look in {PLOG}.")
    return unknowns
