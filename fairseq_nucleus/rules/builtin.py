"""fairseq's rules: the lengths, forced tokens, n-gram blocking and a caller's function of allowed tokens."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..conventions import PAD
from ..prefix import Prefix
from .protocol import Allow, Ban, End, Force


class Lengths(NamedTuple):
    """The output has from `least` to `limit` tokens before its end. Where the two conflict, the limit wins."""

    least: int
    limit: int
    ends: tuple[int, ...]

    def __call__(self, prefix: Prefix) -> Ban | Force | None:
        if prefix.length >= self.limit:
            return Force(self.ends[0])
        return Ban(self.ends) if prefix.length < self.least else None


class ForcedTokens(NamedTuple):
    """The output begins with these. As in fairseq, a pad among them leaves its step free."""

    tokens: list[int]

    def __call__(self, prefix: Prefix) -> Force | None:
        is_forced = prefix.length < len(self.tokens) and self.tokens[prefix.length] != PAD
        return Force(self.tokens[prefix.length]) if is_forced else None


class ExactLength(NamedTuple):
    """--match-source-len. As in fairseq, the end costs nothing."""

    length: int
    ends: tuple[int, ...]

    def __call__(self, prefix: Prefix) -> Ban | End:
        return Ban(self.ends) if prefix.length < self.length else End()


BY_LENGTH = (Lengths, ForcedTokens, ExactLength)  # These read nothing of a prefix but its length.


class NoRepeatedNgrams(NamedTuple):
    """The prompt counts too. An end is never banned."""

    size: int
    ends: tuple[int, ...]

    def __call__(self, prefix: Prefix) -> Ban | None:
        tokens = prefix.tokens
        if self.size == 1:
            return Ban(set(tokens).difference(self.ends))
        # An earlier copy of the context ends at an earlier copy of its last token, and `index` finds those quickly.
        context, banned, after = tokens[1 - self.size :], set(), 0
        while (after := tokens.index(tokens[-1], after) + 1) < len(tokens):
            if after >= len(context) and tokens[after - len(context) : after] == context:
                banned.add(tokens[after])
        return Ban(banned.difference(self.ends)) if banned else None


class AllowedByFunction(NamedTuple):
    """fairseq's `prefix_allowed_tokens_fn`, which takes a sentence's id and the tokens so far, as a tensor."""

    function: Callable[[int, torch.Tensor], Any]
    id: int

    def __call__(self, prefix: Prefix) -> Allow:
        return Allow(torch.as_tensor(self.function(self.id, torch.tensor(prefix.tokens))).flatten().tolist())


# How `explain` names these. Another rule has its `reason`, or else goes by the name of its class.
_REASONS = {
    Lengths: "a length limit",
    ForcedTokens: "a forced token",
    ExactLength: "--match-source-len",
    NoRepeatedNgrams: "n-gram blocking",
    AllowedByFunction: "prefix_allowed_tokens_fn",
}


def name_of(rule: Any) -> str:
    return getattr(rule, "__name__", type(rule).__name__)


def reason_of(rule: Any) -> str:
    return _REASONS.get(type(rule)) or getattr(rule, "reason", f"the rule {name_of(rule)}")
