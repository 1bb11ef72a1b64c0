"""Picks a model's path, and keeps its packed weights while the model stays the same."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from ..devices import check_room_to_pack, release_freed_memory, weight_of
from ..errors import SettingsError
from .ensemble import Ensemble
from .fast import FastRunner
from .fingerprint import fingerprint_of
from .general import GeneralRunner
from .interface import Runner
from .layout import TransformerLayout, Unsupported, layout_of
from .native import kernels
from .originals import Originals
from .packed_cache import PackedCache
from .transformer import Transformer


class _Packed(NamedTuple):
    fingerprint: Any
    by_kind: dict[tuple[bool, bool], Transformer]  # by int8, and by whether the encoder is packed too
    idle: dict[Transformer, FastRunner]  # Its CUDA graphs serve the next call.


# Hub interfaces build a generator for every call, and packing the weights takes longer than a sentence.
_packed: weakref.WeakKeyDictionary[Any, _Packed] = weakref.WeakKeyDictionary()
_owned: weakref.WeakKeyDictionary[Any, Originals] = weakref.WeakKeyDictionary()
_caches: weakref.WeakKeyDictionary[Any, PackedCache] = weakref.WeakKeyDictionary()


def own_weights(model: Any, cache: PackedCache | None = None) -> None:
    """For a model that no other code can reach. Its weights are not checked for changes, and not kept twice.

    It has a `cache` if it was mapped from its checkpoint.
    """
    _owned.setdefault(model, Originals(model, is_mapped=cache is not None))
    if cache is not None:
        _caches[model] = cache


def restore_weights(model: Any) -> None:
    """Before anything but the fast path reads a model whose weights `own_weights` may have given up."""
    if model in _owned:
        _owned[model].restore()


def runner_for(
    models: Sequence[Any], lm_model: Any = None, int8: bool = False, verifies: bool = True, graphs: bool = True
) -> Runner:
    """A runner that is not in use. Unless it `verifies` the weights, it may be stale, and is only to describe."""
    runners = [_runner(model, int8, verifies, graphs) for model in [*models, lm_model] if model is not None]
    return runners[0] if len(runners) == 1 else Ensemble(runners, lm_model is not None)


def _runner(model: Any, int8: bool, verifies: bool, graphs: bool) -> Runner:
    try:
        transformer = _pack(model, layout_of(model), int8, verifies)
    except Unsupported as reason:
        if int8:
            raise SettingsError(f"--int8 needs the fast path, which does not serve {reason}") from None
        restore_weights(model)
        return GeneralRunner(model, str(reason))
    idle = _packed[model].idle.pop(transformer, None) if verifies and graphs else None
    return idle or FastRunner(model, transformer, graphs)


def keep_for_next_call(runner: Runner) -> None:
    """For a runner that has no requests left. Capturing its graphs again would take longer than a sentence."""
    for part in runner.runners if isinstance(runner, Ensemble) else [runner]:
        if isinstance(part, FastRunner) and part.graphs.is_on:
            packed = _packed[part.model()]
            if part.transformer in packed.by_kind.values():
                packed.idle[part.transformer] = part


def _pack(model: Any, layout: TransformerLayout, int8: bool, verifies: bool) -> Transformer:
    """Threads may race here. At worst two of them pack the same weights, and each goes on with its own copy."""
    kind, packed = (int8, layout.encoder is not None), _packed.get(model)
    if packed is None or kind not in packed.by_kind or (verifies and model not in _owned):
        fingerprint = None if model in _owned else fingerprint_of(model)
        if packed is None or packed.fingerprint != fingerprint:
            packed = _packed[model] = _Packed(fingerprint, {}, {})
    if kind not in packed.by_kind:
        if model in _owned and _owned[model].any_freed:
            restore_weights(model)
        check_room_to_pack(model)
        # Only the first packing frees the originals, since a later one may have another thread's beside it.
        with _through_cache(model, *kind):
            packed.by_kind[kind] = Transformer(layout, int8, None if packed.by_kind else _owned.get(model))
        release_freed_memory()
    return packed.by_kind[kind]


def _through_cache(model: Any, int8: bool, packs_encoder: bool) -> AbstractContextManager[None]:
    weight = weight_of(model)
    if model not in _caches or not kernels.serve(weight):
        return nullcontext()
    return _caches[model].supplying("int8" if int8 else "exact", packs_encoder, kernels.packing_format())
