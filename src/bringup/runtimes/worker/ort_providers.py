"""Which ONNX Runtime provider a device name means, and how to attach it."""

from __future__ import annotations

import glob
import platform
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from .engine import NoSuchDevice

CPU_PROVIDER = "CPUExecutionProvider"
QNN_PROVIDER = "QNNExecutionProvider"
OPENVINO_PROVIDER = "OpenVINOExecutionProvider"

QNN_BACKENDS = {"qnn": "npu", "qnn-gpu": "gpu"}
ALIASES = {"npu": "qnn", "htp": "qnn", "qnn-htp": "qnn"}
OPENVINO_DEVICES = {"openvino-npu": "NPU", "openvino-gpu": "GPU"}
_ON_CPU = {"cpu", "xnnpack", "acl", "armnn", "dnnl"}
_ON_GPU = {"cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx", "dml", "webgpu"}

# An ONNX model, y = Relu(x) on eight floats. A board has no onnx package to build it with.
_RELU = bytes.fromhex(
    "08073a3d0a0e0a0178120179220452656c753a001201675a130a0178120e0a0c080112080a0208010a02080862130a017912"
    "0e0a0c080112080a0208010a02080842040a00100d"
)


class Provider:
    def __init__(self, device: str | None, options: Mapping[str, str] | None = None) -> None:
        installed = _installed()
        self.short = _resolved(short_name(device or "cpu"))
        self.simulated = False
        self.options: dict[str, str] = {}  # that the device's name implies
        self.notes: list[str] = []
        if self.short in QNN_BACKENDS:
            self.name, self.kind = QNN_PROVIDER, QNN_BACKENDS[self.short]
            self._check_qnn()
        elif "openvino" in installed and self.short in ("openvino", *OPENVINO_DEVICES):
            self.name = OPENVINO_PROVIDER
            self._check_openvino((options or {}).get("device_type") or OPENVINO_DEVICES.get(self.short, "CPU"))
        elif self.short in installed:
            self.name = installed[self.short]
            self.kind = "cpu" if self.short in _ON_CPU else "gpu" if self.short in _ON_GPU else "npu"
        else:
            cause = f"this build of ONNX Runtime has no {self.short} provider"
            raise NoSuchDevice(cause, f"install a build that has it, or choose one of {', '.join(usable_devices())}")

    def attach(self, session_options: Any, options: dict[str, str]) -> list[Any] | None:
        """Returns the `providers` argument of the session."""
        if self.name == CPU_PROVIDER:
            return [CPU_PROVIDER]
        if self.name != QNN_PROVIDER:
            return [(self.name, {**self.options, **options}), CPU_PROVIDER]
        plug_in = _qnn_plug_in()
        if not {"backend_path", "backend_type"} & set(options):
            if plug_in is None:
                backend = "libQnnHtp.so" if self.kind == "npu" else "libQnnGpu.so"
            else:
                backend = plug_in.get_qnn_htp_path() if self.kind == "npu" else plug_in.get_qnn_gpu_path()
            options = {"backend_path": backend, **options}
        if plug_in is None:
            return [(self.name, options), CPU_PROVIDER]
        # Naming a plug-in in `providers` would run on the CPU without a word.
        session_options.add_provider_for_devices(_qnn_devices(), options)
        return None

    def check_started(self, session: Any) -> None:
        """A build lists every provider that it was compiled with, and only warns of one whose libraries are missing."""
        if self.name != QNN_PROVIDER and self.name not in session.get_providers():
            remedy = "install its driver and the libraries that this build needs; `bringup doctor` lists what starts"
            raise NoSuchDevice(f"the {self.short} provider is in this build, but does not start", remedy)

    def kind_of(self, provider: str) -> str:
        return "cpu" if provider == CPU_PROVIDER else self.kind

    def _check_openvino(self, device_type: str) -> None:
        """One provider serves three kinds of device. Of a list such as HETERO:NPU,CPU, the first is the one meant."""
        devices = [name.strip() for name in device_type.upper().rpartition(":")[2].split(",")]
        self.kind = devices[0][:3].lower() if devices[0].startswith(("NPU", "GPU")) else "cpu"
        self.options = {"device_type": device_type}
        if self.kind != "cpu" and not _starts(self.name, devices[0]):
            remedy = "install Intel's driver for it, or name a board that has one with --target"
            raise NoSuchDevice(f"the OpenVINO provider finds no {devices[0]}", remedy)
        if len(devices) > 1 or devices == ["AUTO"]:
            self.notes = [f"With {device_type}, OpenVINO chooses the device, and ONNX Runtime does not learn which."]

    def _check_qnn(self) -> None:
        if "qnn" not in _installed() and _qnn_plug_in() is None:
            raise NoSuchDevice(
                "the QNN provider is not installed",
                "run `pip install onnxruntime-qnn`, or for a board "
                "`bringup setup --target BOARD --runtime onnxruntime:qnn`",
            )
        if _qnn_plug_in() and any(found.device.type.name.lower() == self.kind for found in _qnn_devices()):
            return
        on_x86 = platform.machine().lower() in ("x86_64", "amd64")
        self.simulated = on_x86 and self.kind == "npu"
        drivers = ["/dev/*rpc*"] if self.kind == "npu" else ["/dev/kgsl*", "/dev/dri/render*"]
        has_driver = sys.platform != "linux" or any(glob.glob(pattern) for pattern in drivers)
        if not self.simulated and (on_x86 or not has_driver):
            raise NoSuchDevice(f"there is no Qualcomm {self.kind.upper()}", "name a board that has one with --target")


def usable_devices() -> dict[str, bool]:
    listed = {short: name for short, name in _installed().items() if short not in ("azure", "qnn")}
    found = {short: False for short, name in listed.items() if name == CPU_PROVIDER or _starts(name)}
    for name in (*(OPENVINO_DEVICES if "openvino" in found else ()), *QNN_BACKENDS):
        try:
            found[name] = Provider(name).simulated
        except NoSuchDevice:
            continue
    return found


def _resolved(short: str) -> str:
    """A kind of device stands for the first provider of that kind that starts."""
    installed = _installed()
    if short == "gpu":
        for name, provider in installed.items():
            if name in _ON_GPU and _starts(provider):
                return name
    if short in ("gpu", "npu") and "openvino" in installed:
        return f"openvino-{short}"
    if short == "gpu":
        return next((name for name in reversed(list(installed)) if name in _ON_GPU), "qnn-gpu")  # to say why not
    return ALIASES.get(short, short)


@lru_cache(maxsize=None)
def _starts(provider: str, device_type: str = "") -> bool:
    import onnxruntime

    providers = [(provider, {"device_type": device_type} if device_type else {}), CPU_PROVIDER]
    try:
        session = onnxruntime.InferenceSession(_RELU, providers=providers, enable_fallback=0)
    except Exception:  # each provider raises its own kind
        return False
    return provider in session.get_providers()


def short_name(provider: str) -> str:
    return provider.lower().replace("executionprovider", "")


def _installed() -> dict[str, str]:
    import onnxruntime

    return {short_name(name): name for name in onnxruntime.get_available_providers()}


@lru_cache(maxsize=None)  # registering twice is an error
def _qnn_plug_in() -> Any:
    import onnxruntime

    try:
        import onnxruntime_qnn
    except ImportError:
        return None
    if not _qnn_devices():
        onnxruntime.register_execution_provider_library(QNN_PROVIDER, onnxruntime_qnn.get_library_path())
    return onnxruntime_qnn


def _qnn_devices() -> list[Any]:
    import onnxruntime

    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == QNN_PROVIDER]
