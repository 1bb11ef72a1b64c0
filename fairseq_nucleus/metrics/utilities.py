"""How well texts agree with one another, for consensus decoding and reranking."""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache, partial
from typing import Any, Callable, NamedTuple, Sequence

from ..backports import zip
from ..errors import DecodingError, SettingsError
from ..extras import import_extra
from .overlap import rouge_tokenizer
from .scorers import function_named, is_function_name, number, parameters, plain

BUILT_IN = ("words", "chrf")


class Utility(NamedTuple):
    matrix: Callable[[Sequence[str], str], Sequence[Sequence[float]]]
    reads_source: bool = False

    def __call__(self, texts: Sequence[str], source: str = "") -> Sequence[Sequence[float]]:
        """[N, N] for N texts: each as the hypothesis, against each as the reference."""
        return self.matrix(texts, source)

    def agreement(self, texts: Sequence[str], source: str = "") -> list[float]:
        """Each text's mean utility against the others. One that occurs twice counts twice, and is measured once."""
        drawn = Counter(texts)
        means = {}
        for text, utilities in zip(drawn, self(list(drawn), source), strict=True):
            weights = (times - (other == text) for other, times in drawn.items())
            total = math.fsum(weight * utility for weight, utility in zip(weights, utilities, strict=True))
            means[text] = total / max(len(texts) - 1, 1)
        return [means[text] for text in texts]


_CACHED_WORDS = 100_000  # stemming is most of the work


def utility_named(name: str, flag: str = "--search-utility") -> Utility:
    if name == "words":
        return Utility(partial(_word_overlap, lru_cache(_CACHED_WORDS)(rouge_tokenizer("stemmed", any_script=True))))
    if name == "chrf":
        library = import_extra("fastchrf", f"{flag} chrf")
        return Utility(lambda texts, _: library.pairwise_chrf([texts], [texts])[0])
    if not is_function_name(name):
        raise SettingsError(f"{flag} must be words, chrf or MODULE:FUNCTION, got {name!r}")
    return utility_of(function_named(name, flag), f"{flag} {name}")


def utility_of(function: Any, name: str) -> Utility:
    """A user's function. Both of its forms have two parameters, so the second one's name tells them apart."""
    if list(parameters(function))[1:2] == ["candidates"]:
        return Utility(partial(_all_at_once, name, function), reads_source=True)
    return Utility(partial(_pair_by_pair, name, function))


def _word_overlap(tokenize: Callable[[str], list[str]], texts: Sequence[str], _source: str) -> list[list[float]]:
    """ROUGE-1's F1 x 100. rouge-score itself would tokenize both texts again for each pair."""
    bags = []
    for text in texts:
        counts = Counter(token for word in text.split() for token in tokenize(word))
        bags.append({(token, nth) for token, count in counts.items() for nth in range(count)})
    return [[200 * len(one & other) / max(1, len(one) + len(other)) for other in bags] for one in bags]


def _pair_by_pair(name: str, function: Any, texts: Sequence[str], _source: str) -> list[list[float]]:
    return [[number(name, function(hypothesis, reference)) for reference in texts] for hypothesis in texts]


def _all_at_once(name: str, function: Any, texts: Sequence[str], source: str) -> list[list[float]]:
    matrix, size = plain(function(source, list(texts))), len(texts)
    rows = list(map(plain, matrix)) if isinstance(matrix, (list, tuple)) else []
    if len(rows) != size or not all(isinstance(row, (list, tuple)) and len(row) == size for row in rows):
        raise DecodingError(f"{name} must return {size} rows of {size} numbers, got {str(matrix)[:80]}")
    return [[number(name, value) for value in row] for row in rows]
