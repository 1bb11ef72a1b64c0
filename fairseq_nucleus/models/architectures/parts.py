"""What the architectures here have in common."""

from __future__ import annotations

from dataclasses import field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import devices
from ...runner.layout import Transform
from ...runner.native import kernels


def option(default: Any, text: str) -> Any:
    """A field of a fairseq config."""
    return field(default=default, metadata={"help": text})


class RMSNorm(nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """The result has the type of the `weight`, by default its own."""
        weight = self.weight if weight is None else weight
        # torch's own takes one launch, but is slower on a CPU. Before 2.6 it squares in float16, which overflows.
        if not devices.is_host(x.device) and devices.has_torch("2.6"):
            return F.rms_norm(x, weight.shape, weight.to(x.dtype), self.eps).to(weight.dtype)
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = length.square().div_(x.shape[-1]).add_(self.eps).rsqrt_()
        return (x * scale).to(weight.dtype) * weight

    def for_fast_path(self) -> Transform:
        """This norm for [N, C], in one call where the CPU's kernels serve."""
        is_native = kernels.serve(self.weight)
        return partial(kernels.norm, weight=self.weight, epsilon=self.eps) if is_native else self.forward


class GemmaNorm(RMSNorm):
    """It adds one to its weights, in float32, as 16 bits would round the sum. If it `widens`, its result stays so."""

    def __init__(self, width: int, eps: float, widens: bool = False) -> None:
        super().__init__(width, eps)
        self.widens = widens

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        normed = super().forward(x.float(), self.weight.float() + 1 if weight is None else weight)
        return normed if self.widens else normed.to(self.weight.dtype)

    def for_fast_path(self) -> Transform:
        weight = self.weight.detach().float() + 1
        if kernels.serve(self.weight):
            return partial(kernels.norm, weight=weight, epsilon=self.eps)
        return partial(self.forward, weight=weight)
