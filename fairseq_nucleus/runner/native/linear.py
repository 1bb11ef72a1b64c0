"""The matrices that the CPU's kernels multiply by, and how they are packed."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import c_double, c_int64, c_void_p

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ... import devices
from ..packed_cache import cached
from .kernels import SHARED_VALUES, call, checked, empty, lanes, library

MOST_BEST = 64  # that `RoughOutput.settle_` can make exact

# In the order of their numbers in the C++. A whole number of the last two types carries four int8 weights, or two.
_STORED_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int16)
_PANELS_AT_ONCE = 16


class _Weights(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("panels", "scale", "bias", "zero_sums")),
        *((name, c_int64) for name in ("inputs", "outputs", "type")),
    )


def _panels_of(matrices: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Matrices [outputs, inputs] that lie one under another, as the kernels read them: [panels, inputs, width].

    A few panels are filled at a time, so that no whole matrix is copied on the way.
    """
    outputs, inputs = sum(map(len, matrices)), matrices[0].shape[1]
    width, like = library().panel_width(), matrices[0].new_empty(0, dtype=dtype)
    padding = -outputs % width
    packed = devices.large_empty(like, (outputs + padding) // width, inputs, width)
    matrices = [*matrices, like.new_zeros(padding, inputs)]
    for block, panels in enumerate(packed.split(_PANELS_AT_ONCE)):
        start = block * _PANELS_AT_ONCE * width
        rows = torch.cat([part.to(dtype) for part in _rows_of(matrices, start, start + len(panels) * width)])
        panels.copy_(rows.view(-1, width, inputs).transpose(1, 2))
    return packed


def _rows_of(matrices: Sequence[Tensor], start: int, stop: int) -> Iterator[Tensor]:
    """Each matrix's part of these rows, which are counted through all of them."""
    for matrix in matrices:
        if stop > 0 and start < matrix.shape[0]:
            yield matrix[max(start, 0) : stop]
        start, stop = start - matrix.shape[0], stop - matrix.shape[0]


class _Panels:
    """Packed matrices, with a scale and a bias for each output."""

    def __init__(self, panels: Tensor, scale: Tensor, bias: Tensor, zero_sums: Tensor | None = None) -> None:
        self._library, self.panels, self.outputs, self.inputs = library(), panels, len(scale), panels.shape[1]
        padding = -self.outputs % self._library.panel_width()
        assert (len(panels) * panels.shape[2], panels.shape[2]) == (self.outputs + padding, self._library.panel_width())
        self._vectors = [None if one is None else F.pad(one, (0, padding)) for one in (scale, bias, zero_sums)]
        addresses = (None if tensor is None else tensor.data_ptr() for tensor in (panels, *self._vectors))
        self._weights = _Weights(*addresses, self.inputs, self.outputs, _STORED_TYPES.index(panels.dtype))
        self._address = ctypes.addressof(self._weights)

    def _multiply(
        self, x: Tensor, residual: Tensor | None, relu: bool, row_terms: Tensor | None, nonzero: Tensor | None
    ) -> Tensor:
        rows = x.shape[0]
        x, y = checked(x.contiguous(), rows, self.inputs), empty(x, rows, self.outputs)
        added = None if residual is None else checked(residual.contiguous(), rows, self.outputs)
        is_large = rows * self.inputs * self.outputs > 4 * SHARED_VALUES
        call(self._library, "linear", self._address, x, row_terms, nonzero, rows, added, relu, y, is_large=is_large)
        return y


class Linear(_Panels):
    """x W^T * scale + bias, for `weights` that lie one under another. They are stored in 16 bits if that is exact.

    If x `is_sparse`, its zeros are skipped wherever that is quicker, with the same result.
    """

    def __init__(self, weights: Sequence[Tensor], scale: Tensor, bias: Tensor, is_sparse: bool = False) -> None:
        (panels,) = cached(lambda: (_panels_of(weights, _narrowest_exact_type(weights)),))
        super().__init__(panels, scale, bias)
        self._given_type = weights[0].dtype
        # Zero times a weight that is not finite is NaN, which must show.
        self._skips_zeros = is_sparse and bool(cached(lambda: (panels.sum(dtype=torch.float32).isfinite()[None],))[0])

    def __call__(self, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        nonzero = None
        if self._skips_zeros:
            rows, width = x.shape[0], self.inputs
            x, nonzero = checked(x.contiguous(), rows, width), empty(x, rows, 1 + width)
            call(self._library, "list_nonzero", x, rows, width, nonzero, is_large=rows * width > SHARED_VALUES)
        return self._multiply(x, residual, relu, None, nonzero)

    def rows(self, outputs: Tensor) -> Tensor:
        """[N, inputs] the weights of these `outputs` [N], in the stored type."""
        width = self.panels.shape[2]
        return self.panels[outputs.floor_divide(width), :, outputs.remainder(width)]

    def unpack(self, start: int, stop: int) -> Tensor:
        """Those rows of the weights, exactly as they were given."""
        return self.panels.transpose(1, 2).reshape(-1, self.inputs)[start:stop].to(self._given_type, copy=True)


def _narrowest_exact_type(weights: Sequence[Tensor]) -> torch.dtype:
    """Many published float32 checkpoints hold only 16-bit values. A few rows at a time keep the copies small."""
    if all(weight.dtype == torch.bfloat16 for weight in weights):
        return torch.bfloat16
    parts = [part for weight in weights for part in weight.split(256)]
    for dtype in (torch.bfloat16, torch.float16):
        errors = (part.to(dtype).float().sub_(part).abs_().max() for part in parts)  # NaN where a value is not finite
        if all(error == 0 for error in errors):
            return dtype
    return torch.float32


class LinearInt8(_Panels):
    """(x * balance) W^T * scale + x . mean + bias, for `whole` numbers W within +-127. Each row of x is rounded too."""

    @staticmethod
    def pack(whole: Tensor) -> tuple[Tensor, Tensor]:
        """The `panels` and the `offsets`, for inputs of 8 bits. Four neighbouring bytes move as one number."""
        fours = F.pad(whole.to(torch.int8), (0, -whole.shape[1] % 4)).contiguous().view(torch.int32)
        return _panels_of([fours], torch.int32), 128 * whole.sum(1).int()

    def __init__(
        self, panels: Tensor, offsets: Tensor | None, scale: Tensor, balance: Tensor, mean: Tensor, bias: Tensor
    ) -> None:
        super().__init__(panels, scale, bias, offsets)
        self._kept, self._width = (balance.contiguous(), mean.contiguous()), len(balance)
        self._constants = [self._address, *(tensor.data_ptr() for tensor in self._kept)]

    def __call__(self, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        rows, width = x.shape[0], self._width
        x, rounded, row_terms = checked(x.contiguous(), rows, width), empty(x, rows, self.inputs), empty(x, rows, 2)
        is_large = rows * width > SHARED_VALUES
        call(self._library, "round_rows", *self._constants, x, rows, width, rounded, row_terms, is_large=is_large)
        return self._multiply(rounded, residual, relu, row_terms, None)


class _OutputWeights(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("matrix", "bias", "scale", "balance")),
        *((name, c_int64) for name in ("tokens", "width", "type")),
        ("usual_scale", c_double),
    )


class RoughOutput(LinearInt8):
    """An output layer `matrix` in int8. The inputs have 16 bits, so the tokens' errors are independent, and known."""

    @staticmethod
    def serves(matrix: Tensor) -> bool:
        is_readable = matrix.is_contiguous() and matrix.dtype in _STORED_TYPES[:3]
        return bool(library().has_int16()) and is_readable and matrix.shape[1] % lanes() == 0

    @staticmethod
    def pack_pairs(whole: Tensor) -> Tensor:
        """The `panels`, from int8. Two neighbouring bytes move as one number."""
        return _panels_of([whole.view(torch.int16)], torch.int16)

    def __init__(
        self, matrix: Tensor, panels: Tensor, scale: Tensor, balance: Tensor, mean: Tensor, bias: Tensor
    ) -> None:
        super().__init__(panels, None, scale, balance, mean, bias)
        assert matrix.shape == (self.outputs, self._width)
        self._matrix, self._usual_scale = matrix, float(scale.median())

    def _exact_weights(self) -> _OutputWeights:
        addresses = self._matrix.data_ptr(), self._weights.bias, self._weights.scale, self._kept[0].data_ptr()
        sizes = self.outputs, self._width, _STORED_TYPES.index(self._matrix.dtype)
        return _OutputWeights(*addresses, *sizes, self._usual_scale)

    def exactly(self, features: Tensor) -> Tensor:
        """Every logit, from the matrix itself."""
        rows, exact = features.shape[0], self._exact_weights()
        features, logits = checked(features.contiguous(), rows, self._width), empty(features, rows, self.outputs)
        call(self._library, "exact_logits", ctypes.addressof(exact), features, rows, logits, is_large=True)
        return logits

    def settle_(self, logits: Tensor, features: Tensor, cells: np.ndarray, best: int) -> None:
        """Turn the rough `logits` [R, V] of these `features` into log-probabilities, in place.

        These are computed again, exactly: the `cells` of the flattened logits, each row's `best` among its other
        tokens, and every token whose error would show in the mass of those others.
        """
        rows, tokens, cells = logits.shape[0], self.outputs, np.sort(cells).astype(np.int64, copy=False)
        starts = cells.searchsorted(np.arange(0, (rows + 1) * tokens, tokens))  # It leaves out any cell of no row.
        assert 0 < best <= min(MOST_BEST, tokens)
        exact, features = self._exact_weights(), checked(features.contiguous(), rows, self._width)
        inputs = ctypes.addressof(exact), features, rows, best
        named = cells.ctypes.data, starts.ctypes.data
        call(self._library, "settle", *inputs, *named, checked(logits, rows, tokens), is_large=rows > 1)
