"""The work on one sentence is a generator. It yields what it needs from the model, and is sent the answer.

So its steps read from top to bottom, while `Decoding` batches the needs of all sentences.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generator, NamedTuple, TypeVar, Union

from ..rules import Rule
from .records import Record
from .second_tries import Remedy
from .sources import SourceLine


class Decode(NamedTuple):
    """The answer is a `Record`. If a search other than the sentence's first fails, `FailedTry` is raised instead."""

    source: SourceLine
    remedy: Remedy | None = None
    least: int = 0  # the fewest tokens of the output
    rules: Sequence[Rule] = ()


class Align(NamedTuple):
    """The answer is a `WordAlignment`, or None if the model cannot give one."""

    source: SourceLine
    text: str
    token_ids: list[int] | None = None  # with which the model wrote the text, if it did


class Rescore(NamedTuple):
    """The answer has the tokens' log-probabilities for each of these outputs, which may be unfinished."""

    source: SourceLine
    targets: Sequence[Sequence[int]]


class Choose(NamedTuple):
    """For --rerank. The answer is the record with its n best in the reranker's order, and with their scores."""

    source: SourceLine
    record: Record


class ListWords(NamedTuple):
    """The answer has the words of this finished text, and each of its tokens with its log-probability."""

    source: SourceLine
    text: str
    token_ids: list[int] | None = None


Reading = Union[Align, Rescore, ListWords]  # The model reads text that is already written.


class FailedTry(Exception):
    """If no step catches it, its cause ends the call."""


Result = TypeVar("Result")
Work = Generator[Union[Decode, Reading, Choose], Any, Result]
