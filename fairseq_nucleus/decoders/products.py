"""Matrix products with constant weights, packed once for the fastest kernel that this torch has."""

from __future__ import annotations

import platform
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import devices

Kernel = Callable[[Tensor], Tensor]
_TYPICAL_ROWS = 64
# What a missing or changed private operator raises.
UNAVAILABLE = (AttributeError, RuntimeError, TypeError)


class Product:
    """[N, inputs] to [N, outputs] for several linear layers side by side, the first multiplied by `scale`."""

    def __init__(self, layers: Sequence[nn.Linear], int8: bool, scale: float = 1.0) -> None:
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
        if int8:
            self._kernel = _int8_by_row(weight, bias) if _int8_weight_range() else _int8_public(weight, bias)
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
        with suppress(*UNAVAILABLE):
            kernel = make(weight, bias)
            if all(torch.allclose(kernel(x), F.linear(x, weight, bias), atol=1e-3) for x in inputs):
                return make
    return _plain


def _quantize_rows(x: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """x as whole numbers within +-largest, and each row's scale [N, 1]."""
    scale = x.abs().amax(1, keepdim=True).clamp_(min=1e-20).div_(largest)
    return (x * scale.reciprocal()).round_(), scale


def _int8_by_row(weight: Tensor, bias: Tensor | None, weight_range: int | None = None) -> Kernel:
    """Each input row has its own scale, so that a row's result does not depend on its neighbours."""
    whole, scales = _quantize_rows(weight, weight_range or _int8_weight_range())
    packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), [_TYPICAL_ROWS, weight.shape[1]])
    scales, zeros = scales.flatten(), torch.zeros(len(weight), dtype=torch.long)
    multiply = torch.ops.onednn.qlinear_pointwise.default

    def kernel(x: Tensor) -> Tensor:
        x, scale = _quantize_rows(x, 127)
        unsigned = x.add_(128).to(torch.uint8)
        y = multiply(unsigned, 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], "")
        return y.mul_(scale) if bias is None else torch.addcmul(bias, y, scale, out=y)

    return kernel


@cache
def _int8_weight_range() -> int:
    """The widest weights that multiply exactly, or 0. Without VNNI, x86 saturates on full 8-bit weights."""
    ones = torch.ones(_TYPICAL_ROWS, _TYPICAL_ROWS)
    try:
        exact = (n for n in (127, 63) if torch.allclose(_int8_by_row(ones, None, n)(ones), ones @ ones))
        return next(exact, 0)
    except UNAVAILABLE:
        return 0


def _int8_public(weight: Tensor, bias: Tensor | None) -> Kernel:
    """torch's dynamic quantization, which takes one scale for all rows."""
    from torch.ao.nn.quantized.dynamic import Linear

    scales = _quantize_rows(weight, 127)[1].flatten()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecation notices that a user cannot act on
        layer = Linear(weight.shape[1], weight.shape[0])
        zeros = torch.zeros(len(weight), dtype=torch.long)
        layer.set_weight_bias(torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8), bias)
    return layer
