"""How to search: what the requests of one call share, and the limits and rules that follow for each."""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from .. import devices
from ..backports import removeprefix
from ..conventions import PAD, SpecialTokens, StoredRules
from ..errors import InputError, SettingsError
from ..metrics.writing_systems import is_spaced_word
from ..rules import Rule
from ..rules.builtin import RulesOfModel, name_of
from ..rules.requirements import Requirements
from ..rules.stops import NO_STOPS, EndsAtStop, Stops
from ..runner.choice import runner_for
from ..runner.fast import FastRunner
from ..runner.interface import Normalization, Runner, Source
from ..runner.native import kernels
from ..runner.native.linear import MOST_BEST
from ..search.beam import BeamSearch, enough_tokens
from ..search.diversity import DiverseGroups, DiverseSiblings
from ..settings.generator import GeneratorSettings
from ..settings.option import flag, refuse_without
from .building import signature
from .request import Request
from .scheduler import Widths
from .selection import Selection

logger = logging.getLogger("fairseq_nucleus")

SCOUTING_CAPS = (2, 16)
_TOKENS_TRIED = 5000


class SearchParams:
    """It checks the settings against the models and the search, and logs them.

    Args:
        tokens: the special tokens, with the language tags.
        text_of: from an output's symbols, with spaces between, to its text.
        rules: more of them, for every request.
        labels: more entries of the signature.
        shrinks_beam: whether only the cap's worth of candidates count, and fewer may end once some have finished.
    """

    def __init__(
        self,
        models: list[Any],
        tgt_dict: Any,
        search: BeamSearch,
        settings: GeneratorSettings,
        tokens: SpecialTokens,
        lm_model: Any = None,
        text_of: Callable[[str], str] = str,
        rules: Iterable[Rule] = (),
        labels: Mapping[str, Any] | None = None,
        shrinks_beam: bool = False,
    ) -> None:
        self.models, self.lm_model = models, lm_model if settings.lm_weight else None
        self.tgt_dict, self.search, self.settings, self.text_of = tgt_dict, search, settings, text_of
        self._labels, self.shrinks_beam = labels or {}, shrinks_beam
        stored = StoredRules() if settings.no_stored_rules else tokens.rules
        with_penalty = settings.keeps_stored_penalty and search.penalty is None
        self.stored, self.rules = RulesOfModel(stored, settings.temperature, with_penalty), list(rules)
        self.vocab_size = len(tgt_dict)  # fairseq-generate adds words while it scores.
        self.tokens = replace(tokens, ends=tokens.ends or (search.eos,))
        self.ends, self.tags = self.tokens.ends, int(tokens.tag is not None)
        self.hidden = {self.ends[0], *tokens.hidden}  # These are no part of an output's text.
        self.cap = self._choose_cap()
        self.weakens_logits = self.stored.penalty != 1 and (self.cap == 1 or search.draws)
        wants_logits = self.weakens_logits or (search.penalty is not None and search.penalty.space == "logits")
        self.scoring = Normalization(settings.temperature, settings.lm_weight, wants_logits, self._best_read())
        self.select, self.widths = Selection(search, _diversity(settings, tgt_dict)), Widths(self.cap, search.prunes)
        self.branches = search.can_branch() and not settings.diverse_beam_groups  # in a guided pass
        # Groups may reach the same output. Only fairseq's own beam search lists it twice.
        self.distinct = bool(settings.diverse_beam_groups) and search.prunes

        # When a request stops. docs/searches.md gives the reasons.
        self.nbest = settings.nbest if search.agreement is None else self.cap  # the hypotheses to keep until then
        self.fills_nbest = search.fills_nbest and self.nbest > 1 and not settings.no_fill_nbest
        self.length_power = 0.0 if settings.unnormalized else settings.len_penalty
        self.stops_on_count = not (search.stops_on_score and settings.unnormalized)
        rules_raise = any(getattr(rule, "raises_scores", False) for rule in (self.stored, *self.rules))
        self.scores_fall = settings.unk_penalty >= 0 and settings.lm_weight >= 0 and not rules_raise
        self.can_prove = self.scores_fall and not self.stops_on_count and search.prefixes_are_independent
        scouting = {max(cap, self.nbest) for cap in SCOUTING_CAPS} if self.can_prove else set()
        self.caps = [*sorted(cap for cap in scouting if 4 * cap <= self.cap), self.cap]  # one for each pass

        every_model = [model for model in (*models, self.lm_model) if model is not None]
        self._positions = min(
            (m.max_decoder_positions() for m in every_model if hasattr(m, "max_decoder_positions")), default=2**31
        )
        self._total_lengths = settings.explicit("max_total_len", "min_total_len")
        self._check(every_model)
        logger.info(self.signature + self._proof_note())
        runner = self.new_runner(verifies=False)
        logger.info(f"decoding on the {runner.description}")
        if devices.is_host(runner.device) and devices.weight_of(models[0]).dtype == torch.float32:
            logger.info(f"CPU kernels: {kernels.status()}")

    def request(
        self,
        id: int,
        name: str,
        source: Source,
        source_length: int,
        *,
        prompt: list[int] | None = None,
        forced: Sequence[int] = (),
        start: int | None = None,
        own_rules: Sequence[Rule] = (),
        requirements: Requirements | None = None,
        stops: Stops = NO_STOPS,
        source_text: str = "",
        seed: int | None = None,
        draft: Sequence[int] = (),
    ) -> Request:
        """A `prompt` is read in one pass, and is no part of the output. `forced` tokens are, and each takes a step."""
        settings, tokens = self.settings, self.tokens if start is None else replace(self.tokens, start=start)
        if prompt is None:
            refuse_without("prompts to continue", self._total_lengths)
        elif settings.force_bos or settings.match_source_len:
            name = "--force-bos" if settings.force_bos else "--match-source-len"
            raise SettingsError(f"{name} does not work when continuing a prompt")
        if requirements is not None and requirements.required and not self.branches:
            raise SettingsError(f"terms and constraints do not work with --search {self.search.name} as it is set")
        decoder_input, forced = tokens.decoder_input(prompt or ()), tokens.forced(forced, settings.force_bos)
        room = self._positions - len(decoder_input)
        if room < 0:
            raise InputError(f"{name} is longer than the model's {self._positions:,} positions")
        if settings.max_total_len is not None:
            room = min(room, max(0, settings.max_total_len - len(decoder_input)))
        limit = int(min(max(settings.max_len_a * source_length + settings.max_len_b, 0) + self.tags, room))
        least = max(settings.min_len + self.tags, (settings.min_total_len or 0) - len(decoder_input))
        free_end = math.inf
        if settings.match_source_len:
            words = [token for token in source.tokens if token not in (PAD, self.ends[0])]
            free_end = least = len(words) if source.tokens else source_length
            limit = min(least + 1, room)  # An output that ends at the limit would count as cut.
        rules: list[Rule] = []
        if stops.texts:
            rules.append(EndsAtStop(stops, lambda output: self.text_of_tokens(output[self.tags :])))
        return Request(
            params=self,
            id=id,
            name=name,
            source=source,
            source_length=source_length,
            context=(tokens.start_symbol, *(prompt or ())),
            prefill=len(decoder_input),
            forced=forced,
            least=least,
            limit=limit,
            free_end=free_end,
            rules=[*rules, *own_rules, *self.rules],
            seed=id if seed is None else seed,
            requirements=requirements,
            stops=stops,
            source_text=source_text,
            draft=draft,
        )

    @cached_property
    def unpruned(self) -> SearchParams:
        """For the pass that fills a short n-best list: beam search, as narrow as the list and any groups allow."""
        other = copy.copy(self)
        other.search = BeamSearch(self.tgt_dict, penalty=self.search.penalty, eos=self.search.eos)
        other.cap = self.cap if self.settings.diverse_beam_groups else self.nbest
        other.select, other.widths = Selection(other.search, self.select.diversity), Widths(other.cap, False)
        other.caps, other.can_prove = [other.cap], False
        return other

    def initial_states(self) -> list[Any]:
        """A request starts with one empty prefix for each. Diverse groups have their numbers as their states."""
        groups = self.settings.diverse_beam_groups
        return list(range(groups)) if groups else self.search.initial_states()

    def new_runner(self, verifies: bool = True) -> Runner:
        weight = devices.weight_of(self.models[0])
        self.settings.check_precision(weight.device.type == "cpu", weight.dtype == torch.float32)
        runner = runner_for(self.models, self.lm_model, self.settings.int8, verifies, not self.settings.no_cuda_graphs)
        if self.search.looks_ahead and not isinstance(runner, FastRunner):
            raise SettingsError(f"--search {self.search.name} needs the hidden states of one model, on the fast path")
        return runner

    def symbols_of(self, tokens: Sequence[int]) -> str:
        return self.tgt_dict.string(tokens, extra_symbols_to_ignore=self.hidden)

    def text_of_tokens(self, tokens: Sequence[int]) -> str:
        return self.text_of(self.symbols_of(tokens))

    @cached_property
    def joining_token(self) -> int | None:
        """Some token of letters that a word can go on with. A vocabulary of whole words has none."""
        for token in range(min(self.vocab_size, _TOKENS_TRIED)):
            letters = self.text_of_tokens([token])
            if letters.isalpha() and is_spaced_word(letters) and self.text_of_tokens([token] * 2) == letters * 2:
                return token
        return None

    @property
    def signature(self) -> str:
        dtype = removeprefix(str(devices.weight_of(self.models[0]).dtype), "torch.")
        rules = ",".join([*self.stored.names, *map(name_of, self.rules)])
        labels = {"rules": rules or None, **self._labels, "filled": self.fills_nbest or None}
        return signature(self.search, self.settings, self.cap, labels, "int8" if self.settings.int8 else dtype)

    def _choose_cap(self) -> int:
        search, beam = self.search, self.settings.beam_size
        samples = getattr(search, "samples", None) if search.cap_setting else None
        self.settings.check(samples, search.cap_setting)
        if samples and beam not in (samples, GeneratorSettings.beam_size):
            logger.warning(
                f"--beam {beam} has no effect with --search {search.name}, which draws "
                f"{flag(str(search.cap_setting))} {samples}"
            )
        # fairseq's beam search cuts the beam to the vocabulary too.
        return min(beam, self.vocab_size - 1) if type(search) is BeamSearch else samples or beam

    def _best_read(self) -> int | None:
        """How many of a row's best tokens a step reads, if it reads no more than those and their total."""
        settings, search, best = self.settings, self.search, enough_tokens(self.cap, self.ends)
        only_ranks = search.reads_only_best and search.penalty is None
        shifts_tokens = settings.temperature != 1 or settings.unk_penalty or settings.diversity or self.weakens_logits
        return best if only_ranks and not shifts_tokens and best <= MOST_BEST else None

    def _check(self, every_model: list[Any]) -> None:
        self.tokens.check()
        weight = devices.weight_of(self.models[0])
        if weight.dtype == torch.float16 and devices.is_host(weight.device) and not devices.has_torch("2.2"):
            raise SettingsError(f"--fp16 on a CPU needs torch 2.2, and this is {torch.__version__}: leave it out")
        if len({SpecialTokens.of(model).reads_start for model in every_model}) > 1:
            raise SettingsError(
                "a model that starts without </s>, such as an imported GPT-2, cannot be joined with one that needs it"
            )
        if type(self.search).step is not BeamSearch.step:
            raise SettingsError(f"{type(self.search).__name__} overrides step, which NucleusGenerator never calls")
        self.search.check_settings(self.settings)
        if not self.search.takes_diversity:
            refuse_without(f"a search that takes diversity, unlike {self.search.name}", self.settings.diversity)
        if self.search.penalty is not None:
            self.search.penalty.check_models(len(self.models), self.lm_model is not None)
        for model in every_model:
            if model.training:
                model.eval()

    def _proof_note(self) -> str:
        if not self.search.prefixes_are_independent or self.can_prove:
            return ""
        if not self.settings.unnormalized:
            return " (--unnormalized is needed for a proof of exactness)"
        return " (no proof of exactness: a negative --unkpen or --lm-weight, or a rule's bias, lets scores rise)"


def _diversity(settings: GeneratorSettings, tgt_dict: Any) -> DiverseGroups | DiverseSiblings | None:
    if settings.diverse_beam_groups:
        return DiverseGroups(settings.diverse_beam_groups, settings.diverse_beam_strength)
    return DiverseSiblings(settings.diversity_rate, BeamSearch(tgt_dict)) if settings.diversity_rate else None
