"""The functions of `kernels.cpp`, for float32 tensors. They see bare addresses, so each shape is checked here."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import c_double, c_int64, c_void_p
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ... import devices
from ...backports import cache, zip
from ..packed_cache import cached
from . import build

_STORED_TYPES = (torch.float32, torch.float16, torch.bfloat16)  # in the order of their numbers in the C++
_ARGUMENTS = {
    "linear": [c_void_p, c_void_p, c_int64, c_void_p, c_int64, c_void_p, c_int64],
    "linear_int8": [*[c_void_p] * 5, c_int64, c_int64, c_void_p, c_int64, c_void_p, c_void_p, c_int64],
    "rms_norm": [c_void_p, c_void_p, c_int64, c_int64, c_double, c_void_p, c_int64],
    "gated": [c_void_p, c_int64, c_int64, c_int64, c_void_p, c_int64],
    "rotate": [c_void_p, *[c_int64] * 4, c_void_p, c_void_p, c_int64],
    "attend": [c_void_p, c_void_p, c_int64, c_void_p, c_void_p, c_void_p, c_int64],
    "top_k": [c_void_p, c_int64, c_int64, c_int64, c_void_p, c_void_p, c_int64],
}
_LARGE_VALUES = 1 << 20
_PANELS_AT_ONCE = 16


@cache
def _loaded() -> tuple[Any, str]:
    """The library, or else why there is none."""
    try:
        library = build.load()
    except build.Unavailable as reason:
        return None, str(reason)
    for name, arguments in _ARGUMENTS.items():
        getattr(library, name).argtypes, getattr(library, name).restype = arguments, None
    library.lanes.restype = library.panel_width.restype = library.int8_sum_bits.restype = c_int64
    return library, ""


def serve(like: Tensor) -> bool:
    """Whether the kernels can compute on tensors of this device and type."""
    return devices.is_host(like.device) and like.dtype == torch.float32 and _loaded()[0] is not None


def serve_int8() -> bool:
    """That needs AVX-512 with VNNI, or AVX2 without AVX-512."""
    return _loaded()[0] is not None and _loaded()[0].int8_sum_bits() > 0


def int8_adds_pairs() -> bool:
    """Whether the int8 kernel adds two neighbouring products in 16 bits."""
    return _loaded()[0].int8_sum_bits() == 16


@cache
def lanes() -> int:
    """The values in one of the processor's vectors. Attention needs heads that fill whole ones."""
    return _loaded()[0].lanes()


def status() -> str:
    library, reason = _loaded()
    return "native" if library is not None else f"plain PyTorch, which is slower, since {reason}"


def _address(tensor: Tensor, *shape: int) -> int:
    assert tensor.dtype == torch.float32
    assert tensor.shape == shape
    assert tensor.is_contiguous()
    return tensor.data_ptr()


class _Weights(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("panels", "scale", "bias")),
        *((name, c_int64) for name in ("inputs", "outputs", "type")),
    )


def packing_format() -> tuple[int, ...]:
    """All that the packed weights depend on in the processor and the compiler."""
    library = _loaded()[0]
    return () if library is None else (library.lanes(), library.panel_width(), library.int8_sum_bits())


