"""From a caller's batch, as fairseq has it, to ours: its tags, forced tokens, prompts, limits and seeds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..conventions import SpecialTokens
from ..errors import InputError, SettingsError
from ..settings.generator import GeneratorSettings
from ..settings.option import need
from .batch import PAD, Batch, ContentSeeds, main_input, namer_for, source_lengths
from .framing import forced_tokens, with_tags
from .prompts import as_prompts, has_start_symbol


class Call(NamedTuple):
    """The arguments of `generate` that differ between batches."""

    sample: dict[str, Any]
    prefix_tokens: Tensor | None = None
    bos_token: int | None = None


class BatchReader:
    def __init__(self, models: list[Any], tgt_dict: Any, settings: GeneratorSettings, eos: int, draws: bool) -> None:
        self._tgt_dict, self._settings, self._eos = tgt_dict, settings, eos
        self._tokens, self._reads_start = SpecialTokens.of(models[0]), has_start_symbol(models)
        self._content_seeds = ContentSeeds(PAD) if draws else None
        self._positions = min(
            (m.max_decoder_positions() for m in models if hasattr(m, "max_decoder_positions")), default=2**31
        )

    def __call__(self, call: Call) -> Batch:
        sample, settings, tokens = call.sample, self._settings, self._tokens
        lengths, tags = source_lengths(sample["net_input"], PAD), int(tokens.tag is not None)
        source, count = with_tags(sample["net_input"], tokens, PAD), len(lengths)
        prefix = forced_tokens(call.prefix_tokens, source, tokens, settings.force_bos, self._tgt_dict)
        forced = np.zeros((count, 0), int) if prefix is None else prefix.long().cpu().numpy()
        start = next(int(token) for token in (call.bos_token, tokens.start, self._eos) if token is not None)
        context, taken = np.full((count, 1), start), np.ones(count, int)
        if sample.get("continues") or not self._reads_start:
            if settings.force_bos:
                raise SettingsError("--force-bos does not work when continuing a prompt")
            (source, context, lengths, taken), forced = as_prompts(forced, PAD, start, self._reads_start), forced[:, :0]
        else:
            need("prompts to continue", settings.explicit("max_total_len", "min_total_len"))
        has_ids = torch.is_tensor(sample.get("id"))
        ids, namer = sample["id"].cpu().numpy() if has_ids else np.arange(count), namer_for(sample)
        room = self._positions - taken
        if room.min() < 0:
            raise InputError(f"{namer(ids[room.argmin()])} is longer than the model's {self._positions:,} positions")
        if settings.max_total_len is not None:
            room = np.clip(settings.max_total_len - taken, 0, room)
        limits = np.maximum(settings.max_len_a * lengths + settings.max_len_b, 0) + tags
        seeds = None
        if self._content_seeds is not None:
            seeds = ids if has_ids else self._content_seeds(source)
        return Batch(
            source=source,
            ids=ids,
            namer=namer,
            seeds=seeds,
            source_lengths=lengths,
            limits=np.minimum(limits, room).astype(int),
            min_lengths=np.maximum(settings.min_len + tags, (settings.min_total_len or 0) - taken),
            forced=forced,
            context=context,
            home=main_input(sample["net_input"]).device,
            tag=tokens.tag,
        )
