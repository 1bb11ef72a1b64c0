"""Picks a model's decoder, and keeps it while the model's weights stay the same."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

from ..devices import check_room_to_pack, release_freed_memory
from ..errors import SettingsError
from .fairseq_layout import Unsupported, layout_of
from .fast import FastDecoder
from .general import GeneralDecoder
from .interface import Decoder

# Hub interfaces build a generator for every call, and packing the weights takes longer than a sentence.
_packed: weakref.WeakKeyDictionary[Any, tuple[Any, Any, FastDecoder]] = weakref.WeakKeyDictionary()
_unchanging: weakref.WeakSet[Any] = weakref.WeakSet()


def promise_unchanged(model: Any) -> None:
    """For a model that no other code can reach. It saves a pass over the weights in each call."""
    _unchanging.add(model)


def decoder_for(model: Any, int8: bool = False, verifies: bool = True) -> Decoder:
    """Unless it `verifies` the weights, the decoder may be out of date, and serves only to be described."""
    try:
        layout = layout_of(model)
    except Unsupported as reason:
        if int8:
            raise SettingsError(f"--int8 needs the fast path, which does not serve {reason}") from None
        return GeneralDecoder(model, str(reason))
    kind = int8, layout.encoder is None
    if model in _packed and _packed[model][0] == kind and (model in _unchanging or not verifies):
        return _packed[model][2]
    fingerprint = None if model in _unchanging else _fingerprint(model)
    if _packed.get(model, ())[:2] != (kind, fingerprint):
        _packed.pop(model, None)
        check_room_to_pack(model)
        _packed[model] = kind, fingerprint, FastDecoder(model, layout, int8)
        release_freed_memory()
    return _packed[model][2]


def _fingerprint(model: Any) -> tuple[Any, ...]:
    """Changes with any bit of any weight. A write through `.data`, as fairseq's optimizers do, bumps no version."""
    weights = [weight.detach() for weight in model.parameters()]
    sums = torch.cat([part for weight in weights if weight.numel() for part in _checksums(weight)])
    places = [(weight.data_ptr(), weight.dtype, weight.shape) for weight in weights]
    return list(map(id, model.modules())), places, sums.cpu().numpy().tobytes()


def _checksums(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Exact sums of the bits of each row and of each column, so that a swap shows too."""
    rows = torch.atleast_2d(weight).flatten(1).contiguous()
    size = rows.element_size()
    is_whole = not (rows.shape[1] * size % 8 or rows.storage_offset() * size % 8)
    bits = rows.view(torch.int64 if is_whole else torch.uint8)
    return bits.sum(0), bits.sum(1)
