"""Matrix products with constant weights, prepared once for the fastest kernel that serves them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import devices
from ..backports import zip
from .attention import soft_capped
from .int8 import Quantized, int8_kernel
from .layout import Transform
from .native import kernels
from .native.linear import Linear, LinearInt8, RoughOutput
from .originals import Originals
from .packed_cache import cached

_TILE_COLUMNS = 52_000
# In a narrower or smaller output layer, int8 saves less than it costs to find and compute the tokens that matter.
_LEAST_ROUGH_WIDTH, _LEAST_ROUGH_TOKENS = 384, 8000
_SAMPLED_TOKENS, _TOKENS_AT_ONCE = 4096, 512


class Product:
    """[N, inputs] to [N, outputs] for several linear layers side by side, the first multiplied by `scale`.

    The arithmetic has the type `dtype`, by default the weights' own. The outputs in `ignored` may hold anything.
    An input that `is_sparse` is likely to be mostly zeros.
    """

    rows: Transform  # Without int8, it gives the weights of some outputs [N], as [N, inputs].

    def __init__(
        self,
        layers: Sequence[nn.Linear],
        int8: bool,
        scale: float = 1.0,
        is_output: bool = False,
        ignored: Sequence[int] = (),
        dtype: torch.dtype | None = None,
        originals: Originals | None = None,
        is_sparse: bool = False,
    ) -> None:
        weights = [layer.weight.detach() for layer in layers]
        like = weights[0].new_empty(0, dtype=dtype)
        biases = [
            like.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias.detach().to(like.dtype)
            for layer in layers
        ]
        bias, has_bias = torch.cat([biases[0] * scale, *biases[1:]]), any(layer.bias is not None for layer in layers)
        recoveries: list[Any] = [None] * len(layers)
        self._kernel: Callable[[Tensor, Tensor | None, bool], Tensor]
        if kernels.serve(like) and not int8:
            scales = torch.ones_like(bias)
            scales[: len(weights[0])] = scale  # It stays out of the weights, which might then need more bits.
            self._kernel = linear = Linear(weights, scales, bias, is_sparse)
            self.rows = linear.rows
            stops = accumulate(map(len, weights))
            recoveries = [partial(linear.unpack, stop - len(w), stop) for w, stop in zip(weights, stops, strict=True)]
        else:
            matrix = partial(_joined, weights, like.dtype, scale, ignored if int8 else ())
            if int8 and kernels.serve_int8():
                panels, offsets, scales, balance, mean = cached(lambda: _packed_int8(matrix(), is_output))
                self._kernel = LinearInt8(panels, offsets, scales, balance, mean, bias)
            else:
                self._kernel = _torch_kernel(weight := matrix(), bias if has_bias else None, int8, is_output)
                if not int8:
                    self.rows = partial(weight.index_select, 0)
            if (
                len(layers) == 1 and scale == 1 and like.dtype == weights[0].dtype
            ):  # The kernel reads the original itself.
                return
        for layer, recover in zip(layers, recoveries, strict=True):
            if originals is not None:
                originals.free(layer, recover)

    def __call__(self, x: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
        """The product, then any ReLU, then plus any `residual`."""
        return self._kernel(x, residual, relu)


def _joined(weights: list[Tensor], dtype: torch.dtype, scale: float, ignored: Sequence[int]) -> Tensor:
    """The `ignored` rows may be huge, and must not set the others' scales, so others take their place."""
    weights = [weight.to(dtype) for weight in weights]
    first = weights[0] if scale == 1 else weights[0] * scale
    weight = torch.cat([first, *weights[1:]]) if len(weights) > 1 else first
    return weight.index_copy(0, torch.tensor(ignored), weight[-len(ignored) :]) if ignored else weight


def _packed_int8(weight: Tensor, is_output: bool) -> tuple[Tensor, ...]:
    whole, scales, balance, mean = Quantized.of(weight, is_output, kernels.int8_adds_pairs())
    return (*LinearInt8.pack(whole), scales, balance, torch.zeros_like(balance) if mean is None else mean)


