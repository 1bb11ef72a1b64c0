"""What differs between the CPU and an accelerator: the cost of reading a result, and the memory."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import platform
import re
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.torch_version import TorchVersion

from .backports import cache, zip
from .errors import NucleusError

HOST = torch.device("cpu")
CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMORY_INFO = Path("/proc/meminfo")
OWN_LIMITS, OWN_STATUS = Path("/proc/self/limits"), Path("/proc/self/status")
OWN_CGROUPS = Path("/proc/self/cgroup")
# glibc reuses blocks up to 32 MB. It maps larger ones afresh, and their page faults cost as much as a softmax.
_HOST_BLOCK_BYTES = 24 << 20
# What a missing or changed private operator raises.
UNAVAILABLE = (AttributeError, RuntimeError, TypeError)
_CACHED_KERNELS = 64
_ALIGNMENT, _CACHE_LINE = 16, 64
_GAP = np.zeros(_ALIGNMENT, np.uint8)
_LEAST_BLOCK_ROWS = 128  # with fewer, a product waits for its weights
_KERNEL_RESERVE = 64 << 20  # for the code and scratch space that the matrix libraries allocate


def choose(cpu: bool | None) -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")


def weight_of(model: Any) -> Tensor:
    """One of its weights, which gives its device and precision."""
    return next(model.parameters(), torch.empty(0))


def is_host(device: torch.device) -> bool:
    """Whether tensors on `device` can be read without waiting for it."""
    return device.type == "cpu"


def captures_graphs(device: torch.device) -> bool:
    """Before torch 2.1, a capture would make other threads' use of the GPU fail."""
    return device.type == "cuda" and has_torch("2.1")


