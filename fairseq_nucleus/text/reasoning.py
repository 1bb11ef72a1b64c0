"""A model that reasons does so in a search of its own. The reasoning then joins the prompt.

So the user's search, rules, scores, checks and mending all see the answer alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..prefix import Prefix
from ..rules.protocol import End
from .constraints import Constraints
from .pipeline import Pipeline
from .reasoning_tags import ReasoningReader
from .records import Record
from .source_line import SourceLine
from .work import Decode, Rescore, Work

_SALT = 1 << 61  # The answer's random draws must not repeat those of the reasoning.


class EndsAtAnswer(NamedTuple):
    reader: ReasoningReader
    prompt: Sequence[int]

    @property
    def reason(self) -> str:
        return "the end of its reasoning"

    def __call__(self, prefix: Prefix) -> End | None:
        return None if self.reader.before_answer(self.prompt, prefix.output) is None else End()


def after_reasoning(
    pipeline: Pipeline, source: SourceLine, answer: Callable[[SourceLine], Work[Record]]
) -> Work[Record]:
    """The record that `answer` gives, with any reasoning. The two share the length limit."""
    if not (prompt := source.open_prompt):
        return (yield from answer(source))
    reader = pipeline.reasoning_reader
    free = source._replace(tokens=prompt, constraints=Constraints(), draft=(), is_reasoning=True)
    found = yield Decode(free, rules=[EndsAtAnswer(reader, prompt)])
    output = found.nbest[0].token_ids[:-1]
    tokens = reader.before_answer(prompt, output)
    if tokens is None:
        record = yield from _unanswered(pipeline, source, found)
        return replace(record, reasoning=reader.text_of(output))
    source = source.after(tokens)._replace(most_tokens=found.trace["limit"] - len(tokens), salt=source.salt ^ _SALT)
    return replace((yield from answer(source)), reasoning=reader.text_of(tokens) or None, reasoning_ids=tokens)


def _unanswered(pipeline: Pipeline, source: SourceLine, reasoning: Record) -> Work[Record]:
    """An empty output, with the score of one. The trace says whether the limit ended the reasoning."""
    tokens = pipeline.tokens_of_output(source, "")
    (lprobs,) = yield Rescore(source, [tokens])
    entry = pipeline.entry_of("", tokens, lprobs)
    return Record(score=entry.score, nbest=[entry], trace={**(reasoning.trace or {}), "model_score": entry.model_score})
