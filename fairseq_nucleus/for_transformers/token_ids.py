"""transformers' token ids, and the engine's, which keep the first four for fairseq's special symbols."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

import torch
from fairseq.data import Dictionary
from torch import Tensor

from ..conventions import EOS


class TokenIds(Dictionary):
    """They are in the order that an import gives them, so that ties and random draws come out the same."""

    def __init__(self, size: int, end: int) -> None:
        super().__init__()
        self._size, self._end = size, end

    def __len__(self) -> int:
        return self._size + self.nspecial - 1

    def ours(self, token: int) -> int:
        return EOS if token == self._end else token + self.nspecial - (token > self._end)

    def theirs(self, token: int) -> int:
        return self._end if token == EOS else token - self.nspecial + (token - self.nspecial >= self._end)

    def in_our_order(self, logits: Tensor) -> Tensor:
        """[R, their size] to [R, our size]."""
        specials = logits.new_full((len(logits), self.nspecial), -math.inf)
        specials[:, EOS] = logits[:, self._end]
        return torch.cat([specials, logits[:, : self._end], logits[:, self._end + 1 :]], 1)

    def string(self, tokens: Iterable[int], extra_symbols_to_ignore: Collection[int] = ()) -> str:
        """A token's symbol is its id in transformers."""
        return " ".join(str(self.theirs(token)) for token in tokens if token not in extra_symbols_to_ignore)
