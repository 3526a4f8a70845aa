"""Test the usual suspects of an AI Core fault against the logs and files at hand."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from bringup.core.errors import InputError
from bringup.core.results.triage import Argument, Cause, Check, Evidence, Fault
from bringup.formats.text import read_rows
from bringup.jobs.triage.ascend.allocations import Memory
from bringup.jobs.triage.ascend.kernels import Kernels
from bringup.jobs.triage.ascend.operators import Operator
from bringup.jobs.triage.occurrence import Occurrence
from bringup.jobs.triage.sources import File, Sources

INFO_LEVEL = "Run again with ASCEND_GLOBAL_LOG_LEVEL=1."

_STEPS = {
    "dump": "Trace the bad input back to the operator that made it.",
    "arguments": "Look for a write out of bounds, by this kernel or the one before it.",
    "addresses": "Check that those tensors are not on the host, and are not freed until the stream is synchronised.",
    "zeroing": "Check that the graph clears this operator's outputs before it runs.",
    "atomics": "Look for NaN, Inf or very large values in what this operator sums.",
}
_STATES = {
    "overruns": "runs past the end of its block",
    "freed": "lies in a block that had been freed",
    "unallocated": "lies in no allocated block",
}


def examine(fault: Fault, occurrence: Occurrence, operator: Operator, sources: Sources, kernels: Kernels) -> Fault:
    accumulates = _accumulates(fault, kernels)
    memory = Memory(occurrence, sources) if operator.arguments or accumulates else None
    arguments = [(_placed(argument, memory), evidence) for argument, evidence in operator.arguments]
    checks = [_dump(fault, operator, sources), _arguments(operator), _addresses(arguments, memory, operator)]
    if memory and accumulates:
        checks.append(_zeroing(fault, memory))
    if fault.error_code == "0x800000" and "atomic_overflow" in operator.facts:
        evidence = [operator.facts["atomic_overflow"][1]]
        checks.append(Check(name="atomics", status="suspect", detail="An atomic add overflowed.", evidence=evidence))
    fault = _with_checks(replace(fault, arguments=[argument for argument, _ in arguments]), checks, operator)
    core = occurrence.first_core
    return kernels.locate(fault, vector=bool(core and core.vector), tiling_key=operator.fact("tiling_key"))


def _accumulates(fault: Fault, kernels: Kernels) -> bool:
    """Whether the kernel adds into its output, which another task must then clear first."""
    description = kernels.description(fault.kernel_name) if fault.kernel_name else {}
    parameters = description.get("parameters")
    return "compileInfo" in description and isinstance(parameters, list) and any(parameters)


def _with_checks(fault: Fault, checks: list[Check], operator: Operator) -> Fault:
    """What the kernel itself asserted outranks a suspect check, which outranks what the error bits suggest."""
    suspects = [check for check in checks if check.status == "suspect"]
    lead = int("assertion" in operator.facts)
    causes = [Cause(text=check.detail, evidence=check.evidence) for check in suspects]
    steps = [_STEPS[check.name] for check in suspects]
    return replace(
        fault,
        checks=checks,
        causes=[*fault.causes[:lead], *causes, *fault.causes[lead:]],
        next_steps=[*fault.next_steps[:lead], *steps, *fault.next_steps[lead:]],
    )


def add_dump_folder(operator: Operator, sources: Sources) -> None:
    """The runtime saves the kernel beside the dump, outside the log folder. On the same machine both are at hand."""
    dump = Path(operator.fact("dump") or "")
    try:
        if dump.is_absolute() and not sources.named(dump.name) and dump.is_file():
            beside = (path for path in sorted(dump.parent.iterdir()) if path.is_file())
            sources.files += (File(str(path), PurePosixPath(path.name), path.absolute) for path in beside)
    except (OSError, ValueError):
        return


def _placed(argument: Argument, memory: Memory | None) -> Argument:
    address, unused = int(argument.address, 16), argument.size_bytes == 0
    state = memory.state(address, argument.size_bytes) if memory and not unused else "not checked"
    return replace(argument, name=argument.name or "tensor", memory=state)


def _addresses(arguments: list[tuple[Argument, Evidence]], memory: Memory | None, operator: Operator) -> Check:
    if "dump_failed" in operator.facts:
        detail = "The runtime could not copy a tensor back for the dump, so its address is probably invalid."
        return Check(name="addresses", status="suspect", detail=detail, evidence=[operator.facts["dump_failed"][1]])
    if wrong := [(argument, evidence) for argument, evidence in arguments if argument.memory in _STATES][:4]:
        detail = "; ".join(f"{argument.name} at {argument.address} {_STATES[argument.memory]}" for argument, _ in wrong)
        evidence = [evidence for _, evidence in wrong]
        return Check(name="addresses", status="suspect", detail=f"{detail[0].upper()}{detail[1:]}.", evidence=evidence)
    used = [argument for argument, _ in arguments if argument.size_bytes != 0]
    if not used or memory is None:
        detail = f"The log lists neither the operator's tensors nor allocations. {INFO_LEVEL}"
    elif all(argument.memory == "allocated" for argument in used):
        return Check(
            name="addresses", status="ok", detail="Every tensor lies in memory that was allocated at the time."
        )
    elif not memory.complete:
        detail = "Only the part of the log just before the fault could be replayed, and some blocks are older."
    else:
        detail = f"The log lists no allocations. {INFO_LEVEL}"
    return Check(name="addresses", status="not checked", detail=detail)


def _arguments(operator: Operator) -> Check:
    before, after = operator.words.get("before", {}), operator.words.get("after", {})
    both = sorted(before.keys() & after.keys())
    if not both:
        return Check(
            name="arguments",
            status="not checked",
            detail=f"The kernel's arguments were not logged before the run. {INFO_LEVEL}",
        )
    if changed := [index for index in both if before[index] != after[index]]:
        first = changed[0]
        detail = (
            f"Something overwrote the kernel's arguments: {len(changed)} of {len(both)} changed while it ran "
            f"(number {first} went from {before[first]:#x} to {after[first]:#x})."
        )
        evidence = [operator.facts[when][1] for when in ("before", "after")]
        return Check(name="arguments", status="suspect", detail=detail, evidence=evidence)
    return Check(name="arguments", status="ok", detail="The kernel's arguments are the same before and after the run.")


def _zeroing(fault: Fault, memory: Memory) -> Check:
    if not (memory.known and memory.complete and fault.operator):
        detail = f"The kernel adds into its output, and this log cannot show whether that was cleared. {INFO_LEVEL}"
        return Check(name="zeroing", status="not checked", detail=detail)
    if memory.mentions(f"AtomicLaunchKernelWithFlag_{fault.operator}"):
        return Check(name="zeroing", status="ok", detail="The output was cleared before the kernel added into it.")
    detail = "The kernel adds into its output, and no task that clears it was logged."
    return Check(name="zeroing", status="suspect", detail=detail, evidence=fault.evidence[-1:])


def _dump(fault: Fault, operator: Operator, sources: Sources) -> Check:
    file = _dump_file(fault, operator, sources)
    if file is None:
        named = operator.fact("dump")
        detail = f"Add {named} to the paths." if named else "Run again with ASCEND_DUMP_SCENE=aic_err_brief_dump."
        return Check(name="dump", status="not checked", detail=f"No exception dump was found. {detail}")
    from bringup.jobs.triage.ascend.exception_dump import bad_inputs  # loads NumPy

    try:
        count, found = bad_inputs(file.fetch(), f"{fault.kernel_name} {fault.operator_type} {file.name}")
    except InputError as error:
        sources.notes.append(f"{file.shown}: {error.cause}")
        return Check(name="dump", status="not checked", detail=f"{file.name} {error.cause}.")
    if found:
        evidence = [operator.facts["dump"][1]] if "dump" in operator.facts else fault.evidence[-1:]
        detail = f"In the exception dump {file.name}, {'; '.join(found[:6])}."
        return Check(name="dump", status="suspect", detail=detail, evidence=evidence)
    return Check(
        name="dump", status="ok", detail=f"No NaN, Inf or out-of-range index in the {count} inputs of {file.name}."
    )


def _dump_file(fault: Fault, operator: Operator, sources: Sources) -> File | None:
    if name := PurePosixPath(operator.fact("dump") or "").name:
        return sources.named(name) or _renamed_dump(name, sources)
    return None if fault.task_id is None else _dump_of_task(fault, sources)


def _renamed_dump(name: str, sources: Sources) -> File | None:
    """A name that is too long for a file is replaced by a number, and listed in mapping.csv."""
    for mapping in (file for file in sources.files if file.name == "mapping.csv"):
        try:
            numbers = {row[0] for row in read_rows(mapping.fetch()) if row[1:] == [name]}
        except InputError:
            continue
        if found := next((file for file in sources.files if file.name in numbers), None):
            return found
    return None


def _dump_of_task(fault: Fault, sources: Sources) -> File | None:
    """The file with the task in its name: the one in the device's folder, or else the only one."""
    node = re.escape(re.sub(r"[/. \\]", "_", fault.operator)) if fault.operator else "[^.]+"
    own = re.compile(rf"(exception_info\.{fault.stream_id}|(?!exception_info)\w+\.{node})\.{fault.task_id}(\.\d+)+")
    found = [file for file in sources.files if own.fullmatch(file.name)]
    on_device = (file for file in found if file.relative.parent.name == str(fault.device_id))
    return next(on_device, found[0] if len(found) == 1 else None)
