"""What a rule is, and what it may answer."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, Protocol

from ..prefix import Prefix


class Ban(NamedTuple):
    """None of these tokens may come next."""

    tokens: Collection[int]


class Allow(NamedTuple):
    """Only these tokens may come next, and of them only those that the other rules leave."""

    tokens: Collection[int]


class Force(NamedTuple):
    """This token comes next, whatever is banned. If several rules force a token, the first of them wins."""

    token: int


class Rule(Protocol):
    def __call__(self, prefix: Prefix) -> Ban | Allow | Force | None:
        """The answer must depend on the prefix alone, since a sentence may be decoded more than once."""
