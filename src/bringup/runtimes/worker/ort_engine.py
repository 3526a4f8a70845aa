"""ONNX Runtime, with any provider."""

from __future__ import annotations

import json
import os
import re
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .containers import as_arrays
from .engine import PROFILED_RUNS, BadOption, Engine, Request, median_share, model_content, profiled_calls, time_calls
from .ort_providers import CPU_PROVIDER, QNN_PROVIDER, Provider, usable_devices

LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_LOG_LEVELS = {"explain": 0, "measure": 2, "turns": 2, "observe": 4}  # verbose, warnings, fatal errors
_MOST_EVENTS = 6000  # the profiler keeps kilobytes for each node of each run
_OPTIMISED = "optimised.onnx"
_EVENT_FIELDS: tuple[str, ...] = ("cat", "name", "ts", "dur", "args", "op_name", "provider")
_TYPES = {"float": "float32", "double": "float64", "float16": "float16", "bfloat16": "bfloat16"}
_LOGGED_NODE = re.compile(r"Node name: (.*) Node index")
_AFTERTHOUGHT = re.compile(r"\.?\w+ node `.*` will not be assigned.*|\.$")


class OrtEngine(Engine):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.provider = Provider(request.device, request.options)
        self.device, self.simulated = self.provider.kind, self.provider.simulated
        self.notes = [*self.notes, *self.provider.notes]
        if self.provider.name == CPU_PROVIDER:
            self.unused_options = [key for key in request.options if "." not in key and key != "optimization"]
        self.last_feeds: dict[str, Any] | None = None
        if request.purpose != "measure":
            self.session = _open(request, self.provider)
            return
        # The profiler tells parsing from compiling. It is ended before the first inference.
        with tempfile.TemporaryDirectory() as folder:
            with self.phase("create"):
                self.session = _open(request, self.provider, folder)
            events = _events(self.session.end_profiling())
        parsing = sum(event["dur"] for event in events if event["name"].startswith("model_loading"))
        self.phases = {"deserialize": parsing, "create": self.phases["create"] - parsing}

    @staticmethod
    def version() -> dict[str, str]:
        import onnxruntime

        return {"onnxruntime": onnxruntime.__version__}

    @staticmethod
    def devices() -> dict[str, bool]:
        return usable_devices()

    @classmethod
    def check_device(cls, request: Request) -> bool:
        return Provider(request.device, request.options).simulated

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        tensors = {}
        for name, value in zip(self.request.outputs, self.session.run(self.request.outputs, feeds)):
            if hasattr(value, "dtype"):
                tensors[name] = value
            elif value is not None and name not in self.request.details.get("observed", ()):
                tensors.update(as_arrays(name, value))
        for name in self.request.details.get("shifted", ()):
            tensors[name] ^= 128
            tensors[name] = tensors[name].view("int8")
        return tensors

    def bind(self, feeds: dict[str, Any]) -> Callable[[], object]:
        self.last_feeds = feeds
        return partial(self.session.run, None, feeds)

    def bind_several(self, feeds: dict[str, Any], count: int) -> list[Callable[[], object]]:
        return [self.bind(feeds)] * count  # one session serves many threads

    def placement(self) -> dict[str, Any] | None:
        if hasattr(self.session, "get_provider_graph_assignment_info"):
            parts = self.session.get_provider_graph_assignment_info()
            kind_of = self.provider.kind_of
            return {"nodes": [[n.name, n.op_type, kind_of(part.ep_name)] for part in parts for n in part.get_nodes()]}
        if self.provider.name == CPU_PROVIDER:
            return {"nodes": []}
        if self.last_feeds is None:
            return None
        # Older releases tell only through the profiler, where a whole partition counts as one node.
        layers = self.profile(self.request, self.last_feeds, 0)["layers"]
        return {"nodes": [[layer["name"], layer["op"], layer["device"]] for layer in layers]}

    @classmethod
    def refusals(cls, request: Request) -> dict[str, str]:
        provider = Provider(request.device, request.options)
        if provider.name != QNN_PROVIDER:
            return {}
        with tempfile.TemporaryFile("w+", errors="replace") as log:  # only its verbose log has the reasons
            usual = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                _open(replace(request, purpose="explain"), provider)
            finally:
                os.dup2(usual, 2)
                os.close(usual)
            log.seek(0)
            return dict(_refusals(log))

    @classmethod
    def profile(cls, request: Request, feeds: dict[str, Any], budget_s: float) -> dict[str, Any]:
        provider = Provider(request.device, request.options)
        with tempfile.TemporaryDirectory() as folder:
            backend_log = os.path.join(folder, "qnn.csv")
            extra = {"profiling_level": "detailed", "profiling_file_path": backend_log}
            session, optimised = _open_with_graph(request, provider, folder)
            session = session or _open(request, provider, folder, extra if provider.name == QNN_PROVIDER else {})
            call = partial(session.run, None, feeds)
            time_calls(call, 2)
            affordable = _MOST_EVENTS // max(1, request.details["nodes"])
            totals = profiled_calls(call, budget_s, min(PROFILED_RUNS, affordable))
            trace = session.end_profiling()
            del call, session  # the backend writes its file as it closes
            _release_freed()  # the profiler's records, before they are read back
            profile = {**_summarise(_events(trace), totals, provider), "optimised": optimised}
            if os.path.exists(backend_log):
                with open(backend_log, errors="replace") as stream:
                    profile["qnn_csv"] = stream.read()
        return profile


