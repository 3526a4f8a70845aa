"""Where tensors wait: in memory as far as the budget goes, and beyond that in temporary files."""

from __future__ import annotations

import os
import weakref
from contextlib import ExitStack

import numpy as np

from bringup.core.scratch import no_room, scratch_file
from bringup.core.tensor import Array

_FILE_BYTES = 256 << 20  # many tensors share a file, since each mapping holds a descriptor
_ALIGNMENT = 64


class Keeper:
    """A tensor's room is free again once nothing refers to it, and a file goes with the last of its tensors."""

    def __init__(self, room_bytes: int) -> None:
        self._room = room_bytes
        self._file: _TensorFile | None = None

    def keep(self, values: Array) -> Array:
        """The same values, which may be read-only."""
        if not isinstance(values, np.ndarray) or values.dtype.hasobject or values.nbytes <= _ALIGNMENT:
            return values
        if values.nbytes <= self._room:
            self._room -= values.nbytes
            weakref.finalize(values, self._give_back, values.nbytes)
            return values
        if self._file is None or values.nbytes > self._file.room:
            self.close()
            self._file = _TensorFile(max(_FILE_BYTES, values.nbytes))
        return self._file.add(values)

    def close(self) -> None:
        """The tensors stay readable."""
        if self._file:
            self._file.close()
        self._file = None

    def _give_back(self, size: int) -> None:
        self._room += size


class _TensorFile:
    """Written by calls and read through a mapping, so that a full disk gives an error and not a signal."""

    def __init__(self, size: int) -> None:
        with ExitStack() as stack:
            self._file = stack.enter_context(scratch_file())
            try:
                self._file.truncate(size)
            except OSError as error:
                raise no_room(error) from None
            self._mapped = np.asarray(np.memmap(self._file, np.uint8, "r"))
            self.close = stack.pop_all().close
        self._end = 0

    @property
    def room(self) -> int:
        return self._mapped.size - self._end

    def add(self, values: Array) -> Array:
        start, octets, written = self._end, values.ravel().view(np.uint8), 0
        try:
            while written < octets.size:
                written += os.pwrite(self._file.fileno(), octets[written:].data, start + written)
        except OSError as error:
            raise no_room(error) from None
        self._end += written + -written % _ALIGNMENT
        return self._mapped[start : start + written].view(values.dtype).reshape(values.shape)
