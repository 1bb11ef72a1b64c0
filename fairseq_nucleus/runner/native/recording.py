"""Repeats a function's kernel calls in one call to C, without the Python between them. It knows no architecture."""

from __future__ import annotations

import ctypes
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CACHE_LINE_VALUES = 16
_USES_TO_RECORD = 4  # A recording costs what several replays save.
# These read no value and write none. If `contiguous` copies, the copy is a tensor that the recording does not know.
_HARMLESS = {"__get__", "contiguous", "data_ptr", "is_contiguous", "numel", "split_with_sizes", "stride", "view"}

in_progress: ContextVar[Recording | None] = ContextVar("recording", default=None)


class Recording(TorchFunctionMode):
    """Notes the kernel calls of one run. It `is_whole` unless something else has computed, or an address is unknown.

    A kernel may see the `inputs`, which have new addresses in each replay, and memory that the recording owns.
    """

    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.is_whole = True
        self._inputs = {one.data_ptr(): place for place, one in enumerate(inputs)}
        self._words: Any = []
        self._moving: Any = []  # the place in the words, and in the inputs, of each address that changes
        self._blocks: dict[int, np.ndarray] = {}  # by their first addresses
        self._free: dict[int, list[np.ndarray]] = defaultdict(list)  # by their sizes
        self._is_large = False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.is_whole &= getattr(function, "__name__", "") in _HARMLESS
        return function(*args, **(kwargs or {}))

    def empty(self, rows: int, width: int) -> Tensor:
        """Its memory serves a later call once the tensor is gone, so that a replay stays in the CPU's cache."""
        free = self._free[rows * width]
        block = free.pop() if free else self._new_block(rows * width)
        view = block.reshape(rows, width)
        weakref.finalize(view, free.append, block).atexit = False
        return torch.from_numpy(view)

    def copy_of(self, constant: Tensor) -> Tensor:
        """The model's own tensor might move."""
        block = self._new_block(constant.numel())
        ctypes.memmove(block.ctypes.data, constant.data_ptr(), block.nbytes)
        return torch.from_numpy(block)

    def _new_block(self, size: int) -> np.ndarray:
        memory = np.empty(size + _CACHE_LINE_VALUES, np.float32)
        block = memory[-memory.ctypes.data // 4 % _CACHE_LINE_VALUES :][:size]
        self._blocks[block.ctypes.data] = block
        return block

    def _owns(self, address: int) -> bool:
        blocks = self._blocks
        return address in blocks or any(0 < address - start < block.nbytes for start, block in blocks.items())

    def note(self, run: Any, words: list[int], arguments: Sequence[Any], is_large: bool) -> None:
        """The first of the `words` is the kernel, and the others stand for its `arguments`."""
        for place, argument in enumerate(arguments, 1):
            if not hasattr(argument, "data_ptr"):
                continue
            if words[place] in self._inputs:
                self._moving.append((len(self._words) + place, self._inputs[words[place]]))
            else:
                self.is_whole &= self._owns(words[place])
        self._run, self._is_large = run, self._is_large or is_large
        self._words += words

    def record(self, function: Callable[[], Tensor]) -> Tensor:
        token = in_progress.set(self)
        try:
            with self:
                self._result = function()
        finally:
            in_progress.reset(token)
        self.is_whole &= self._owns(self._result.data_ptr())
        self._words, self._moving = np.array(self._words, np.int64), np.array(self._moving, int).reshape(-1, 2).T
        self._address = ctypes.c_void_p(self._words.ctypes.data)
        return self._result.clone()

    def replay(self, inputs: Sequence[Any]) -> Tensor:
        self._words[self._moving[0]] = np.array([one.data_ptr() for one in inputs])[self._moving[1]]
        self._run(self._address, len(self._words), torch.get_num_threads() if self._is_large else 1)
        return self._result.clone()


class Recordings:
    """Of one function. Threads may share them, since each is taken out while it is in use."""

    def __init__(self) -> None:
        self._idle: dict[Hashable, Recording] = {}
        self._uses: Counter[Hashable] = Counter()
        self._works = True

    def run(self, function: Callable[[], Tensor], inputs: Sequence[Any], key: Hashable) -> Tensor:
        """What `function` gives. Calls with the same `key` may differ only in the `inputs`' values and addresses."""
        self._uses[key] += 1
        if not self._works or self._uses[key] < _USES_TO_RECORD:
            return function()
        if (recording := self._idle.pop(key, None)) is not None:
            result = recording.replay(inputs)
        else:
            result = (recording := Recording(inputs)).record(function)
        if recording.is_whole:
            self._idle[key] = recording
        else:
            self._works = False
        return result
