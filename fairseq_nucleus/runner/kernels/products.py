"""Matrix products with constant weights, packed once for the fastest kernel that this torch has."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import devices
from ...backports import cache, zip
from .int8 import int8_kernel

Kernel = Callable[[Tensor], Tensor]
_TYPICAL_ROWS = 64
_TILE_COLUMNS = 52_000


class Product:
    """[N, inputs] to [N, outputs] for several linear layers side by side, the first multiplied by `scale`.

    The outputs in `ignored` may hold anything.
    """

    def __init__(
        self,
        layers: Sequence[nn.Linear],
        int8: bool,
        scale: float = 1.0,
        is_output: bool = False,
        ignored: Sequence[int] = (),
        packs: bool = True,
        dtype: torch.dtype | None = None,
    ) -> None:
        devices.limit_kernel_caches()
        weights = [layer.weight.detach() for layer in layers]
        biases = [
            weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
            for layer, weight in zip(layers, weights, strict=True)
        ]
        is_host_float = devices.is_host(weights[0].device) and (dtype or weights[0].dtype) == torch.float32
        packs = is_host_float and (packs or _host_kernel() is _onednn)  # without MKL, plain products are slow
        if is_host_float and not (int8 or packs or dtype):
            self._kernel = _without_a_copy(weights, biases, scale)
            return
        if scale != 1:
            weights[0], biases[0] = weights[0] * scale, biases[0] * scale
        weight = torch.cat(weights) if len(layers) > 1 else weights[0]
        bias = torch.cat(biases) if any(layer.bias is not None for layer in layers) else None
        if dtype is not None:
            weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
        if int8:
            if ignored:  # their rows may be huge, and must not set the others' scales
                weight = weight.index_copy(0, torch.tensor(ignored), weight[-len(ignored) :])
            self._kernel = int8_kernel(weight, bias, centered=is_output)
        elif packs:
            self._kernel = _host_kernel()(weight, bias)
        else:
            self._kernel = _plain(weight, bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self._kernel(x)


class OutputLayer:
    """Features [N, C] to logits [N, V], in tiles whose results and int8 scratch stay small at any V or N."""

    def __init__(self, layer: nn.Linear, int8: bool, absent: Sequence[int]) -> None:
        self._width, self._absent = len(layer.weight), absent
        count = -(-self._width // _TILE_COLUMNS) if devices.is_host(layer.weight.device) else 1
        weights = layer.weight.detach().tensor_split(count)
        biases = [None] * count if layer.bias is None else layer.bias.detach().tensor_split(count)
        parts: list[Any] = [SimpleNamespace(weight=w, bias=b) for w, b in zip(weights, biases, strict=True)]
        # The absent tokens are among the first.
        self._tiles = [
            Product([part], int8, is_output=True, ignored=() if i else absent) for i, part in enumerate(parts)
        ]

    def __call__(self, features: Tensor) -> Tensor:
        at_once = devices.rows_at_once(features.device, self._width) * 5 // 4
        if len(self._tiles) == 1 and len(features) <= at_once:
            logits = self._tiles[0](features)
        else:
            logits = devices.large_empty(features, len(features), self._width)
            parts = -(-len(features) // at_once)
            for some, rows in zip(features.tensor_split(parts), logits.tensor_split(parts), strict=True):
                for tile, place in zip(self._tiles, rows.tensor_split(len(self._tiles), 1), strict=True):
                    place.copy_(tile(some))
        for token in self._absent:
            logits[:, token].fill_(-torch.inf)
        return logits


def _plain(weight: Tensor, bias: Tensor | None) -> Kernel:
    return lambda x: F.linear(x, weight, bias)


def _without_a_copy(weights: list[Tensor], biases: list[Tensor], scale: float) -> Kernel:
    def kernel(x: Tensor) -> Tensor:
        y = x.new_empty(len(x), sum(map(len, weights)))
        parts = zip(weights, biases, y.split([len(weight) for weight in weights], 1), strict=True)
        for place, (weight, bias, part) in enumerate(parts):
            factor = 1 if place else scale
            torch.addmm(bias, x, weight.T, beta=factor, alpha=factor, out=part)
        return y

    return kernel


def _onednn(weight: Tensor, bias: Tensor | None) -> Kernel:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: multiply(x, packed, bias, "none", [], "")


def _mkl(weight: Tensor, bias: Tensor | None) -> Kernel:
    """Packed weights serve any number of rows, but torch uses them only if told that the number matches."""
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight.contiguous(), 4 * _TYPICAL_ROWS)
    shape_only = torch.tensor(torch.nan).expand(weight.shape)
    multiply = torch.ops.mkl._mkl_linear.default
    return lambda x: multiply(x, packed, shape_only, bias, x.shape[0])


@cache
def _host_kernel() -> Callable[[Tensor, Tensor | None], Kernel]:
    """The first that this torch has and that multiplies correctly. MKL is tuned for Intel's processors only."""
    weight, bias = torch.arange(203 * 131.0).sin().view(203, 131), torch.arange(203.0)
    inputs = [torch.arange(rows * 131.0).cos().view(rows, 131) for rows in (1, 7, 700)]
    cpu_info = Path("/proc/cpuinfo")
    is_intel = "GenuineIntel" in (cpu_info.read_text() if cpu_info.exists() else platform.processor())
    for make in (_mkl, _onednn) if is_intel else (_onednn,):
        with suppress(*devices.UNAVAILABLE):
            kernel = make(weight, bias)
            if all(torch.allclose(kernel(x), F.linear(x, weight, bias), atol=1e-3) for x in inputs):
                return make
    return _plain
