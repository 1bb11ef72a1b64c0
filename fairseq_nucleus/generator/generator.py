"""`NucleusGenerator`: fairseq's generator interface, on a loop that decodes live prefixes only."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Dict, List

import numpy as np
import torch
from fairseq import search as fairseq_search
from torch import Tensor

from .. import devices
from ..backports import removeprefix, zip
from ..conventions import SpecialTokens
from ..decoders import decoder_for
from ..errors import DecodingError, SettingsError
from ..search import BeamSearch
from ..settings.generator import GeneratorSettings
from ..settings.option import flag
from .agreement import by_agreement
from .alignment import add_alignments
from .allowed import AllowedTokens
from .batch import Batch
from .budget import Budget
from .ensemble import Ensemble
from .loop import Loop
from .passes import Hypothesis, Outcome, Policy, Request
from .reading import BatchReader, Call
from .signature import signature
from .stream import Stream
from .totals import Totals
from .trace import trace_record, write_trace

logger = logging.getLogger("fairseq_nucleus")

Results = List[List[Dict[str, Any]]]


class NucleusGenerator:
    """Takes the place of fairseq's `SequenceGenerator`, and its argument names.

    Args:
        models: one model, or several as an ensemble.
        search_strategy: one of this package's searches; beam search by default.
        text_of: from an output's symbols, with spaces between, to the text that consensus decoding compares.
        keywords: any field of `GeneratorSettings`, such as `beam_size` and `nbest`. They overrule `settings`.
    """

    loop_class: Any = Loop

    def __init__(
        self,
        models: Iterable[Any],
        tgt_dict: Any,
        search_strategy: Any = None,
        *,
        eos: int | None = None,
        symbols_to_strip_from_output: Iterable[int] | None = None,
        lm_model: Any = None,
        text_of: Callable[[str], str] = str,
        normalize_scores: bool | None = None,
        settings: GeneratorSettings | None = None,
        **keywords: Any,
    ) -> None:
        if normalize_scores is not None:
            keywords["unnormalized"] = not normalize_scores
        if lm_model is None:
            keywords["lm_weight"] = 0.0
        self.settings = replace(settings or GeneratorSettings(lm_weight=1.0), **keywords)  # fairseq's default weight
        self.models = list(models)
        self.tgt_dict = tgt_dict
        self.vocab_size = len(tgt_dict)  # fairseq-generate adds words while it scores
        self.search = _own_search(search_strategy, tgt_dict)
        samples = getattr(self.search, "samples", None) if self.search.cap_setting else None
        self.settings.check(samples, self.search.cap_setting)
        self._text_of = text_of
        self._tokens = SpecialTokens.of(self.models[0])
        self._tokens.check()
        self.ends = (self._tokens.ends or (self.search.eos,)) if eos is None else (eos,)
        self.eos = self.ends[0]
        self.symbols_to_strip_from_output = {self.eos, *self._tokens.hidden, *(symbols_to_strip_from_output or ())}
        self.lm_weight = self.settings.lm_weight
        self._all_models = [*self.models, lm_model] if self.lm_weight else self.models
        self.cap: int = samples or self.settings.beam_size
        if self.settings.beam_size not in (self.cap, GeneratorSettings.beam_size):
            logger.warning(
                f"--beam {self.settings.beam_size} has no effect with --search {self.search.name}, which draws "
                f"{flag(str(self.search.cap_setting))} {self.cap}"
            )
        if type(self.search) is BeamSearch:
            self.cap = min(self.cap, self.vocab_size - 1)  # as fairseq's beam search does
        self.totals = Totals()
        self.sentences_done = 0  # in its whole life
        self._policy = Policy.of(self.search, self.settings, self.cap)
        self._read = BatchReader(self._all_models, tgt_dict, self.settings, self.eos, self.search.draws)
        self._budget = Budget(self.search, self.cap, self.settings.max_rows, self.vocab_size)

        if (
            self._weight.dtype == torch.float16
            and devices.is_host(self._weight.device)
            and not devices.has_torch("2.2")
        ):
            raise SettingsError(f"--fp16 on a CPU needs torch 2.2, and this is {torch.__version__}: leave it out")
        self.search.check_settings(self.settings)
        if self.search.penalty is not None:
            self.search.penalty.check_models(len(self.models), bool(self.lm_weight))
        for model in self._all_models:
            if model.training:
                model.eval()
        logger.info(self.signature + self._proof_note())
        logger.info(f"decoding on the {self._decoder(verifies=False).description}")
        if self.settings.trace is not None:
            write_trace(self.settings.trace, [], append=False)

    @property
    def signature(self) -> str:
        """The settings in force, the precision and the version, on one line."""
        precision = "int8" if self.settings.int8 else removeprefix(str(self._weight.dtype), "torch.")
        return signature(self.search, self.settings, self.cap, precision)

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
        bos_token: int | None = None,
    ) -> Results:
        """Each sentence's `nbest` hypotheses, best first, in fairseq's format. The first also has a "trace".

        As in fairseq, `models` is ignored in favour of those given at the start.

        If `sample["continues"]`, and always for an imported GPT-2, `prefix_tokens` are prompts: they are read in
        one pass, and the hypotheses, their lengths and their scores are of the continuations alone.
        """
        if constraints is not None:
            raise SettingsError("--constraints does not work with --search")
        (results,) = self._stream([Call(sample, prefix_tokens, bos_token)])
        return results

    _own_generate = generate

    def stream(self, calls: Iterable[Call]) -> Iterator[Results]:
        """What `generate` gives for each, in order. It reads ahead, so that sentences enter as others leave."""
        if type(self).generate is type(self)._own_generate:
            return self._stream(calls)
        # A subclass's own `generate` must see every batch.
        return (
            self.generate(self.models, c.sample, prefix_tokens=c.prefix_tokens, bos_token=c.bos_token) for c in calls
        )

    @torch.no_grad()
    def _stream(self, calls: Iterable[Call]) -> Iterator[Results]:
        decoder, device = self._decoder(), self._weight.device
        allowed = AllowedTokens(self.settings, self.vocab_size, self.tgt_dict.unk(), self.ends)
        loop = self.loop_class(self.search, allowed, bool(self.lm_weight), decoder.mixes_steps)
        has_own_loop = type(self).decode is not NucleusGenerator.decode
        own_loop = partial(self.decode, decoder=decoder, loop=loop, device=device) if has_own_loop else None
        stream = Stream(decoder, loop, self._policy, self._budget, device, own_loop)
        yield from map(self._results, stream.run(map(self._read, calls)))

    def decode(self, batch: Batch, decoder: Ensemble, loop: Loop, device: torch.device) -> list[Outcome]:
        """Sentences that fit in memory, from start to end. A subclass with a loop of its own overrides this."""
        (request,) = Stream(decoder, loop, self._policy, self._budget, device).run([batch])
        return request.outcomes

    def log_totals(self) -> None:
        """Log the counts for the sentences decoded since the last call."""
        self.totals.log(self.settings, self.search.proof_scope)
        self.totals = Totals()
        self.log_widest()

    def log_widest(self) -> None:
        if self._budget.widest_alone and self.settings.max_rows is not None:
            logger.warning(
                f"one sentence needed {self._budget.widest_alone} rows at once, above --search-max-rows "
                f"{self.settings.max_rows}: a sentence is never split, so only a lower --beam bounds it"
            )
        self._budget.widest_alone = 0

    @property
    def _weight(self) -> Tensor:
        return next(self.models[0].parameters(), torch.empty(0))

    def _proof_note(self) -> str:
        if not self.search.prefixes_are_independent or self._policy.bounds_prefixes:
            return ""
        if not self.settings.unnormalized:
            return " (--unnormalized is needed for a proof of exactness)"
        return " (no proof of exactness: a negative --unkpen or --lm-weight lets scores rise)"

    def _decoder(self, verifies: bool = True) -> Ensemble:
        self.settings.check_precision(self._weight.device.type == "cpu", self._weight.dtype == torch.float32)
        return Ensemble([decoder_for(m, self.settings.int8, verifies) for m in self._all_models], self.lm_weight)

    def _results(self, request: Request) -> Results:
        batch = request.batch
        results = [self._present(batch, sentence, outcome) for sentence, outcome in enumerate(request.outcomes)]
        if kind := self.settings.print_alignment:
            add_alignments(self.models, batch, results, kind, self.eos, self._tokens)
        if self.settings.trace is not None:
            write_trace(self.settings.trace, (result[0]["trace"] for result in results), append=True)
        return results

    def _present(self, batch: Batch, sentence: int, outcome: Outcome) -> list[dict[str, Any]]:
        if not outcome.hypotheses:
            raise DecodingError(
                f"no hypothesis for {batch.name(sentence)} has any probability: the model rules out a token that "
                "--force-bos or --prefix-size forces, or all that --min-len and --no-repeat-ngram-size allow"
            )
        agreements: list[float] = []
        if self.search.cap_setting:
            texts = [self._text(hypothesis.tokens[batch.tags :]) for hypothesis in outcome.hypotheses]
            outcome.hypotheses, agreements = by_agreement(self.search, outcome.hypotheses, texts, self.settings.nbest)
        device = batch.home
        results = [_as_fairseq(hypothesis, batch.tags, device) for hypothesis in outcome.hypotheses]
        for result, agreement in zip(results, agreements, strict=False):
            result["agreement"] = agreement
        best = outcome.hypotheses[0]
        model_score = best.model_score + self.settings.unk_penalty * int((best.tokens == self.tgt_dict.unk()).sum())
        trace = trace_record(int(batch.ids[sentence]), outcome, model_score, batch.tags, int(batch.limits[sentence]))
        results[0]["trace"] = trace
        self.totals.add(trace, len(results), self.settings)
        self.sentences_done += 1
        return results

    def _text(self, tokens: np.ndarray) -> str:
        symbols = self.tgt_dict.string(tokens[:-1].tolist(), extra_symbols_to_ignore=self.symbols_to_strip_from_output)
        return self._text_of(symbols)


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
