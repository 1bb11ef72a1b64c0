"""Matrix products with constant weights, packed once for the fastest kernel that this torch has."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import devices
from .int8 import int8_kernel

Kernel = Callable[[Tensor], Tensor]
_TYPICAL_ROWS = 64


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
    ) -> None:
        weights = [layer.weight.detach() for layer in layers]
        biases = [
            weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
            for layer, weight in zip(layers, weights, strict=True)
        ]
        if scale != 1:
            weights[0], biases[0] = weights[0] * scale, biases[0] * scale
        weight = torch.cat(weights) if len(layers) > 1 else weights[0]
        bias = torch.cat(biases) if any(layer.bias is not None for layer in layers) else None
        self.width = len(weight)
        devices.limit_kernel_caches()
        if int8:
            if ignored:  # their rows may be huge, and must not set the others' scales
                weight = weight.index_copy(0, torch.tensor(ignored), weight[-len(ignored) :])
            self._kernel = int8_kernel(weight, bias, centered=is_output)
        elif devices.is_host(weight.device) and weight.dtype == torch.float32:
            self._kernel = _host_kernel()(weight, bias)
        else:
            self._kernel = _plain(weight, bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self._kernel(x)


def _plain(weight: Tensor, bias: Tensor | None) -> Kernel:
    return lambda x: F.linear(x, weight, bias)


def _onednn(weight: Tensor, bias: Tensor | None) -> Kernel:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: multiply(x, packed, bias, "none", [], "")


def _mkl(weight: Tensor, bias: Tensor | None) -> Kernel:
    """Packed weights serve any number of rows, but torch uses them only if told that the number matches."""
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight.contiguous(), 4 * _TYPICAL_ROWS)
    shape_only = torch.tensor(torch.nan).expand(weight.shape)
    multiply = torch.ops.mkl._mkl_linear.default
    return lambda x: multiply(x, packed, shape_only, bias, len(x))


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