def _open_with_graph(request: Request, provider: Provider, folder: str) -> tuple[Any, bytes | None]:
    """A profiled session, and the graph that the optimiser made, without its weights. Neither if it cannot be saved."""
    if provider.name != CPU_PROVIDER:  # compiled partitions cannot be
        return None, None
    path = os.path.join(folder, _OPTIMISED)
    options = {**request.options, "session.optimized_model_external_initializers_file_name": "weights"}
    try:
        os.symlink(os.devnull, os.path.join(folder, "weights"))  # a board may have no room for a copy of them
        session = _open(replace(request, options=options, details={**request.details, "save": path}), provider, folder)
        with open(path, "rb") as stream:
            return session, stream.read()
    except Exception:  # it raises every kind, and the times matter more than their names
        return None, None


def _open(request: Request, provider: Provider, profile_in: str = "", extra: dict[str, str] | None = None) -> Any:
    import onnxruntime

    request = replace(request, content=model_content(request))
    options = onnxruntime.SessionOptions()
    given = dict(request.options)
    level = given.pop("optimization", "all")
    if level not in LEVELS:
        raise BadOption(f"there is no optimization level {level!r}", f"choose one of {', '.join(LEVELS)}")
    level = "none" if request.exact else level
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, "ORT_" + LEVELS[level])
    options.intra_op_num_threads = request.threads or 0
    options.log_severity_level = _LOG_LEVELS[request.purpose]
    if "save" in request.details:
        options.optimized_model_filepath = request.details["save"]
        options.log_severity_level = 3  # it warns that the saved graph suits this machine alone
    if profile_in:
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(profile_in, "profile")
    if request.purpose == "observe":
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    for name, size in request.details.get("dimensions", {}).items():
        options.add_free_dimension_override_by_name(name, size)
    config = {**_config(request, provider), **{key: value for key, value in given.items() if "." in key}}
    for key, value in config.items():
        options.add_session_config_entry(key, os.fsencode(value))  # a folder's name need not be UTF-8
    for_provider = {key: value for key, value in given.items() if "." not in key}
    providers = provider.attach(options, {**(extra or {}), **for_provider})
    # With the fallback on, a provider that fails is replaced by the CPU in silence.
    session = onnxruntime.InferenceSession(request.content or request.path, options, providers, enable_fallback=0)
    session.disable_fallback()
    provider.check_started(session)
    return session


