"""Beam search, and the base of every search here: rank what survives pruning."""

from __future__ import annotations

import math
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from fairseq.search import Search
from torch import Tensor

from ..errors import SettingsError
from ..rows import Rows, is_any
from ..settings.generator import GeneratorSettings
from ..settings.registering import register_search
from .frontier import Candidates, Frontier
from .penalty import Penalty
from .topk import Shortlist, best_first, top_tokens

FIRST_WIDTH = 8
_GROWTH = 8
_UNLESS_DECLARED = {
    "mixes_steps": False,
    "reads_tokens": True,
    "ranks_on_host": False,
    "cuts_by": None,
    "takes_diversity": False,
    "reads_only_best": False,
}


class PrefixRule(NamedTuple):
    size: Tensor  # [R] how many of its best tokens may extend each prefix
    shift: Tensor | None = None  # [R] added to their log-probabilities


@register_search("beam", sampling="allowed")
class BeamSearch(Search):
    """Keeps every candidate, so that only the cap prunes. A subclass overrides one of the `keep_` methods.

    Cost: the cap's worth of decoder rows at every step.

    Args:
        penalty: applied before pruning.
        prompt_len, eos: the length of a forced prefix, and a task's own EOS. Only fairseq's generator
            needs them, since it does not tell a search.
    """

    name: str

    # The abilities. A subclass inherits these.
    stops_on_score = False  # With unnormalized scores, it goes on until no live prefix can win.
    prefixes_are_independent = False  # No prefix affects another's extensions, so hopeless ones may be dropped.
    draws = False  # Its results depend on the keyword `seed`.
    shares_rows = False  # Its prefixes may be equal, and then share a decoder row.
    fills_nbest = False  # Where it finds fewer than --nbest hypotheses, those of beam search follow its own.
    cheap_up_to_p = 0.0  # Up to this --search-p it is cheap at any cap, so a sweep does not count it as wide.
    cap_setting: str | None = None  # The setting that takes the place of --beam. Its value is `self.samples`.

    # These are promises about a class's own code, so a subclass gets the values of `_UNLESS_DECLARED`.
    mixes_steps = True  # It reads `frontier.row_steps`, never `step`, so one call serves sentences at any steps.
    reads_tokens = False  # It reads `frontier.tokens` or `prompt_lengths`, which otherwise have no values.
    ranks_on_host = False  # Of the frontier, `keep_per_sentence` reads only `rows`, `scores` and `log_mass`.
    takes_diversity = True  # It can choose for a part of a beam, so it works with fairseq's two kinds of diversity.
    reads_only_best = True  # It needs only each row's best tokens and their total, so the rest may be estimates.
    cuts_by: str | None = None  # What `explain` calls its way of pruning.

    # Methods that a subclass may add. docs/own-search.md describes them.
    next_state: Any = None  # (state, token) gives the state of a prefix with one more token.
    group_of: Any = None  # (prefix) gives the number of the group within which it is ranked.
    look_ahead: Any = None  # (beams, hidden states) gives the prefix to keep of each beam.
    agreement: Any = None  # (texts) gives a value for each finished hypothesis, to rank them by.

    reads_source = False  # `agreement` also takes the source's text.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, value in _UNLESS_DECLARED.items():
            setattr(cls, name, vars(cls).get(name, value))

    def __init__(
        self, tgt_dict: Any, *, penalty: Penalty | None = None, prompt_len: int = 0, eos: int | None = None
    ) -> None:
        super().__init__(tgt_dict)
        self._keywords: dict[str, Any] = {}  # `register_search` fills this in.
        self.penalty = penalty
        self.prompt_len = prompt_len
        self.eos: int = tgt_dict.eos() if eos is None else eos
        # Pruning can leave fewer than `beam` hypotheses, which fairseq's generator otherwise asserts against.
        self.stop_on_max_len = True

    def keep_per_prefix(self, frontier: Frontier) -> PrefixRule | None:
        """Prune each prefix's tokens on their own."""
        return None

    def keep_per_sentence(self, frontier: Frontier, ranked: Tensor) -> Tensor | None:
        """[S] how many of each sentence's best candidates survive, given their scores [S, K]."""
        return None

    def initial_states(self) -> list[Any]:
        """A sentence starts with one empty prefix for each of these."""
        return [None]

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(BeamSearch, method)

    @classmethod
    def can_branch(cls) -> bool:
        """Whether a guided pass may add prefixes to its beam, and group them in its own way."""
        return not (cls.draws or cls.look_ahead or cls.group_of or cls.agreement)

    @property
    def prunes(self) -> bool:
        return self.overrides("keep_per_prefix") or self.overrides("keep_per_sentence")

    @property
    def looks_ahead(self) -> bool:
        return self.look_ahead is not None

    def signature(self) -> dict[str, Any]:
        """This search's own settings, for the log. A registered search's keywords are there by themselves."""
        return dict(self._keywords)

    @property
    def proof_scope(self) -> str:
        """What a result is the best of, when it is proven so."""
        return "among the outputs that the search keeps, by its own scores"

    @classmethod
    def check_settings(cls, settings: GeneratorSettings) -> None:
        """Refuse what this search cannot honour."""

    def select(self, frontier: Frontier, cap: int) -> Candidates:
        """Penalize, prune and rank. The list runs up to the first candidate that the cap will cut."""
        if self.penalty is not None:
            frontier = self.penalty.apply(frontier)
        return self.choose(frontier, cap)

    def choose(self, frontier: Frontier, cap: int) -> Candidates:
        rule, enough = self.keep_per_prefix(frontier), enough_tokens(cap, frontier.ends)
        shortlist = frontier.shortlist(min(enough, FIRST_WIDTH) if frontier.may_wait else enough)

        def best_tokens(rows: Tensor, width: int) -> Shortlist:
            return top_tokens(frontier.lprobs[rows], width)

        return self.choose_widening(frontier, shortlist, best_tokens, frontier.lprobs.shape[1], rule, cap)[0]

    def choose_widening(
        self,
        frontier: Frontier,
        shortlist: Shortlist,
        best_tokens: Callable[[Tensor, int], Shortlist],
        most: int,
        rule: PrefixRule | None,
        cap: int,
    ) -> tuple[Candidates, Tensor]:
        """As `choose_among`, but a row whose shortlist is too short gets more of its `best_tokens`, up to `most`."""
        enough = enough_tokens(cap, frontier.ends)
        width = min(enough, shortlist.tokens.shape[1])
        shortlist = Shortlist(shortlist.lprobs[:, :width], shortlist.tokens[:, :width])
        listed = torch.full_like(frontier.scores, width, dtype=torch.long)
        while True:
            candidates, unsure = self.choose_among(frontier, shortlist, listed, rule, cap)
            wide = frontier.to_widen(unsure & (listed < most))
            if wide is None:
                return candidates, unsure
            width = min(most, min(width * _GROWTH, enough) if width < enough else width * _GROWTH)
            shortlist = _widen(shortlist, wide, best_tokens(wide, width))
            listed[wide] = width

    def choose_among(
        self, frontier: Frontier, shortlist: Shortlist, listed: Tensor, rule: PrefixRule | None, cap: int
    ) -> tuple[Candidates, Tensor]:
        """From each row's best `listed` [R] tokens. Also the rows [R] in which an unlisted token might matter."""
        token_scores = shortlist.lprobs if rule is None else _apply(rule, shortlist.lprobs)
        scores = frontier.scores[:, None] + token_scores
        candidates = self._rank(frontier, scores, shortlist.tokens, token_scores, cap)
        # It can only if a token level with the row's last was good enough to keep.
        last = shortlist.lprobs.gather(1, listed[:, None] - 1)
        edge = scores.masked_fill(shortlist.lprobs > last, -math.inf).amax(1)
        return candidates, edge >= candidates.scores.nan_to_num(neginf=math.inf).amin(1)[frontier.rows.groups]

    def _rank(self, frontier: Frontier, scores: Tensor, tokens: Tensor, token_scores: Tensor, cap: int) -> Candidates:
        rows, width = frontier.rows, scores.shape[1]
        order = best_first(scores, rows)  # Ties stay in the order of the prefixes, then of the token ids.
        # Each prefix has each end at most once, so this many places hold cap + 1 others.
        places = torch.arange(
            min(cap + 1 + rows.max_width * len(frontier.ends), rows.max_width * width), device=scores.device
        )
        if rows.is_even:
            picks = order.view(len(rows.widths), -1)[:, : len(places)]
            ranked = scores.take(picks)
        else:
            picks = order[(rows.tensor(rows.starts * width)[:, None] + places).clamp_(max=len(order) - 1)]
            ranked = scores.take(picks).masked_fill_(places >= rows.tensor(rows.widths * width)[:, None], -math.inf)
        tokens = tokens.take(picks)
        goes_on = (~is_any(tokens, frontier.ends)).long()
        dropped = goes_on.cumsum(1) - goes_on > cap
        kept = self.keep_per_sentence(frontier, ranked)
        if kept is not None:
            dropped |= places >= kept[:, None]
        return Candidates(ranked.masked_fill(dropped, -math.inf), picks // width, tokens, token_scores.take(picks))

    def step(
        self,
        step: int,
        lprobs: Tensor,
        scores: Tensor | None,
        prev_output_tokens: Tensor | None = None,
        original_batch_idxs: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """fairseq's interface. Its generator keeps `beam` rows a sentence; the dead ones score -inf."""
        if self.looks_ahead or self.next_state or self.group_of or self.overrides("initial_states"):
            raise SettingsError(f"{type(self).__name__} runs in NucleusGenerator only")
        sentences, beam, _ = lprobs.shape
        width = 1 if step == 0 else beam  # The rows start out identical.
        if prev_output_tokens is None:
            if self.penalty is not None:
                raise ValueError("the penalty needs prev_output_tokens")
            prev_output_tokens = lprobs.new_zeros((sentences * beam, step + 1), dtype=torch.long)
        so_far = lprobs.new_zeros(sentences) if step == 0 or scores is None else scores[:, :, step - 1]
        frontier = Frontier(
            Rows(np.arange(sentences), np.full(sentences, width), lprobs.device),
            lprobs[:, :width].flatten(0, 1).float(),
            so_far.flatten().float(),
            prev_output_tokens.reshape(sentences, beam, -1)[:, :width].flatten(0, 1),
            self.eos,
            self.prompt_len,
        )
        found = self.select(frontier, beam)
        to_fairseq_width = (0, 2 * beam - found.scores.shape[1])
        ranked = F.pad(found.scores, to_fairseq_width, value=-math.inf)
        # fairseq feeds dead rows to the model too, so they need a harmless token.
        tokens = F.pad(found.tokens, to_fairseq_width).masked_fill(ranked == -math.inf, self.unk)
        return ranked, tokens, F.pad(found.parents % width, to_fairseq_width)


def enough_tokens(cap: int, ends: Sized) -> int:
    """For a row: the cap, one to cut, the ends, and one to show that no tie runs off the list."""
    return cap + 2 + len(ends)


def _apply(rule: PrefixRule, lprobs: Tensor) -> Tensor:
    pruned = (torch.arange(lprobs.shape[1], device=lprobs.device) >= rule.size[:, None]) | (lprobs == -math.inf)
    return (lprobs if rule.shift is None else lprobs + rule.shift[:, None]).masked_fill(pruned, -math.inf)


def _widen(shortlist: Shortlist, rows: Tensor, wider: Shortlist) -> Shortlist:
    extra = (0, wider.tokens.shape[1] - shortlist.tokens.shape[1])
    return Shortlist(
        F.pad(shortlist.lprobs, extra, value=-math.inf).index_copy_(0, rows, wider.lprobs),
        F.pad(shortlist.tokens, extra).index_copy_(0, rows, wider.tokens),
    )
