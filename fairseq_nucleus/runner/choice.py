"""Picks a model's path, and keeps its packed weights while the model stays the same."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..devices import check_room_to_pack, release_freed_memory
from ..errors import SettingsError
from .ensemble import Ensemble
from .fairseq_layout import Unsupported, layout_of
from .fast import FastRunner
from .general import GeneralRunner
from .interface import Runner
from .layout import TransformerLayout
from .transformer import Transformer


class _Packed(NamedTuple):
    fingerprint: Any
    by_kind: dict[tuple[bool, bool], Transformer]  # by int8, and by whether the encoder is packed too


# Hub interfaces build a generator for every call, and packing the weights takes longer than a sentence.
_packed: weakref.WeakKeyDictionary[Any, _Packed] = weakref.WeakKeyDictionary()
_unchanging: weakref.WeakSet[Any] = weakref.WeakSet()


def promise_unchanged(model: Any) -> None:
    """For a model that no other code can reach. It saves a pass over the weights in each call."""
    _unchanging.add(model)


def runner_for(models: Sequence[Any], lm_model: Any = None, int8: bool = False, verifies: bool = True) -> Runner:
    """A new runner, with empty caches. Unless it `verifies` the weights, it may be stale, and is only to describe."""
    runners = [_runner(model, int8, verifies) for model in [*models, lm_model] if model is not None]
    return runners[0] if len(runners) == 1 else Ensemble(runners, lm_model is not None)


def _runner(model: Any, int8: bool, verifies: bool) -> Runner:
    try:
        return FastRunner(model, _pack(model, layout_of(model), int8, verifies))
    except Unsupported as reason:
        if int8:
            raise SettingsError(f"--int8 needs the fast path, which does not serve {reason}") from None
        return GeneralRunner(model, str(reason))


def _pack(model: Any, layout: TransformerLayout, int8: bool, verifies: bool) -> Transformer:
    """Threads may race here. At worst two of them pack the same weights, and each goes on with its own copy."""
    kind, packed = (int8, layout.encoder is not None), _packed.get(model)
    if packed is None or kind not in packed.by_kind or (verifies and model not in _unchanging):
        fingerprint = None if model in _unchanging else _fingerprint(model)
        if packed is None or packed.fingerprint != fingerprint:
            packed = _packed[model] = _Packed(fingerprint, {})
    if kind not in packed.by_kind:
        check_room_to_pack(model)
        packed.by_kind[kind] = Transformer(layout, int8)
        release_freed_memory()
    return packed.by_kind[kind]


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
