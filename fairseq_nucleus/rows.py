"""Which decoder row belongs to which sentence."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from . import devices
from .backports import zip


class Rows:
    """R live prefixes of S sentences. A sentence's prefixes are adjacent, the best first.

    The layout is known on the host, so shapes never wait for the device.
    """

    def __init__(self, sentences: np.ndarray, widths: np.ndarray, device: torch.device) -> None:
        self.sentences = sentences  # [S] places in the batch
        self.widths = widths  # [S] each at least 1
        self.device = device
        self.starts = np.cumsum(widths) - widths  # [S] each sentence's first row
        self.count = int(widths.sum())
        self.max_width = int(widths.max(initial=0))
        self._staged: list[np.ndarray] = []
        self._uploaded: dict[int, tuple[np.ndarray, Tensor]] = {}

    @classmethod
    def one_each(cls, sentences: np.ndarray, device: torch.device) -> Rows:
        return cls(sentences, np.ones_like(sentences), device)

    @cached_property
    def owners(self) -> np.ndarray:
        """[R] the place in the batch of each row's sentence."""
        return np.repeat(self.sentences, self.widths)

    @cached_property
    def ranks(self) -> np.ndarray:
        """[R] each row's rank in its sentence, from 0."""
        return np.arange(self.count) - np.repeat(self.starts, self.widths)

    @cached_property
    def groups(self) -> Tensor:
        """[R] which of the S sentences each row belongs to."""
        return self.tensor(np.repeat(np.arange(len(self.widths)), self.widths))

    @cached_property
    def cells(self) -> Tensor:
        """[R] each row's place in a flattened [S, max_width] grid."""
        return self.groups * self.max_width + self.tensor(self.ranks)

    def stage(self, *arrays: np.ndarray) -> None:
        """Let these go to the device with the next upload, since each copy costs more than its bytes."""
        self._staged += arrays

    def tensor(self, array: np.ndarray) -> Tensor:
        if devices.is_host(self.device):
            return torch.from_numpy(array)
        if not any(array is staged for staged in self._staged):
            return (
                self._uploaded[id(array)][1] if id(array) in self._uploaded else devices.to_device(array, self.device)
            )
        tensors = devices.to_device_together(self._staged, self.device)
        self._uploaded.update(
            {id(staged): (staged, tensor) for staged, tensor in zip(self._staged, tensors, strict=True)}
        )
        self._staged = []
        return self._uploaded[id(array)][1]

    def on_host(self) -> Rows:
        return Rows(self.sentences, self.widths, devices.HOST)

    def to_grid(self, values: Tensor, fill: float) -> Tensor:
        """[R, ...] to [S, max_width, ...], with `fill` where a sentence has fewer rows."""
        grid = values.new_full((len(self.widths) * self.max_width, *values.shape[1:]), fill)
        return grid.index_copy_(0, self.cells, values).unflatten(0, (-1, self.max_width))

    def part(self, start: int, stop: int) -> tuple[Rows, slice]:
        """The rows of sentences `start` to `stop`, and where they lie among ours."""
        part = Rows(self.sentences[start:stop], self.widths[start:stop], self.device)
        first = int(self.starts[start])
        return part, slice(first, first + part.count)

    def blocks(self, size: int) -> list[tuple[Rows, slice]]:
        """Even runs of whole sentences, each of about `size` rows at most."""
        if self.count <= size:
            return [(self, slice(0, self.count))]
        even_size = self.count / -(-self.count // size)
        return self.runs(self.starts // even_size)

    def runs(self, keys: np.ndarray) -> list[tuple[Rows, slice]]:
        """Split wherever neighbouring sentences differ in their `keys` [S]."""
        firsts = np.flatnonzero(np.diff(keys, prepend=-1)).tolist()
        return [self.part(*ends) for ends in zip(firsts, [*firsts[1:], len(self.widths)], strict=True)]
