"""The functions of `kernels.cpp`, for float32 tensors. They see bare addresses, so each shape is checked here."""

from __future__ import annotations

import ctypes
import struct
from ctypes import c_double, c_int64, c_void_p
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import devices
from ...backports import cache, zip
from . import build, recording

SILU, GELU, GELU_TANH = range(3)
SHARED_VALUES = 1 << 14  # Threads share out a pass over more values than this.
_LARGE_VALUES = 1 << 20


@cache
def _loaded() -> tuple[Any, str]:
    """The library, or else why there is none."""
    try:
        library = build.load()
    except build.Unavailable as reason:
        return None, str(reason)
    library.run.argtypes, library.run.restype = [c_void_p, c_int64, c_int64], None
    for name in ("lanes", "panel_width", "int8_sum_bits", "has_int16"):
        getattr(library, name).restype = c_int64
    return library, ""


def library() -> Any:
    return _loaded()[0]


def serve(like: Tensor) -> bool:
    """Whether the kernels can compute on tensors of this device and type."""
    return devices.is_host(like.device) and like.dtype == torch.float32 and library() is not None


def serve_int8() -> bool:
    """That needs AVX-512 with VNNI, or AVX2 without AVX-512."""
    return library() is not None and library().int8_sum_bits() > 0


def int8_adds_pairs() -> bool:
    """Whether the int8 kernel adds two neighbouring products in 16 bits."""
    return library().int8_sum_bits() == 16


@cache
def lanes() -> int:
    """The values in one of the processor's vectors. Attention needs heads that fill whole ones."""
    return library().lanes()


def packing_format() -> tuple[int, ...]:
    """All that the packed weights depend on in the processor and the compiler."""
    built = library()
    return () if built is None else (built.lanes(), built.panel_width(), built.int8_sum_bits(), built.has_int16())


def status() -> str:
    built, reason = _loaded()
    return "native" if built is not None else f"plain PyTorch, which is slower, since {reason}"


@cache
def _entry(built: Any, kernel: str) -> Any:
    return ctypes.cast(getattr(built, f"{kernel}_entry"), c_void_p).value


def call(built: Any, kernel: str, *arguments: Any, is_large: bool) -> None:
    """An argument is a whole number, None, or something with a `data_ptr`. Only a large call takes several threads."""
    words = [_entry(built, kernel), *[one.data_ptr() if hasattr(one, "data_ptr") else one or 0 for one in arguments]]
    if (current := recording.in_progress.get()) is not None:
        current.note(built.run, words, arguments, is_large)
    built.run(struct.pack(f"{len(words)}q", *words), len(words), torch.get_num_threads() if is_large else 1)


def empty(like: Tensor, rows: int, width: int) -> Tensor:
    """For a kernel's result."""
    if (current := recording.in_progress.get()) is not None:
        return current.empty(rows, width)
    return like.new_empty(rows, width) if rows * width < _LARGE_VALUES else devices.large_empty(like, rows, width)


def checked(tensor: Tensor, *shape: int) -> Tensor:
    assert tensor.dtype == torch.float32
    assert tensor.shape == shape
    assert tensor.is_contiguous()
    return tensor


def _constant(tensor: Tensor, *shape: int) -> Tensor:
    current, tensor = recording.in_progress.get(), checked(tensor, *shape)
    return tensor if current is None else current.copy_of(tensor)


def norm(x: Tensor, weight: Tensor, epsilon: float, bias: Tensor | None = None) -> Tensor:
    """The RMS norm of each row, or with a `bias` its layer norm."""
    x, (rows, width), (bits,) = x.contiguous(), x.shape, struct.unpack("q", struct.pack("d", epsilon))
    constants, y = (_constant(weight, width), None if bias is None else _constant(bias, width)), empty(x, rows, width)
    is_large = rows * width > 2 * SHARED_VALUES
    call(library(), "norm", checked(x, rows, width), *constants, rows, width, bits, y, is_large=is_large)
    return y


