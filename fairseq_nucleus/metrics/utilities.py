"""How well texts agree with one another, for consensus decoding."""

from __future__ import annotations

import inspect
import math
from collections import Counter
from functools import lru_cache, partial
from importlib.metadata import EntryPoint
from numbers import Real
from typing import Any, Callable, NamedTuple, Sequence

from ..errors import DecodingError, SettingsError
from ..extras import import_extra
from .overlap import rouge_tokenizer


class Utility(NamedTuple):
    matrix: Callable[[Sequence[str], str], Sequence[Sequence[float]]]
    reads_source: bool = False

    def __call__(self, texts: Sequence[str], source: str = "") -> Sequence[Sequence[float]]:
        """[N, N] for N texts: each as the hypothesis, against each as the reference."""
        return self.matrix(texts, source)


_CACHED_WORDS = 100_000  # stemming is most of the work


def utility_named(name: str) -> Utility:
    if name == "words":
        return Utility(partial(_word_overlap, lru_cache(_CACHED_WORDS)(rouge_tokenizer("stemmed", any_script=True))))
    if name == "chrf":
        library = import_extra("fastchrf", "--search-utility chrf")
        return Utility(lambda texts, _: library.pairwise_chrf([texts], [texts])[0])
    module, _, function = name.partition(":")
    if not (module and function):
        raise SettingsError(f"--search-utility must be words, chrf or MODULE:FUNCTION, got {name!r}")
    try:
        loaded = EntryPoint(name, name, "").load()
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"cannot load --search-utility {name} ({error}): put it on PYTHONPATH, or in your --user-dir"
        ) from None
    if _takes_candidates(loaded):
        return Utility(partial(_all_at_once, name, loaded), reads_source=True)
    return Utility(partial(_pair_by_pair, name, loaded))


def _takes_candidates(function: Any) -> bool:
    """Both forms have two parameters, so the second one's name tells them apart."""
    try:
        return list(inspect.signature(function).parameters)[1:2] == ["candidates"]
    except (TypeError, ValueError):  # Some compiled functions show no signature.
        return False


def _word_overlap(tokenize: Callable[[str], list[str]], texts: Sequence[str], _source: str) -> list[list[float]]:
    """ROUGE-1's F1 x 100. rouge-score itself would tokenize both texts again for each pair."""
    bags = []
    for text in texts:
        counts = Counter(token for word in text.split() for token in tokenize(word))
        bags.append({(token, nth) for token, count in counts.items() for nth in range(count)})
    return [[200 * len(one & other) / max(1, len(one) + len(other)) for other in bags] for one in bags]


def _pair_by_pair(name: str, function: Any, texts: Sequence[str], _source: str) -> list[list[float]]:
    return [[_number(name, function(hypothesis, reference)) for reference in texts] for hypothesis in texts]


def _all_at_once(name: str, function: Any, texts: Sequence[str], source: str) -> list[list[float]]:
    matrix, size = _plain(function(source, list(texts))), len(texts)
    rows = list(map(_plain, matrix)) if isinstance(matrix, (list, tuple)) else []
    if len(rows) != size or not all(isinstance(row, (list, tuple)) and len(row) == size for row in rows):
        raise DecodingError(
            f"--search-utility {name} must return {size} rows of {size} numbers, got {str(matrix)[:80]}"
        )
    return [[_number(name, value) for value in row] for row in rows]


def _plain(value: Any) -> Any:
    """A tensor or an array as Python's own numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def _number(name: str, value: Any) -> float:
    number = _plain(value.reshape(()) if set(getattr(value, "shape", [0])) <= {1} else value)
    if not (isinstance(number, Real) and math.isfinite(number)):
        raise DecodingError(f"--search-utility {name} must return a finite number, got {value!r}")
    return float(number)