def _config(request: Request, provider: Provider) -> dict[str, str]:
    config = {}
    if request.purpose != "observe" or provider.name != CPU_PROVIDER:  # nobody asks where the CPU's nodes ran
        config["session.record_ep_graph_assignment_info"] = "1"
    if request.content:
        config["session.model_external_initializers_file_folder_path"] = os.path.dirname(request.path)
        if request.details.get("precompiled"):
            config["ep.context_file_path"] = request.path + ".onnx"  # only its folder counts
    if request.purpose == "observe":
        config["session.intra_op.allow_spinning"] = "0"
        if request.details.get("mapped"):
            config["session.disable_prepacking"] = "1"  # which would copy every weight out of the mapped file
    elif request.purpose == "turns":
        config["session.force_spinning_stop"] = "1"
    return config


def _refusals(log: Iterable[str]) -> Iterator[tuple[str, str]]:
    group: list[str] = []
    for line in log:
        node = _LOGGED_NODE.search(line)
        if "Validation " in line:
            group = []
        elif node:
            group.append(node.group(1))
        elif line.strip().startswith("REASON"):
            reason = _AFTERTHOUGHT.sub("", line.partition(":")[2].strip())
            yield from ((name, reason) for name in group)


def _release_freed() -> None:
    """glibc keeps freed memory for later, unless it is asked to give it back."""
    with suppress(ImportError, AttributeError, OSError):  # a board's Python may lack ctypes
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


def _events(trace: str) -> list[dict[str, Any]]:
    with open(trace, errors="replace") as stream:
        events: list[dict[str, Any]] = json.load(stream, strict=False, object_hook=_trimmed)
    return events


def _trimmed(record: dict[str, Any]) -> dict[str, Any]:
    kept = {key: record[key] for key in _EVENT_FIELDS if key in record}
    if "input_type_shape" in record:
        kept["types"] = [name for operand in record["input_type_shape"] for name in operand]
    return kept or dict.fromkeys(record)  # an operand's type is the key of its shape


def _summarise(events: list[dict[str, Any]], totals: list[float], provider: Provider) -> dict[str, Any]:
    """Each layer's time in each of the last `len(totals)` inferences."""
    count = len(totals)
    starts = sorted(event["ts"] for event in events if event["name"] == "model_run")[-count:]
    events = sorted((event for event in events if event["ts"] >= starts[0]), key=lambda e: (e["ts"], -e["dur"]))
    layers: dict[str, dict[str, Any]] = {}
    nested_until = 0
    for event in events:
        if event["cat"] != "Node" or not event["name"].endswith("_kernel_time") or event["ts"] < nested_until:
            continue
        name, op = event["name"][: -len("_kernel_time")], event["args"].get("op_name", "")
        if op in ("If", "Loop", "Scan"):  # its time holds that of its body's nodes
            nested_until = event["ts"] + event["dur"]
        if name not in layers:
            used = event["args"].get("provider", CPU_PROVIDER)
            layers[name] = {"name": name, "op": op, "device": provider.kind_of(used), "readings_us": [0] * count}
            if used == CPU_PROVIDER:  # another may compute in a type of its own, whatever it is handed
                layers[name]["compute_type"] = _compute_type(op, event["args"].get("types", []))
        layers[name]["readings_us"][bisect_right(starts, event["ts"]) - 1] += event["dur"]
    share = median_share(_forward_times(events), totals)
    return {"layers": list(layers.values()), "totals_us": totals, "forward_share": share}


def _forward_times(events: list[dict[str, Any]]) -> list[float]:
    times, end = [], 0
    for event in events:
        if event["name"] == "SequentialExecutor::Execute" and event["ts"] >= end:  # the rest are those of loops
            times.append(event["dur"])
            end = event["ts"] + event["dur"]
    return times


def _compute_type(op: str, operands: list[str]) -> str | None:
    if op.startswith("DynamicQuantize"):
        return "uint8"
    return next((_TYPES.get(name, name) for name in operands), None)