def _packed_roughly(matrix: Tensor, absent: Sequence[int]) -> tuple[Tensor, ...]:
    """A sample of the tokens gives the columns' means and sizes, so that no whole matrix is copied on the way."""
    sampled = [token for token in range(0, len(matrix), -(-len(matrix) // _SAMPLED_TOKENS)) if token not in absent]
    _, _, balance, mean = Quantized.of(matrix[sampled].float(), centered=True)
    assert mean is not None
    balance = balance.clamp(min=float(balance.median()) / 16)  # A token outside the sample may use an idle column.
    whole, scales = torch.empty_like(matrix, dtype=torch.int8), balance.new_empty(len(matrix))
    for start in range(0, len(matrix), _TOKENS_AT_ONCE):
        part = slice(start, start + _TOKENS_AT_ONCE)
        whole[part], scales[part], *_ = Quantized.around(matrix[part].float(), balance, mean)
    return RoughOutput.pack_pairs(whole), scales, balance, mean


def _torch_kernel(weight: Tensor, bias: Tensor | None, int8: bool, is_output: bool) -> Any:
    multiply = int8_kernel(weight, bias, centered=is_output) if int8 else partial(F.linear, weight=weight, bias=bias)
    return partial(_step_by_step, multiply)


def _step_by_step(multiply: Transform, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    y = multiply(x).relu_() if relu else multiply(x)
    if residual is None:
        return y
    return y.add_(residual) if y.dtype == residual.dtype else residual + y


class OutputLayer:
    """Hidden states [N, C] to logits [N, V]. With int8 it works in tiles, whose scratch stays small at any V or N.

    `rows` looks tokens up in its matrix, so that a model whose embeddings are the same need not hold them too.
    """

    rows: Transform
    rough: RoughOutput | None = None  # the quicker way, for those who read only the best tokens

    def __init__(
        self,
        layer: nn.Linear,
        int8: bool,
        absent: Sequence[int],
        originals: Originals | None,
        dtype: torch.dtype | None = None,
        cap: float | None = None,
    ) -> None:
        self._width, self._absent, self._is_tiled, self._cap = len(layer.weight), absent, int8, cap
        matrix = layer.weight.detach()
        like = matrix.new_empty(0, dtype=dtype)
        is_large = len(matrix) >= _LEAST_ROUGH_TOKENS and matrix.shape[1] >= _LEAST_ROUGH_WIDTH
        is_rough = is_large and cap is None and not int8 and kernels.serve(like) and RoughOutput.serves(matrix)
        if not (int8 or is_rough):
            self._tiles = [Product([layer], int8, dtype=dtype, originals=originals)]
            self.rows = self._tiles[0].rows
            return
        self.rows = partial(matrix.index_select, 0)
        if is_rough:
            bias = like.new_zeros(len(matrix)) if layer.bias is None else layer.bias.detach().to(like.dtype, copy=True)
            bias[list(absent)] = -torch.inf
            panels, scales, balance, mean = cached(lambda: _packed_roughly(matrix, absent))
            self.rough = RoughOutput(matrix, panels, scales, balance, mean, bias)
            return
        count = -(-self._width // _TILE_COLUMNS)
        weights = matrix.tensor_split(count)
        biases = [None] * count if layer.bias is None else layer.bias.detach().tensor_split(count)
        parts: list[Any] = [SimpleNamespace(weight=w, bias=b) for w, b in zip(weights, biases, strict=True)]
        # The absent tokens are among the first.
        self._tiles = [
            Product([part], int8, is_output=True, ignored=() if i else absent, dtype=dtype)
            for i, part in enumerate(parts)
        ]

    def __call__(self, features: Tensor) -> Tensor:
        if self.rough is not None:
            return self.rough.exactly(features)
        at_once = devices.rows_at_once(features.device, self._width) * 5 // 4
        if len(self._tiles) == 1 and (len(features) <= at_once or not self._is_tiled):
            logits = self._tiles[0](features)
        else:
            logits = devices.large_empty(features, len(features), self._width)
            parts = -(-len(features) // at_once)
            for some, rows in zip(features.tensor_split(parts), logits.tensor_split(parts), strict=True):
                for tile, place in zip(self._tiles, rows.tensor_split(len(self._tiles), 1), strict=True):
                    place.copy_(tile(some))
        if self._cap is not None:
            logits = soft_capped(logits, self._cap)
        for token in self._absent:
            logits[:, token].fill_(-torch.inf)
        return logits
