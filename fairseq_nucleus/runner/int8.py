"""int8 matrix products on the CPU. Each input row has its own scale, so its neighbours do not change its result."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from ..backports import cache
from ..devices import UNAVAILABLE, limit_kernel_caches
from .layout import Transform

_LARGEST = 127
_ZERO = 128  # of the unsigned inputs
_TINY = 1e-20


class Backend(NamedTuple):
    # (whole weights [O, I], their scales [O]) to a product whose inputs lie within +-127, and may be overwritten.
    pack: Callable[[Tensor, Tensor], Transform]
    # Without VNNI, x86 adds the products of two neighbouring weights in 16 bits, which must not overflow.
    adds_pairs: bool


class Quantized(NamedTuple):
    """A matrix as `whole * scales[:, None] * balance + mean`."""

    whole: Tensor  # [O, I] within +-127
    scales: Tensor  # [O]
    balance: Tensor  # [I]
    mean: Tensor | None  # [I]

    @classmethod
    def of(cls, weight: Tensor, centered: bool, adds_pairs: bool = False) -> Quantized:
        """With `centered`, the rows' mean stays in float32: in an output layer it dwarfs their differences."""
        mean = weight.mean(0) if centered else None
        # Columns of equal size put the inputs' few steps where they matter to the result.
        balance = (weight if mean is None else weight - mean).square().mean(0).sqrt_().clamp_(min=_TINY)
        return cls.around(weight, balance, mean, adds_pairs)

    @classmethod
    def around(cls, weight: Tensor, balance: Tensor, mean: Tensor | None, adds_pairs: bool = False) -> Quantized:
        weight = weight / balance if mean is None else (weight - mean).div_(balance)
        largest = weight.abs().amax(1)
        if adds_pairs and weight.shape[1] > 1:
            largest = torch.maximum(largest, (weight[:, :-1:2] + weight[:, 1::2]).abs_().amax(1))
        scales = largest.clamp_(min=_TINY) / _LARGEST
        return cls(weight.div_(scales[:, None]).round_(), scales, balance, mean)


def int8_kernel(weight: Tensor, bias: Tensor | None, centered: bool = False, using: Backend | None = None) -> Transform:
    """By torch's operators, for a processor that the native kernel does not serve."""
    using = using or backend()
    whole, scales, balance, mean = Quantized.of(weight, centered, using.adds_pairs)
    multiply = using.pack(whole, scales)

    def kernel(x: Tensor) -> Tensor:
        balanced = x * balance
        scale = balanced.abs().amax(1, keepdim=True).clamp_(min=_TINY).div_(_LARGEST)
        y = multiply(balanced.div_(scale))
        if mean is not None:
            torch.addcmul(x @ mean[:, None], y, scale, out=y)
            return y if bias is None else y.add_(bias)
        return y.mul_(scale) if bias is None else torch.addcmul(bias, y, scale, out=y)

    return kernel


def _onednn(whole: Tensor, scales: Tensor) -> Transform:
    limit_kernel_caches()
    packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), [64, whole.shape[1]])
    zeros, multiply = torch.zeros(len(whole), dtype=torch.long), torch.ops.onednn.qlinear_pointwise.default

    def product(x: Tensor) -> Tensor:
        unsigned = x.add_(_ZERO + 0.5).to(torch.uint8)
        return multiply(unsigned, 1.0, _ZERO, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], "")

    return product


def _quantized(whole: Tensor, scales: Tensor) -> Tensor:
    zeros = torch.zeros(len(whole), dtype=torch.long)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecation notices that a user cannot act on
        return torch.quantize_per_channel(whole * scales[:, None], scales, zeros, 0, torch.qint8)


def _fbgemm(whole: Tensor, scales: Tensor) -> Transform:
    packed = torch.ops.quantized.linear_prepack(_quantized(whole, scales), None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
    return lambda x: multiply(x, 1.0, _ZERO, packed)


def _public(whole: Tensor, scales: Tensor) -> Transform:
    """torch's dynamic quantization, which rounds the inputs again, to 7 bits and by one scale for all rows."""
    from torch.ao.nn.quantized.dynamic import Linear

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        layer = Linear(whole.shape[1], whole.shape[0])
    layer.set_weight_bias(_quantized(whole, scales), None)
    return layer


PUBLIC = Backend(_public, False)


@cache
def backend() -> Backend:
    """The first that this torch has and that cannot overflow. oneDNN is the faster only where it has VNNI."""
    signs = torch.ones(64, 64)
    signs[1::2, 1::2] = signs[2::4] = -1
    for candidate in (Backend(_onednn, False), Backend(_fbgemm, True)):
        with suppress(*UNAVAILABLE):
            if torch.allclose(int8_kernel(signs, None, using=candidate)(signs), signs @ signs.T, atol=1):
                return candidate
    return PUBLIC
