"""Contrastive search (Su et al., arXiv 2202.06417)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..backports import Annotated
from ..decoders.fast import FastDecoder
from ..errors import SettingsError
from ..generator import NucleusGenerator
from ..generator.batch import Batch
from ..generator.ensemble import Ensemble
from ..generator.loop import Loop
from ..generator.passes import Hypothesis, Outcome
from ..generator.pool import Extensions, Prefixes
from ..generator.selection import refuse_nan
from ..rows import Rows
from ..search import BeamSearch, Frontier
from ..search.registration import register_search
from ..settings.generator import GeneratorSettings
from ..settings.option import Option

Alpha = Annotated[
    float, Option("how much to shun tokens like earlier ones", at_least=0, at_most=1, flag="--contrastive-alpha")
]


class ContrastiveGenerator(NucleusGenerator):
    """It has a loop of its own, since a candidate goes through the model before it is chosen."""

    search: ContrastiveSearch

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        first, *others = self._decoder().decoders
        if others or not isinstance(first, FastDecoder):
            raise SettingsError("--search contrastive needs the hidden states of one model, on the fast path")

    def decode(self, batch: Batch, decoder: Ensemble, loop: Loop, device: torch.device) -> list[Outcome]:
        size = max(1, loop.max_rows // self.cap)
        parts = (batch.part(start, min(len(batch), start + size)) for start in range(0, len(batch), size))
        return [outcome for part in parts for outcome in self._decode(part, decoder.decoders[0], loop, device)]

    def _decode(self, batch: Batch, decoder: Any, loop: Loop, device: torch.device) -> list[Outcome]:
        rows, prefixes = Rows.one_each(np.arange(len(batch)), device), Prefixes.starting_with(batch.context)
        state, outcomes = decoder.start(batch.source, rows), [Outcome() for _ in range(len(batch))]
        lengths, prompts = state.past.lengths, state.prompt_features
        state.advance(torch.from_numpy(prefixes.tokens), rows)
        features, (past, unused) = state.features, _prompt_features(prompts, lengths, state.features)
        while rows.count:
            past = torch.cat([past, F.normalize(features.float())[:, None]], 1)  # [S, T, C]
            tokens = rows.tensor(prefixes.tokens)
            prediction = decoder.predict(features, slice(0, rows.count), self.settings.temperature, loop.wants_logits)
            (is_broken,) = devices.to_host(prediction.lprobs[:, 0].isnan())
            steps = np.full(rows.count, prefixes.token_scores.shape[1])
            part = loop.part(batch, rows, slice(None), steps, prefixes.scores, tokens.shape[1] - 1)
            frontier = loop.frontier(batch, part, prediction, tokens)
            frontier.patient = True
            refuse_nan(batch, frontier, is_broken)
            penalized = self.search.penalty.apply(frontier) if self.search.penalty else frontier
            lprobs, candidates = (column[:, : self.cap] for column in penalized.shortlist(self.cap))

            # Where EOS is all that is left, as at the length limit, the model may have no position for it.
            is_open = ((lprobs > -math.inf) & (candidates != self.eos)).any(1)
            (is_open_here,), choice, k = devices.to_host(is_open), torch.zeros_like(tokens[:, 0]), lprobs.shape[1]
            if is_open_here.any():
                wide = Rows(rows.sentences[is_open_here], np.full(is_open_here.sum(), k), device)
                parents = torch.nonzero(is_open)[:, 0].repeat_interleave(k)
                tried = candidates.masked_fill(lprobs == -math.inf, self.eos)[is_open].view(-1, 1)
                state = state.select(parents, wide, keep_original=False)
                state.advance(tried, wide)
                cosines = F.normalize(state.features.float()).unflatten(0, (-1, k)) @ past[is_open].transpose(1, 2)
                cosines[..., : unused.shape[1]].masked_fill_(unused[is_open, None], -1)
                merit = (1 - self.search.alpha) * lprobs[is_open].exp() - self.search.alpha * cosines.amax(2)
                choice[is_open] = merit.masked_fill(lprobs[is_open] == -math.inf, -math.inf).argmax(1)

            chosen = candidates.gather(1, choice[:, None])
            columns = chosen, lprobs.gather(1, choice[:, None]), frontier.lprobs.gather(1, chosen), choice[:, None]
            token, token_score, model_lprob, rank = (column[:, 0] for column in devices.to_host(*columns))
            step = Extensions(prefixes.scores + token_score, np.arange(rows.count), token, token_score, model_lprob)
            prefixes = prefixes.extend(step, rank + 1)
            goes_on = is_open_here & ~np.isin(token, frontier.ends)
            for row in np.flatnonzero(~goes_on & (token_score > -math.inf)).tolist():
                length = prefixes.token_scores.shape[1]
                widths = [k] * (length - 1) + [k if is_open_here[row] else 1]
                score = prefixes.scores[row] / length**self._policy.length_power
                outcomes[rows.sentences[row]] = Outcome(
                    [Hypothesis.of(prefixes, row, length, score, widths)], sum(widths)
                )
            rows, prefixes = Rows.one_each(rows.sentences[goes_on], device), prefixes.pick(goes_on)
            if rows.count:
                winners = rows.tensor(((is_open_here.cumsum() - 1) * k + rank)[goes_on])
                features, state = state.features[winners], state.select(winners, rows, keep_original=False)
                past, unused = past[rows.tensor(goes_on)], unused[rows.tensor(goes_on)]
        return outcomes


@register_search("contrastive")
class ContrastiveSearch(BeamSearch):
    """Of the `beam` likeliest tokens, takes the best by (1 - alpha) * probability - alpha * likeness.

    A token's likeness is the highest cosine between its last hidden state and an earlier token's.

    Cost: `beam` decoder rows at every step, of which one goes through the output layer.
    """

    generator_class = ContrastiveGenerator

    def __init__(self, tgt_dict: Any, alpha: Alpha = 0.5, **common: Any) -> None:
        super().__init__(tgt_dict, **common)
        self.alpha = alpha

    def choose(self, frontier: Frontier, cap: int) -> Any:
        raise SettingsError("ContrastiveSearch runs in ContrastiveGenerator only")

    @classmethod
    def check_settings(cls, settings: GeneratorSettings) -> None:
        if settings.nbest > 1:
            raise SettingsError(f"--search contrastive gives one hypothesis, got --nbest {settings.nbest}")


def _prompt_features(features: Tensor | None, lengths: np.ndarray, like: Tensor) -> tuple[Tensor, Tensor]:
    """Hidden states of the prompts' tokens, unit length [B, P, C], and where they are padding [B, P]."""
    unused = devices.to_device(np.arange(lengths.max()) >= lengths[:, None], like.device)
    padded = like.new_zeros(*unused.shape, like.shape[1])
    if features is not None:
        padded[~unused] = features
    return F.normalize(padded.float(), dim=2), unused
