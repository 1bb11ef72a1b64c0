"""One unfinished output, as rules and searches see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

Items = TypeVar("Items", str, tuple)


class Prefix:
    """A node in the tree of a request's outputs: its `parent`, extended by one `token`.

    A step makes thousands of these, so each holds only what is new, and the rest is worked out when it is asked for.
    """

    __slots__ = (
        "_tokens",
        "length",
        "model_lprob",
        "parent",
        "progress",
        "rank",
        "row",
        "score",
        "state",
        "token",
        "token_score",
    )

    def __init__(self, parent: Any, token: int, score: float, token_score: float, model_lprob: float) -> None:
        self.parent, self.token = parent, token
        self.length: int = 0 if parent is None else parent.length + 1  # of the output so far
        self.score, self.token_score = score, token_score  # as the search adds up
        self.model_lprob = model_lprob  # the token's, before rescaling and penalties
        self.rank = 1  # in the beam
        self.row = 0  # among its request's rows, in the forward pass that reads its token
        self.state: Any = None  # whatever the search keeps for it
        self.progress: Any = None  # towards its terms, in a guided pass
        self._tokens: tuple[int, ...] | None = None

    @classmethod
    def empty(cls, context: tuple[int, ...], state: Any = None) -> Prefix:
        """The root of the tree. The `context` is the start symbol and any prompt."""
        root = cls(None, context[-1], 0.0, 0.0, 0.0)
        root._tokens, root.state = context, state
        return root

    @property
    def tokens(self) -> tuple[int, ...]:
        """The start symbol, any prompt, and the output so far."""
        if self._tokens is None:
            known, new = self, []
            while known._tokens is None:
                new.append(known.token)
                known = known.parent
            self._tokens = known._tokens + tuple(reversed(new))
            if known.length > 1:  # Otherwise every ancestor would keep a copy.
                known.parent._tokens = None
        return self._tokens

    @property
    def output(self) -> tuple[int, ...]:
        return self.tokens[len(self.tokens) - self.length :]

    def path(self) -> list[Prefix]:
        """The prefix that each of the output's tokens made, ending with this one."""
        prefixes, prefix = [], self
        while prefix.length:
            prefixes.append(prefix)
            prefix = prefix.parent
        return prefixes[::-1]


def common_prefix(sequences: Sequence[Items]) -> Items:
    """Whatever the first and the last in sorted order begin with, all of them do."""
    first, last = min(sequences), max(sequences)
    return first[: next((i for i, item in enumerate(first) if item != last[i]), len(first))]
