"""One record holds all of a sentence's state, from its arrival to its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..prefix import Prefix, common_prefix
from ..rules import Rule
from ..rules.requirements import Requirements
from ..rules.stops import NO_STOPS, Stops
from ..runner.interface import Source

if TYPE_CHECKING:
    from torch import Tensor

    from ..search import Frontier
    from .guesses import Guesser
    from .guide import Guide
    from .params import SearchParams


@dataclass
class Hypothesis:
    """A finished output. It has its end, but no language tag, whose score goes to the first token."""

    tokens: tuple[int, ...]
    token_scores: tuple[float, ...]
    score: float  # reranked, if reranking is on
    model_score: float = 0.0
    max_rank: int = 1
    widths: list[int] = field(default_factory=list)  # of the pass that found it
    extras: dict[str, Any] = field(default_factory=dict)  # "agreement", "attention" and "alignment", if asked for


@dataclass(eq=False)
class Request:
    """`SearchParams.request` makes one."""

    params: SearchParams
    id: int  # for the trace
    name: str  # for errors
    source: Source
    source_length: int  # or the prompt's
    context: tuple[int, ...]  # the start symbol, and any prompt
    prefill: int  # The first forward pass reads this many of the context's last tokens.
    forced: list[int]  # The output begins with these. As in fairseq, a pad among them leaves its step free.
    least: int  # the fewest tokens of the output before its end
    limit: int  # and the most
    free_end: float  # Under --match-source-len, the output ends at this length, at no cost.
    rules: list[Rule]  # beside the built-in ones
    seed: int  # With the search's own seed, it decides the random draws.
    priority: int = 0  # among the requests of its call. The lowest starts first.
    requirements: Requirements | None = None  # its terms and bans
    stops: Stops = NO_STOPS
    source_text: str = ""  # for a search that `reads_source`
    draft: Sequence[int] = ()  # A guess at the output, which saves time where it is right. Each pass leaves its best.
    # For a request that runs alone. It is shown each step before the search is, with the log-probabilities from before
    # the rules, and a function that names the rule against a prefix's token.
    watcher: Callable[[Request, Frontier, Tensor, Callable[[Prefix, int], str]], None] | None = None
    notes: list[tuple[Prefix, str]] | None = None  # A watcher may leave a list here, for what a guide decides.
    # After each step, it is told what the best hypothesis will begin with. It must not raise.
    on_settled: Callable[[tuple[int, ...]], None] | None = None

    # The scheduler's notes.
    number: int = field(init=False)  # in the order of arrival
    turn: int = field(init=False)  # The lowest starts first, whichever call it is from.
    most_together: float = field(init=False)  # A failed step halves how many requests may run beside this one.
    most_steps: int = field(init=False)  # in any pass

    # The current pass. p-exact search makes several. So do unmet requirements, and a short n-best list.
    guide: Guide | None = field(init=False)
    caps: list[int] = field(init=False)  # its own, then those of the passes that may follow
    floor: float = field(init=False)  # Prefixes that score less are dropped.
    widths: list[int] = field(init=False)  # the rows of each step
    found: list[Hypothesis] = field(init=False)  # the best first
    best_cut: float = field(init=False)  # the best score that the cap has cut, once the pass is over
    forward_passes: int = field(init=False)  # likewise
    guesser: Guesser | None = field(init=False)  # It is made when a forward pass first has rows to spare.

    # The result so far.
    before_filling: Request | None = field(init=False, default=None)  # a copy, while a pass fills its n-best list
    hypotheses: list[Hypothesis] = field(init=False)  # the best first
    rows: int = field(init=False)
    all_forward_passes: int = field(init=False)
    best_missed: float = field(init=False)  # No sequence that the passes have missed scores more.
    unmet: list[str] = field(init=False)  # the names of the terms that the hypotheses lack
    trace: dict[str, Any] | None = field(init=False)  # It is set once the request has succeeded.
    error: BaseException | None = field(init=False)

    def __post_init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget all that has been decoded."""
        self.params, self.before_filling = (self.before_filling or self).params, None
        self.most_together, self.most_steps, self.caps, self.floor = math.inf, 0, self.params.caps, -math.inf
        self.hypotheses, self.rows, self.best_missed, self.trace, self.error = [], 0, math.inf, None, None
        self.guide, self.unmet, self.all_forward_passes = None, [], 0
        self.begin_pass()

    def begin_pass(self) -> None:
        self.widths, self.found, self.best_cut, self.forward_passes, self.guesser = [], [], -math.inf, 0, None

    @property
    def has_ended(self) -> bool:
        return self.trace is not None or self.error is not None

    @property
    def group_of(self) -> Callable[[Prefix], Any] | None:
        """Within which group each prefix is ranked, if there are groups."""
        return self.guide.bank_of if self.guide is not None and self.guide.wanted else self.params.search.group_of

    @property
    def rules_in_force(self) -> list[Rule]:
        return self.rules if self.guide is None else [*self.rules, self.guide]

    def text_of(self, tokens: Sequence[int]) -> str:
        """As a user will see these output tokens."""
        return self.stops.cut(self.params.text_of_tokens(tokens))

    def note(self, candidate: Prefix, decision: str) -> None:
        if self.notes is not None:
            self.notes.append((candidate, decision))

    def settled_tokens(self, beam: list[Prefix]) -> tuple[int, ...]:
        """What the best hypothesis will begin with, whatever happens in the remaining steps."""
        if len(self.caps) > 1 or self.requirements or self.before_filling:  # Another pass may have the best.
            return ()
        rivals = [prefix.output[self.params.tags :] for prefix in beam]
        rivals += [hypothesis.tokens for hypothesis in (*self.found, *self.hypotheses)]
        return common_prefix(rivals)
