"""Frees a model's own matrices once the fast path has copied them, and brings them back if they are needed."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..devices import release_file_pages


class Originals:
    """Only for a model that no other code can reach. Until `restore`, its own forward pass gives NaN."""

    def __init__(self, model: Any, is_mapped: bool = False) -> None:
        uses = Counter(map(id, model.state_dict(keep_vars=True).values()))
        self._untied = {weight for weight, count in uses.items() if count == 1}
        self._freed: list[tuple[nn.Linear, Callable[[], Tensor]]] = []
        self._is_mapped, self._is_needed, self._lock = is_mapped, False, threading.Lock()

    def free(self, layer: nn.Linear, recover: Callable[[], Tensor] | None) -> None:
        """Without a way to `recover` the matrix exactly, an accelerator's moves to the host, and the host's stays."""
        weight = layer.weight
        is_spare = not self._is_needed and isinstance(weight, nn.Parameter) and id(weight) in self._untied
        if not is_spare or (recover is None and weight.device.type == "cpu"):
            return
        if recover is None:
            on_host, device = weight.detach().cpu(), weight.device
            self._freed.append((layer, lambda: on_host.to(device)))
        else:
            self._freed.append((layer, recover))
        # A matrix that was converted on loading is no part of the file, and its storage can be resized.
        if self._is_mapped and not weight.untyped_storage().resizable():
            release_file_pages(weight)
        layer.weight = nn.Parameter(weight.new_full((), torch.nan).expand(weight.shape), requires_grad=False)

    @property
    def any_freed(self) -> bool:
        return bool(self._freed)

    def restore(self) -> None:
        """For good, since whatever needed them is likely to come again."""
        with self._lock:
            self._is_needed = True
            for layer, recover in self._freed:
                layer.weight = nn.Parameter(recover(), requires_grad=False)
            self._freed = []
