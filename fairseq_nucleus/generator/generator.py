"""`NucleusGenerator`: fairseq's generator interface, on a loop that decodes live prefixes only."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from fairseq import search as fairseq_search
from torch import Tensor

from .. import devices
from ..conventions import SpecialTokens
from ..decoders import decoder_for
from ..errors import DecodingError, InputError, SettingsError
from ..search import BeamSearch
from ..settings.generator import GeneratorSettings
from ..settings.option import need
from . import passes
from .alignment import add_alignments
from .allowed import AllowedTokens
from .batch import Batch, ContentSeeds, main_input, namer_for, source_lengths
from .ensemble import Ensemble
from .framing import forced_tokens, with_tags
from .ledger import Hypothesis, Policy
from .loop import Loop
from .prompts import as_prompts, has_start_symbol
from .signature import signature
from .totals import Totals
from .trace import trace_record, write_trace

logger = logging.getLogger("fairseq_nucleus")

_SHARE_OF_FREE_MEMORY = 0.5
_HOST_MAX_ROWS = 1024  # a CPU gains nothing from more
_LOGIT_COPIES = 4


class NucleusGenerator:
    """Takes the place of fairseq's `SequenceGenerator`, and its argument names.

    Args:
        models: one model, or several as an ensemble.
        search_strategy: one of this package's searches; beam search by default.
        keywords: any field of `GeneratorSettings`, such as `beam_size` and `nbest`. They overrule `settings`.
    """

    def __init__(
        self,
        models: Iterable[Any],
        tgt_dict: Any,
        search_strategy: Any = None,
        *,
        eos: int | None = None,
        symbols_to_strip_from_output: Iterable[int] | None = None,
        lm_model: Any = None,
        normalize_scores: bool | None = None,
        settings: GeneratorSettings | None = None,
        **keywords: Any,
    ) -> None:
        if normalize_scores is not None:
            keywords["unnormalized"] = not normalize_scores
        if lm_model is None:
            keywords["lm_weight"] = 0.0
        self.settings = replace(settings or GeneratorSettings(lm_weight=1.0), **keywords)  # fairseq's default weight
        self.settings.check()
        self.models = list(models)
        self.tgt_dict = tgt_dict
        self.vocab_size = len(tgt_dict)  # fairseq-generate adds words while it scores
        self.search = _own_search(search_strategy, tgt_dict)
        self._tokens = SpecialTokens.of(self.models[0])
        self._tokens.check()
        self.ends = (self._tokens.ends or (self.search.eos,)) if eos is None else (eos,)
        self.eos = self.ends[0]
        self.symbols_to_strip_from_output = {self.eos, *self._tokens.hidden, *(symbols_to_strip_from_output or ())}
        self.lm_weight = self.settings.lm_weight
        self._all_models = [*self.models, lm_model] if self.lm_weight else self.models
        self._reads_start = has_start_symbol(self._all_models)
        self.cap = self.settings.beam_size
        if type(self.search) is BeamSearch:
            self.cap = min(self.cap, self.vocab_size - 1)  # as fairseq's beam search does
        self.totals = Totals()
        self._policy = Policy.of(self.search, self.settings)
        self._content_seeds = ContentSeeds(tgt_dict.pad())
        self._max_sentences = sys.maxsize  # both shrink when memory runs out
        self._max_rows = self.settings.max_rows or sys.maxsize
        self._widest_alone = 0

        self.search.check_settings(self.settings)
        if self.search.penalty is not None:
            self.search.penalty.check_models(len(self.models), bool(self.lm_weight))
        for model in self._all_models:
            if model.training:
                model.eval()
        logger.info(self.signature + self._proof_note())
        logger.info(f"decoding on the {self._decoder().description}")
        if self.settings.trace is not None:
            write_trace(self.settings.trace, [], append=False)

    @property
    def signature(self) -> str:
        """The settings in force, the precision and the version, on one line."""
        precision = "int8" if self.settings.int8 else str(self._weight.dtype).removeprefix("torch.")
        return signature(self.search, self.settings, self.cap, precision)

    @torch.no_grad()
    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
        bos_token: int | None = None,
    ) -> list[list[dict[str, Any]]]:
        """Each sentence's `nbest` hypotheses, best first, in fairseq's format. The first also has a "trace".

        As in fairseq, `models` is ignored in favour of those given at the start.

        If `sample["continues"]`, and always for an imported GPT-2, `prefix_tokens` are prompts: they are read in
        one pass, and the hypotheses, their lengths and their scores are of the continuations alone.
        """
        if constraints is not None:
            raise SettingsError("--constraints does not work with --search")
        batch = self._read(sample, prefix_tokens, bos_token)
        outcomes = self._decode_within_memory(batch)
        results = [self._present(batch, sentence, outcome) for sentence, outcome in enumerate(outcomes)]
        self.totals.below_min_len += int((batch.limits - batch.tags < self.settings.min_len).sum())
        if self.settings.print_alignment:
            kind, pad = self.settings.print_alignment, self.tgt_dict.pad()
            add_alignments(self.models, batch, results, kind, pad, self.eos, self._tokens)
        if self.settings.trace is not None:
            write_trace(self.settings.trace, (result[0]["trace"] for result in results), append=True)
        return results

    def log_totals(self) -> None:
        """Log the counts for the sentences decoded since the last call."""
        self.totals.log(self.settings)
        if self._widest_alone and self.settings.max_rows is not None:
            logger.warning(
                f"one sentence needed {self._widest_alone} rows at once, above --search-max-rows "
                f"{self.settings.max_rows}: a sentence is never split, so only a lower --beam bounds it"
            )
        self.totals, self._widest_alone = Totals(), 0

    @property
    def _weight(self) -> Tensor:
        return next(self.models[0].parameters(), torch.empty(0))

    def _proof_note(self) -> str:
        if not self.search.prefixes_are_independent or self._policy.bounds_prefixes:
            return ""
        if not self.settings.unnormalized:
            return " (--unnormalized is needed for a proof of exactness)"
        return " (no proof of exactness: a negative --unkpen or --lm-weight lets scores rise)"

    def _decoder(self) -> Ensemble:
        self.settings.check_precision(self._weight.device.type == "cpu", self._weight.dtype == torch.float32)
        return Ensemble([decoder_for(model, self.settings.int8) for model in self._all_models], self.lm_weight)

    def _read(self, sample: dict[str, Any], prefix_tokens: Tensor | None, bos_token: int | None) -> Batch:
        source, pad = sample["net_input"], self.tgt_dict.pad()
        lengths = source_lengths(source, pad)
        count = len(lengths)
        settings, tags = self.settings, int(self._tokens.tag is not None)
        source = with_tags(source, self._tokens, pad)
        prefix_tokens = forced_tokens(prefix_tokens, source, self._tokens, settings.force_bos, self.tgt_dict)
        forced = np.zeros((count, 0), int) if prefix_tokens is None else prefix_tokens.long().cpu().numpy()
        start = next(int(token) for token in (bos_token, self._tokens.start, self.eos) if token is not None)
        context, taken = np.full((count, 1), start), np.ones(count, int)
        if sample.get("continues") or not self._reads_start:
            if self.settings.force_bos:
                raise SettingsError("--force-bos does not work when continuing a prompt")
            prompted = as_prompts(forced, pad, start, self._reads_start, main_input(source).device)
            (source, context, lengths, taken), forced = prompted, forced[:, :0]
        else:
            need("prompts to continue", settings.explicit("max_total_len", "min_total_len"))
        positions = [m.max_decoder_positions() for m in self._all_models if hasattr(m, "max_decoder_positions")]
        room = min(positions, default=2**31) - taken
        has_ids = torch.is_tensor(sample.get("id"))
        ids, namer = sample["id"].cpu().numpy() if has_ids else np.arange(count), namer_for(sample)
        if room.min() < 0:
            raise InputError(f"{namer(ids[room.argmin()])} is longer than the model's {min(positions):,} positions")
        if settings.max_total_len is not None:
            room = np.clip(settings.max_total_len - taken, 0, room)
        limits = np.minimum(np.maximum(settings.max_len_a * lengths + settings.max_len_b, 0) + tags, room).astype(int)
        min_lengths = np.maximum(settings.min_len + tags, (settings.min_total_len or 0) - taken)
        seeds = None
        if self.search.draws:
            seeds = ids if has_ids else self._content_seeds(source)
        return Batch(
            source=source,
            ids=ids,
            namer=namer,
            seeds=seeds,
            source_lengths=lengths,
            limits=limits,
            min_lengths=min_lengths,
            forced=forced,
            forced_lengths=(forced != pad).sum(1),
            context=context,
            tags=tags,
        )

    def decode(self, batch: Batch, decoder: Ensemble, loop: Loop, device: torch.device) -> list[passes.Outcome]:
        """A part of a batch that fits in memory."""
        return passes.decode(batch, decoder, loop, self._policy, self.cap, self.settings.nbest, device)

    def _budget(self, decoder: Ensemble, batch: Batch, device: torch.device) -> tuple[int, int]:
        """The most sentences to encode at once, and the most rows."""
        sentence_bytes, row_bytes = decoder.footprint(int(batch.source_lengths.mean()), int(batch.limits.max()))
        room = devices.free_bytes(device) * _SHARE_OF_FREE_MEMORY
        sentences = min(len(batch), self._max_sentences, max(1, int(room / 2 / (sentence_bytes + 1))))
        rows = self._max_rows
        if self.settings.max_rows is None:
            affordable = (room - sentences * sentence_bytes) / (row_bytes + _LOGIT_COPIES * 4 * self.vocab_size)
            rows = min(rows, max(1, int(affordable)), _HOST_MAX_ROWS if devices.is_host(device) else rows)
        return min(sentences, rows), rows

    def _decode_within_memory(self, batch: Batch) -> list[passes.Outcome]:
        decoder, device = self._decoder(), main_input(batch.source).device
        allowed = AllowedTokens(self.settings, self.tgt_dict.pad(), self.tgt_dict.unk(), self.ends)
        outcomes: list[passes.Outcome] = []
        while len(outcomes) < len(batch):
            sentences, budget = self._budget(decoder, batch, device)
            if batch.given and not decoder.mixes_prompt_lengths:
                lengths = batch.source_lengths[len(outcomes) :]
                sentences = min(sentences, int((lengths == lengths[0]).cumprod().sum()))
            part = batch.part(len(outcomes), min(len(batch), len(outcomes) + sentences))
            loop = Loop(self.search, allowed, self.vocab_size, bool(self.lm_weight), budget)
            try:
                outcomes += self.decode(part, decoder, loop, device)
            except (RuntimeError, MemoryError) as error:
                if not devices.is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise DecodingError(
                        f"{part.name(0)} alone does not fit in memory at --beam {self.cap}: "
                        "lower --beam or the length limit"
                    ) from None
                self._max_sentences, self._max_rows = len(part) // 2, max(self.cap, budget // 2)
                self._max_rows = min(self._max_rows, budget)
                logger.warning(f"out of memory with {len(part)} sentences at once; retrying with {len(part) // 2}")
            self._widest_alone = max(self._widest_alone, loop.widest_alone)
        return outcomes

    def _present(self, batch: Batch, sentence: int, outcome: passes.Outcome) -> list[dict[str, Any]]:
        if not outcome.hypotheses:
            raise DecodingError(
                f"no hypothesis for {batch.name(sentence)} has any probability: the model rules out a token that "
                "--force-bos or --prefix-size forces, or all that --min-len and --no-repeat-ngram-size allow"
            )
        self.totals.add(outcome, self.settings.nbest, int(batch.limits[sentence]))
        device = main_input(batch.source).device
        results = [_as_fairseq(hypothesis, batch.tags, device) for hypothesis in outcome.hypotheses]
        best = outcome.hypotheses[0]
        model_score = best.model_score + self.settings.unk_penalty * int((best.tokens == self.tgt_dict.unk()).sum())
        results[0]["trace"] = trace_record(int(batch.ids[sentence]), outcome, model_score)
        return results


def _own_search(search: Any, tgt_dict: Any) -> BeamSearch:
    if search is None or type(search) is fairseq_search.BeamSearch:
        return BeamSearch(tgt_dict)
    if not isinstance(search, BeamSearch):
        raise SettingsError(f"search_strategy must subclass fairseq_nucleus.BeamSearch, got {type(search).__name__}")
    if type(search).step is not BeamSearch.step:
        raise SettingsError(f"{type(search).__name__} overrides step, which NucleusGenerator never calls")
    return search


def _as_fairseq(hypothesis: Hypothesis, tags: int, device: torch.device) -> dict[str, Any]:
    """Without its tag, whose score goes to the first token."""
    token_scores = hypothesis.token_scores[tags:].copy()  # fairseq-generate divides them in place
    token_scores[0] += hypothesis.token_scores[:tags].sum()
    return {
        "tokens": devices.to_device(hypothesis.tokens[tags:].copy(), device),
        "score": devices.to_device(np.array(hypothesis.score, np.float32), device),
        "attention": torch.empty(0),
        "alignment": torch.empty(0),
        "positional_scores": devices.to_device(token_scores, device),
    }