def _panels_of(matrices: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Matrices [outputs, inputs] that lie one under another, as the kernels read them: [panels, inputs, width].

    A few panels are filled at a time, so that no whole matrix is copied on the way.
    """
    outputs, inputs = sum(map(len, matrices)), matrices[0].shape[1]
    width, like = _loaded()[0].panel_width(), matrices[0].new_empty(0, dtype=dtype)
    padding = -outputs % width
    packed = devices.large_empty(like, (outputs + padding) // width, inputs, width)
    matrices = [*matrices, like.new_zeros(padding, inputs)]
    for block, panels in enumerate(packed.split(_PANELS_AT_ONCE)):
        start = block * _PANELS_AT_ONCE * width
        rows = torch.cat([part.to(dtype) for part in _rows_of(matrices, start, start + len(panels) * width)])
        panels.copy_(rows.view(-1, width, inputs).transpose(1, 2))
    return packed


class _Panels:
    """Packed matrices, with a scale and a bias for each output."""

    def __init__(self, panels: Tensor, scale: Tensor, bias: Tensor) -> None:
        self._library, self.panels, self.outputs, self.inputs = _loaded()[0], panels, len(scale), panels.shape[1]
        self._padding = padding = -self.outputs % self._library.panel_width()
        assert (len(panels) * panels.shape[2], panels.shape[2]) == (self.outputs + padding, self._library.panel_width())
        type_number = _STORED_TYPES.index(panels.dtype) if panels.is_floating_point() else 0
        self._vectors = F.pad(scale, (0, padding)), F.pad(bias, (0, padding))
        addresses = (tensor.data_ptr() for tensor in (self.panels, *self._vectors))
        self._weights = ctypes.byref(_Weights(*addresses, self.inputs, self.outputs, type_number))

    def _new_output(self, x: Tensor) -> Tensor:
        rows = x.shape[0]
        is_small = rows * self.outputs < _LARGE_VALUES
        return x.new_empty(rows, self.outputs) if is_small else devices.large_empty(x, rows, self.outputs)


def _rows_of(matrices: Sequence[Tensor], start: int, stop: int) -> Iterator[Tensor]:
    """Each matrix's part of these rows, which are counted through all of them."""
    for matrix in matrices:
        yield matrix[max(start, 0) : max(stop, 0)]
        start, stop = start - len(matrix), stop - len(matrix)


class Linear(_Panels):
    """x W^T * scale + bias, for `weights` that lie one under another. They are stored in 16 bits if that is exact."""

    def __init__(self, weights: Sequence[Tensor], scale: Tensor, bias: Tensor) -> None:
        (panels,) = cached(lambda: (_panels_of(weights, _narrowest_exact_type(weights)),))
        super().__init__(panels, scale, bias)
        self._given_type = weights[0].dtype

    def __call__(self, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        x, y, rows = x.contiguous(), self._new_output(x), x.shape[0]
        added = None if residual is None else _address(residual := residual.contiguous(), rows, self.outputs)
        inputs = _address(x, rows, self.inputs)
        self._library.linear(self._weights, inputs, rows, added, relu, y.data_ptr(), torch.get_num_threads())
        return y

    def rows(self, outputs: Tensor) -> Tensor:
        """[N, inputs] the weights of these `outputs` [N], in the stored type."""
        width = self.panels.shape[2]
        return self.panels[outputs.floor_divide(width), :, outputs.remainder(width)]

    def unpack(self, start: int, stop: int) -> Tensor:
        """Those rows of the weights, exactly as they were given."""
        return self.panels.transpose(1, 2).reshape(-1, self.inputs)[start:stop].to(self._given_type, copy=True)


class LinearInt8(_Panels):
    """(x * balance) W^T * scale + x . mean + bias, for `whole` numbers W within +-127."""

    @staticmethod
    def pack(whole: Tensor) -> tuple[Tensor, Tensor]:
        """The `panels` and the `offsets`. Four neighbouring bytes move as one number."""
        fours = F.pad(whole.to(torch.int8), (0, -whole.shape[1] % 4)).contiguous().view(torch.int32)
        return _panels_of([fours], torch.int32), 128 * whole.sum(1).int()

    def __init__(
        self, panels: Tensor, offsets: Tensor, scale: Tensor, balance: Tensor, mean: Tensor, bias: Tensor
    ) -> None:
        super().__init__(panels, scale, bias)
        self._kept = F.pad(offsets, (0, self._padding)), balance.contiguous(), mean.contiguous()
        self._constants, self._width = [tensor.data_ptr() for tensor in self._kept], len(balance)

    def __call__(self, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        x, y, rows = x.contiguous(), self._new_output(x), x.shape[0]
        added = None if residual is None else _address(residual := residual.contiguous(), rows, self.outputs)
        inputs, scratch = (_address(x, rows, self._width), rows, self._width), x.new_empty(rows, 2 + self.inputs)
        outputs = scratch.data_ptr(), y.data_ptr(), torch.get_num_threads()
        self._library.linear_int8(self._weights, *self._constants, *inputs, added, relu, *outputs)
        return y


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


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    x, (rows, width) = x.contiguous(), x.shape
    y, threads = torch.empty_like(x), torch.get_num_threads()
    _loaded()[0].rms_norm(
        _address(x, rows, width), _address(weight, width), rows, width, epsilon, y.data_ptr(), threads
    )
    return y


def gated(x: Tensor, is_gelu: bool) -> Tensor:
    """silu(a) * b, or gelu_tanh(a) * b, for `x` [N, 2 C], whose halves are a and b. They must fill whole vectors."""
    rows, width = x.shape[0], x.shape[1] // 2
    assert width % lanes() == 0
    y = x.new_empty(rows, width)
    _loaded()[0].gated(_address(x, rows, 2 * width), rows, width, is_gelu, y.data_ptr(), torch.get_num_threads())
    return y


def rotate_(x: Tensor, heads: int, cos: Tensor, sin: Tensor) -> None:
    """Turn the first `heads` of `x` [N, all heads, size] in place, by angles [N, 1, size / 2]."""
    rows, every_head, size = x.shape
    assert heads <= every_head
    assert size % 2 == 0
    angles = _address(cos, rows, 1, size // 2), _address(sin, rows, 1, size // 2)
    address = _address(x, rows, every_head, size)
    _loaded()[0].rotate(address, rows, every_head * size, heads, size // 2, *angles, torch.get_num_threads())


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's `k` best values and their indices, best first and then by index. A NaN counts as the best."""
    x, (rows, width) = x.contiguous(), x.shape
    assert 0 < k <= width
    values, indices = x.new_empty(rows, k), x.new_empty(rows, k, dtype=torch.long)
    outputs = values.data_ptr(), indices.data_ptr()
    _loaded()[0].top_k(_address(x, rows, width), rows, width, k, *outputs, torch.get_num_threads())
    return values, indices


class _Keys(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("lengths", "slots", "starts", "bias")),
        *((name, c_int64) for name in ("rows", "longest", "heads", "key_heads", "size")),
        *((name, c_int64) for name in ("slot_stride", "head_stride", "values_offset", "bias_stride", "window")),
        ("cap", c_double),
    )


class Attention:
    """One query a row attends to its first `lengths` [R] keys, which stay where they are in tables like `like`.

    A table is seen as [keys and values, entries, key heads, slots, size]. Row r reads entry `entries[r]`, or else
    entry 0, and there the slots `slots[r]`, or else 0, 1, 2 and so on. `bias` [heads, 2 T + 1] is added to the
    scores, with the newest key's in its middle column. With a `window`, only that many of the newest keys count.
    A soft `cap` on the scores does not go with a bias.
    """

    def __init__(
        self,
        like: Tensor,
        heads: int,
        lengths: np.ndarray,
        entries: np.ndarray | None = None,
        slots: np.ndarray | None = None,
        bias: Tensor | None = None,
        window: int | None = None,
        cap: float | None = None,
    ) -> None:
        (_, count, key_heads, room, size), strides = like.shape, like.stride()
        longest = int(lengths.max()) if slots is None else slots.shape[1]
        assert (size % lanes(), heads % key_heads, strides[4]) == (0, 0, 1)
        assert entries is None or entries.max() < count
        assert longest <= room if slots is None else slots.max() < room and lengths.max() <= longest
        assert bias is None or (len(bias) == heads and bias.shape[1] // 2 >= longest and not cap)
        arrays = (lengths, slots, None if entries is None else entries * strides[1])
        self._kept = [
            None if array is None else np.ascontiguousarray(array, dtype)
            for array, dtype in zip(arrays, (np.int32, np.int32, np.int64), strict=True)
        ]
        addresses = [None if array is None else array.ctypes.data for array in self._kept]
        addresses.append(None if bias is None else _address(bias, *bias.shape) + 4 * (bias.shape[1] // 2))
        self._bias, self._shape, self._threads = bias, (len(lengths), heads, size), torch.get_num_threads()
        steps = strides[3], strides[2], strides[0], 0 if bias is None else bias.shape[1], window or longest
        self._keys = ctypes.byref(_Keys(*addresses, len(lengths), longest, heads, key_heads, size, *steps, cap or 0))
        self._scratch, self._values = like.new_empty(self._threads, longest + lanes()), like.numel()

    def __call__(self, queries: Tensor, table: Tensor) -> Tensor:
        """[R, heads * size], from scaled `queries` [R, heads, size]. `table` is the tensor that `like` is a view of."""
        (rows, heads, size), strides = self._shape, queries.stride()
        assert (queries.shape, queries.dtype, table.numel()) == (self._shape, torch.float32, self._values)
        if strides[1:] != (size, 1):
            return self(queries.clone(memory_format=torch.contiguous_format), table)
        y = queries.new_empty(rows, heads * size)
        buffers = table.data_ptr(), self._scratch.data_ptr(), y.data_ptr()
        _loaded()[0].attend(self._keys, queries.data_ptr(), strides[0], *buffers, self._threads)
        return y
