"""Picks a model's decoder, and keeps it while the model's weights stay the same."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from ..devices import release_freed_memory
from ..errors import SettingsError
from .fairseq_layout import Unsupported, layout_of
from .fast import FastDecoder
from .general import GeneralDecoder
from .interface import Decoder

# Hub interfaces build a generator for every call, and packing the weights takes longer than a sentence.
_packed: weakref.WeakKeyDictionary[Any, tuple[Any, FastDecoder]] = weakref.WeakKeyDictionary()


def decoder_for(model: Any, int8: bool = False) -> Decoder:
    try:
        layout = layout_of(model)
    except Unsupported as reason:
        if int8:
            raise SettingsError(f"--int8 needs the fast path, which does not serve {reason}") from None
        return GeneralDecoder(model, str(reason))
    key = (int8, layout.encoder is None, _fingerprint(model))
    if model not in _packed or _packed[model][0] != key:
        _packed[model] = key, FastDecoder(model, layout, int8)
        release_freed_memory()
    return _packed[model][1]


def _fingerprint(model: Any) -> tuple[Any, ...]:
    """Changes when the model is moved, cast, reloaded or trained. fairseq's optimizers bump no version."""
    weights = list(model.parameters())
    samples = torch.cat([w.detach().flatten()[:: w.numel() // 61 + 1].float() for w in weights])
    versions = [(w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights]
    return versions, samples.cpu().numpy().tobytes()
