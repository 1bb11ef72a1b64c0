"""How well texts agree with one another, for consensus decoding."""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache, partial
from importlib.metadata import EntryPoint
from numbers import Real
from typing import Any, Callable, Sequence

from ..errors import DecodingError, SettingsError
from ..extras import import_extra
from .overlap import rouge_tokenizer

# From N texts to [N, N]: each as the hypothesis, against each as the reference.
Utility = Callable[[Sequence[str]], Sequence[Sequence[float]]]

_CACHED_WORDS = 100_000  # stemming is most of the work


def utility_named(name: str) -> Utility:
    if name == "words":
        return partial(_word_overlap, lru_cache(_CACHED_WORDS)(rouge_tokenizer("stemmed", any_script=True)))
    if name == "chrf":
        library = import_extra("fastchrf", "--search-utility chrf")
        return lambda texts: library.pairwise_chrf([texts], [texts])[0]
    module, _, function = name.partition(":")
    if not (module and function):
        raise SettingsError(f"--search-utility must be words, chrf or MODULE:FUNCTION, got {name!r}")
    try:
        return partial(_pair_by_pair, name, EntryPoint(name, name, "").load())
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"cannot load --search-utility {name} ({error}): put it on PYTHONPATH, or in your --user-dir"
        ) from None


def _word_overlap(tokenize: Callable[[str], list[str]], texts: Sequence[str]) -> list[list[float]]:
    """ROUGE-1's F1 x 100. rouge-score itself would tokenize both texts again for each pair."""
    bags = []
    for text in texts:
        counts = Counter(token for word in text.split() for token in tokenize(word))
        bags.append({(token, nth) for token, count in counts.items() for nth in range(count)})
    return [[200 * len(one & other) / max(1, len(one) + len(other)) for other in bags] for one in bags]


def _pair_by_pair(name: str, function: Any, texts: Sequence[str]) -> list[list[float]]:
    def utility(hypothesis: str, reference: str) -> float:
        value = function(hypothesis, reference)
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise DecodingError(f"--search-utility {name} must return a finite number, got {value!r}")
        return float(value)

    return [[utility(hypothesis, reference) for reference in texts] for hypothesis in texts]