def activate(x: Tensor, function: int, is_gated: bool) -> Tensor:
    """f(x), or if it `is_gated`, f(a) * b for the halves a and b of each row. The result must fill whole vectors."""
    rows, width = x.shape[0], x.shape[1] // 2 if is_gated else x.shape[1]
    assert width % lanes() == 0
    x, y = checked(x, rows, 2 * width if is_gated else width), empty(x, rows, width)
    call(library(), "activate", x, rows, width, function, is_gated, y, is_large=rows * width > SHARED_VALUES)
    return y


def rotate_(x: Tensor, heads: int, cos: Tensor, sin: Tensor) -> None:
    """Turn the first `heads` of `x` [N, all heads, size] in place, by angles [N, 1, size / 2]."""
    rows, every_head, size = x.shape
    assert heads <= every_head
    assert size % 2 == 0
    x, angles = checked(x, rows, every_head, size), [checked(part, rows, 1, size // 2) for part in (cos, sin)]
    is_large = x.numel() > 2 * SHARED_VALUES
    call(library(), "rotate", x, rows, every_head * size, heads, size // 2, *angles, is_large=is_large)


def log_softmax_(x: Tensor) -> Tensor:
    """Of each row, in place."""
    rows, width = x.shape
    assert width > 0
    is_large = rows > 1 and rows * width > SHARED_VALUES
    call(library(), "log_softmax", checked(x, rows, width), rows, width, is_large=is_large)
    return x


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's `k` best values and their indices, best first and then by index. A NaN counts as the best."""
    x, (rows, width) = x.contiguous(), x.shape
    assert 0 < k <= width
    values, indices = x.new_empty(rows, k), x.new_empty(rows, k, dtype=torch.long)
    is_large = rows > 1 and rows * width > 2 * SHARED_VALUES
    call(library(), "top_k", checked(x, rows, width), rows, width, k, values, indices, is_large=is_large)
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
    entry 0, and there the slots `slots[r]`, or else 0, 1, 2 and so on. The scores get any soft `cap`. Then `bias`
    [heads, 2 T + 1] is added, with the newest key's in its middle column. With a `window`, only that many of the
    newest keys count.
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
        assert bias is None or (len(bias) == heads and bias.shape[1] // 2 >= longest)
        arrays = (lengths, slots, None if entries is None else entries * strides[1])
        self._kept = [
            None if array is None else np.ascontiguousarray(array, dtype)
            for array, dtype in zip(arrays, (np.int32, np.int32, np.int64), strict=True)
        ]
        addresses = [None if array is None else array.ctypes.data for array in self._kept]
        addresses.append(None if bias is None else checked(bias, *bias.shape).data_ptr() + 4 * (bias.shape[1] // 2))
        steps = strides[3], strides[2], strides[0], 0 if bias is None else bias.shape[1], window or longest
        self._keys = _Keys(*addresses, len(lengths), longest, heads, key_heads, size, *steps, cap or 0)
        self._bias, self._values, self.size = bias, like.numel(), size

    def data_ptr(self) -> int:
        return ctypes.addressof(self._keys)

    def _checked(self, x: Tensor, heads: int, table: Tensor) -> tuple[Tensor, int, Tensor]:
        """`x` [R, heads, size] with each row in one piece, the distance between its rows, and the table."""
        assert (x.shape, x.dtype, table.numel()) == ((self._keys.rows, heads, self.size), torch.float32, self._values)
        x = x if x.stride()[1:] == (self.size, 1) else x.clone(memory_format=torch.contiguous_format)
        return x, x.stride(0), table

    def store_newest(self, keys_and_values: Tensor, table: Tensor) -> None:
        """Each row's [2, key heads, size] go to the last of its slots."""
        keys = self._keys
        given = self._checked(keys_and_values.view(keys.rows, -1, self.size), 2 * keys.key_heads, table)
        call(library(), "store_newest", self, *given, is_large=keys_and_values.numel() > 2 * SHARED_VALUES)

    def __call__(self, queries: Tensor, table: Tensor) -> Tensor:
        """[R, heads * size], from scaled `queries` [R, heads, size]. `table` is the tensor that `like` is a view of."""
        keys = self._keys
        y, is_large = empty(queries, keys.rows, keys.heads * self.size), keys.rows * keys.longest * keys.heads > 128
        call(library(), "attend", self, *self._checked(queries, keys.heads, table), y, is_large=is_large)
        return y
