"""`NucleusGenerator`: fairseq's generator interface, as an adapter on the engine."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Dict, List

from fairseq import search as fairseq_search
from torch import Tensor

from ..conventions import SpecialTokens
from ..engine.engine import Engine
from ..engine.params import SearchParams
from ..engine.request import Request
from ..engine.results import write_trace
from ..engine.shared import SharedEngine
from ..engine.summary import Summary
from ..errors import SettingsError
from ..rules import Rule
from ..runner.choice import keep_for_next_call
from ..search import BeamSearch
from ..settings.generator import GeneratorSettings
from .samples import Call, Controls, SampleReader, as_fairseq
from .word_lists import WordLists

logger = logging.getLogger("fairseq_nucleus")

Results = List[List[Dict[str, Any]]]


class NucleusGenerator:
    """Takes the place of fairseq's `SequenceGenerator`, and its argument names.

    Args:
        models: one model, or several as an ensemble.
        search_strategy: one of this package's searches; beam search by default.
        text_of: from an output's symbols, with spaces between, to the text that consensus decoding compares.
        rules: your own limits on which tokens may come next.
        prefix_allowed_tokens_fn: as in fairseq's `PrefixConstrainedBeamSearch`.
        constraint_order: "ordered" or "unordered", for the `constraints` of `generate`.
        read_source: from a source's tokens to its text, for a utility that takes the source.
        word_lists, labels: what --glossary and --ban become, and more entries of the signature.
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
        text_of: Callable[[str], str] = str,
        rules: Iterable[Rule] = (),
        prefix_allowed_tokens_fn: Callable[[int, Tensor], Any] | None = None,
        constraint_order: str = "ordered",
        read_source: Callable[[Sequence[int]], str] | None = None,
        word_lists: WordLists | None = None,
        labels: dict[str, Any] | None = None,
        normalize_scores: bool | None = None,
        settings: GeneratorSettings | None = None,
        **keywords: Any,
    ) -> None:
        if normalize_scores is not None:
            keywords["unnormalized"] = not normalize_scores
        if lm_model is None:
            keywords["lm_weight"] = 0.0
        self.settings = replace(settings or GeneratorSettings(lm_weight=1.0), **keywords)  # fairseq's default weight
        self.models, self.tgt_dict, self.search = list(models), tgt_dict, _as_ours(search_strategy, tgt_dict)
        tokens = SpecialTokens.of(self.models[0])
        hidden = (*tokens.hidden, *(symbols_to_strip_from_output or ()))
        tokens = replace(tokens, ends=tokens.ends if eos is None else (eos,), hidden=hidden)
        if constraint_order not in ("ordered", "unordered"):
            raise SettingsError(f"--constraints must be ordered or unordered, got {constraint_order!r}")
        # fairseq's own search shrinks its beam under this function, so its equal must too.
        shrinks_beam = (
            prefix_allowed_tokens_fn is not None and type(self.search) is BeamSearch and not self.settings.diversity
        )
        self._params = params = SearchParams(
            self.models, tgt_dict, self.search, self.settings, tokens, lm_model, text_of, rules, labels, shrinks_beam
        )
        self.vocab_size, self.cap, self.lm_weight = params.vocab_size, params.cap, self.settings.lm_weight
        self.ends, self.eos, self.symbols_to_strip_from_output = params.ends, params.ends[0], params.hidden
        self.summary = Summary(self.settings)
        self._word_lists = word_lists
        self.sentences_done = 0  # in its whole life
        self._read = SampleReader(
            params, Controls(prefix_allowed_tokens_fn, word_lists, read_source, constraint_order == "ordered")
        )
        if self.settings.trace is not None:
            write_trace(self.settings.trace, [], append=False)

    @property
    def signature(self) -> str:
        """The settings in force, the precision and the version, on one line."""
        return self._params.signature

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

        If `sample["continues"]`, and always for a model that reads no start symbol, `prefix_tokens` are prompts:
        they are read in one pass, and the hypotheses, their lengths and their scores are of the continuations alone.
        """
        sample = sample if constraints is None else {**sample, "constraints": constraints}
        (results,) = self._stream([Call(sample, prefix_tokens, bos_token)])
        return results

    def stream(self, calls: Iterable[Call]) -> Iterator[Results]:
        """What `generate` gives for each, in order. It reads ahead, so that sentences enter as others leave."""
        if type(self).generate is _GENERATE:
            return self._stream(calls)
        # A subclass's own `generate` must see every batch.
        return (
            self.generate(self.models, c.sample, prefix_tokens=c.prefix_tokens, bos_token=c.bos_token) for c in calls
        )

    def _stream(self, calls: Iterable[Call]) -> Iterator[Results]:
        runner, batches = self._params.new_runner(), map(self._read, calls)
        yield from map(self._results, SharedEngine(lambda: Engine(runner)).run_in_order(batches))
        keep_for_next_call(runner)

    def log_totals(self) -> None:
        """Log the counts for the sentences decoded since the last call."""
        self.summary.notes.proof_scope = self.search.proof_scope
        self.summary.log()
        self.summary = Summary(self.settings)
        self._params.widths.log_widest(self.settings.max_rows)
        if self._word_lists is not None:
            self._word_lists.log_if_unused()

    def _results(self, requests: list[Request]) -> Results:
        results = list(map(as_fairseq, requests))
        for request in requests:
            if request.unmet:
                logger.warning(
                    f"the output for {request.name} lacks {', '.join(map(repr, request.unmet))}: "
                    "the model cannot spell that, or the length limit and the other rules leave no room for it"
                )
        for hypotheses in results:
            self.summary.add_search(hypotheses[0]["trace"], len(hypotheses))
        self.sentences_done += len(results)
        if self.settings.trace is not None:
            write_trace(self.settings.trace, (hypotheses[0]["trace"] for hypotheses in results), append=True)
        return results


_GENERATE = NucleusGenerator.generate


def _as_ours(search: Any, tgt_dict: Any) -> BeamSearch:
    if search is None or type(search) is fairseq_search.BeamSearch:
        return BeamSearch(tgt_dict)
    if not isinstance(search, BeamSearch):
        raise SettingsError(f"search_strategy must subclass fairseq_nucleus.BeamSearch, got {type(search).__name__}")
    return search
