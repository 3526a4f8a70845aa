"""A folder of .npy files as a source of tensors."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bringup.core.errors import InputError
from bringup.core.graph import Graph, TensorInfo
from bringup.core.model import Dump
from bringup.core.tensor import Tensor, type_name
from bringup.formats.npy import NpyHeader, read_npy_header


class NpyFolder(Dump):
    format = "npy"

    def __init__(self, path: Path, graph: Graph, samples: Sequence[Mapping[str, str]], notes: Sequence[str]) -> None:
        """`samples` has, for each sample, the file of each tensor."""
        self.path, self.notes, self.sample_count = path, notes, len(samples)
        self._samples = samples
        self._files = {name: file for sample in reversed(samples) for name, file in sample.items()}
        self.names = self._files.keys()
        self._headers: dict[str, NpyHeader] = {}
        tensors = dict(graph.tensors)
        for name, file in self._files.items():
            try:
                header = self._headers[file] = read_npy_header(file)
            except InputError:
                continue  # `read` says why
            known = graph.info(name)
            dtype = known.dtype or type_name(header.dtype)
            tensors[name] = TensorInfo(name, dtype, header.shape, known.quantization, known.layout, known.origin)
        self.graph = replace(graph, tensors=tensors)

    def file(self, name: str) -> str:
        return self._files[name]

    def read(self, name: str, sample: int = 0) -> Tensor:
        file = self._samples[sample].get(name)
        if file is None:
            cause = f"has no file like {os.path.basename(self._files[name])} for sample {sample}"
            raise InputError(cause, subject=self.path, remedy="dump that sample again")
        values = (self._headers.get(file) or read_npy_header(file)).load(file)
        quantization = self.graph.info(name).quantization if values.dtype.kind in "iu" else None
        if quantization and quantization.scale.size > 1:
            axis = quantization.axis or 0
            if not -values.ndim <= axis < values.ndim or values.shape[axis] != quantization.scale.size:
                raise InputError("does not fit its scales in tensors.json", subject=file, remedy="dump it again")
        return Tensor(values, quantization)