def rows_at_once(device: torch.device, columns: int) -> int:
    """How many float32 rows of this width to work on together."""
    return max(_LEAST_BLOCK_ROWS, _HOST_BLOCK_BYTES // (4 * columns)) if is_host(device) else sys.maxsize


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


def to_device_together(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Upload several arrays in one copy."""
    return list(unpack(to_device(pack(tuple(arrays)), device), tuple(arrays)))


def pack(nested: Any) -> np.ndarray:
    """The bytes of all the arrays in these nested tuples."""
    parts: list[np.ndarray] = []
    _map_arrays(lambda array: parts.extend([array.ravel().view(np.uint8), _GAP[: -array.nbytes % _ALIGNMENT]]), nested)
    return np.concatenate(parts)


def unpack(packed: Tensor, nested: Any) -> Any:
    """The tuples that were packed, with a view of `packed` in place of each array."""
    start = 0

    def view(array: np.ndarray) -> Tensor:
        nonlocal start
        part = packed[start : start + array.nbytes]
        start += array.nbytes + -array.nbytes % _ALIGNMENT
        return part.view(torch.from_numpy(np.empty(0, array.dtype)).dtype).view(array.shape)

    return _map_arrays(view, nested)


class Uploads:
    """Brings the arrays of one step to the device together, since each copy costs more than its bytes."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # Both go by an array's id, and hold the array so that the id stays its own.
        self._staged: dict[int, np.ndarray] = {}
        self._sent: dict[int, tuple[np.ndarray, Tensor]] = {}

    def stage(self, *arrays: np.ndarray) -> None:
        """Let these go with the next upload."""
        self._staged.update({id(array): array for array in arrays if id(array) not in self._sent})

    def tensor(self, array: np.ndarray) -> Tensor:
        if is_host(self.device):
            return torch.from_numpy(array)
        if id(array) in self._staged:
            arrays, self._staged = list(self._staged.values()), {}
            tensors = to_device_together(arrays, self.device)
            self._sent.update({id(one): (one, tensor) for one, tensor in zip(arrays, tensors, strict=True)})
        return self._sent[id(array)][1] if id(array) in self._sent else to_device(array, self.device)

    def send(self, plan: Any) -> Any:
        """The same nested tuples, with a tensor in place of each array."""
        if not is_host(self.device):
            _map_arrays(self.stage, plan)
        return _map_arrays(self.tensor, plan)


def _map_arrays(function: Callable[[np.ndarray], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)([_map_arrays(function, item) for item in value])
    return function(value) if isinstance(value, np.ndarray) else value


def bucket(size: int, device: torch.device, least: int = 16) -> int:
    """An accelerator prepares work for each new shape, so its sizes are rounded up to a few."""
    return size if is_host(device) else power_of_two(max(size, least))


@cache
def has_torch(version: str) -> bool:
    return TorchVersion(torch.__version__) >= version


def power_of_two(at_least: int) -> int:
    return 1 << (int(at_least) - 1).bit_length()


class _WithoutCudnnAttention:
    """It plans anew for each shape. Its switch is the whole process's, so the last engine to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._inside, self._was_enabled = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._inside += 1

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                torch.backends.cuda.enable_cudnn_sdp(self._was_enabled)


_without_cudnn_attention = _WithoutCudnnAttention()


def without_cudnn_attention(device: torch.device) -> AbstractContextManager[Any]:
    has_switch = not is_host(device) and hasattr(torch.backends.cuda, "enable_cudnn_sdp")
    return _without_cudnn_attention if has_switch else nullcontext()


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
    """With queries that are scaled already. A `mask` is added to the scores, or says which of them count."""
    if has_torch("2.1.1"):  # 2.1.0 is wrong for a mask with inputs that are not contiguous.
        return F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal, scale=1.0)
    scores = queries @ keys.mT
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    return scores.float().softmax(-1).to(values.dtype) @ values


def to_host(*tensors: Tensor) -> list[np.ndarray]:
    """Read several tensors with one synchronization. Integers must be below 2**24."""
    if is_host(tensors[0].device):
        return [tensor.numpy() for tensor in tensors]
    flat = torch.cat([tensor.flatten().float() for tensor in tensors]).cpu()
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(like.shape).to(like.dtype).numpy() for part, like in zip(parts, tensors, strict=True)]


def large_zeros(like: Tensor, *shape: int) -> Tensor:
    return large_empty(like, *shape).zero_()


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """numpy asks Linux for huge pages and torch does not, which costs a page fault for every 4 KB."""
    if like.device.type != "cpu" or not all(shape):
        return like.new_empty(shape)
    size = math.prod(shape) * like.element_size()
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE  # A vector that straddles two lines takes twice as long to load.
    return torch.from_numpy(memory[start : start + size]).view(like.dtype).view(shape)


def limit_kernel_caches() -> None:
    """oneDNN keeps about 1 MB for each of its last 1,024 shapes, twice, and our rows change at every step."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # each is read on first use
        os.environ.setdefault(name, str(_CACHED_KERNELS))


def release_freed_memory() -> None:
    """glibc keeps the pages of a freed checkpoint, which large caches cannot reuse."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def release_file_pages(mapped: Tensor) -> None:
    """A file stays mapped while any of its tensors lives. This one's pages stop counting as the process's memory."""
    start = mapped.data_ptr() + -mapped.data_ptr() % mmap.PAGESIZE
    pages = (mapped.data_ptr() + mapped.numel() * mapped.element_size() - start) // mmap.PAGESIZE
    if pages > 0:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(pages * mmap.PAGESIZE), mmap.MADV_DONTNEED)


def check_room_to_pack(model: Any) -> None:
    """Where an allocation can fail, oneDNN may crash on it, so that must not come to pass."""
    needed = sum(weight.numel() * weight.element_size() for weight in model.parameters() if is_host(weight.device))
    for headroom in _address_headrooms():
        if needed and headroom < needed + _KERNEL_RESERVE:
            raise NucleusError(
                f"out of memory: packing the model's weights needs about {(needed + _KERNEL_RESERVE) >> 20:,} MB, and "
                f"ulimit leaves {headroom >> 20:,} MB. Raise the limit, or use a smaller model"
            )


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([_available_bytes(), *_cgroup_headrooms(), *(max(0, n - _KERNEL_RESERVE) for n in _address_headrooms())])


def _available_bytes() -> int:
    """Without psutil, so that --user-dir needs nothing beyond fairseq. Outside Linux it is a guess."""
    found = re.search(r"MemAvailable:\s+(\d+) kB", MEMORY_INFO.read_text()) if MEMORY_INFO.exists() else None
    if found:
        return int(found[1]) * 1024
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if hasattr(os, "sysconf") else 4 << 30


def _address_headrooms() -> list[int]:
    """The room left under `ulimit -v` and `ulimit -d`."""
    if not OWN_LIMITS.exists():
        return []
    headrooms = []
    for title, usage in (("address space", "VmSize"), ("data size", "VmData")):
        limit = re.search(rf"Max {title} +(\d+)", OWN_LIMITS.read_text())
        if limit and (used := re.search(rf"{usage}:\s+(\d+) kB", OWN_STATUS.read_text())):
            headrooms.append(max(0, int(limit[1]) - int(used[1]) * 1024))
    return headrooms


def _cgroup_headrooms() -> list[int]:
    """The room left under each limit on this process. Slurm sets its limit on a parent group."""
    if not OWN_CGROUPS.exists():
        return []
    headrooms = []
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, limit_file, usage_key = CGROUP_ROOT, "memory.max", "anon"
        elif "memory" in controllers.split(","):
            root, limit_file, usage_key = CGROUP_ROOT / "memory", "memory.limit_in_bytes", "total_rss"
        else:
            continue
        innermost = Path(group.lstrip("/"))
        for folder in (innermost, *innermost.parents):
            try:
                limit = int((root / folder / limit_file).read_text())
                # File pages are given back on demand, so only anonymous memory counts as used.
                stats = dict(map(str.split, (root / folder / "memory.stat").read_text().splitlines()))
                headrooms.append(max(0, limit - int(stats[usage_key])))
            except (OSError, ValueError, KeyError):  # no such group here, or the limit is "max"
                continue
    return headrooms
