"""The result for a line or a sentence, and how a line's is put together from its sentences'."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..backports import zip
from ..engine.summary import Summary
from ..files.line_breaks import KeptFields
from ..metrics.suspects import Fault, is_cut
from ..metrics.writing_systems import gap_after
from ..settings.decode import OutputSettings
from .source_line import SourceLine
from .words import ScoredToken, Word, words_of_line

_ALWAYS_WRITTEN = ("score", "trace")  # The JSON leaves out the other fields where they are None.
# How a field of a line's trace follows from those of its sentences' traces.
_JOINING: dict[str, Callable[[list[Any]], Any]] = {
    **dict.fromkeys(("rows", "passes", "model_score", "length", "limit"), sum),
    **dict.fromkeys(("widths", "unmet"), lambda lists: [item for each in lists for item in each]),
    "max_rank": max,
    "guided": any,
    "exact": lambda proofs: None if None in proofs else all(proofs),
}


@dataclass
class NbestEntry:
    text: str
    score: float
    token_ids: list[int] | None = None  # The text alone does not tell `rescore` how it was split.
    model_score: float | None = None  # the sum of its tokens' log-probabilities
    agreement: float | None = None  # with the other samples of a consensus search
    # These two are for --rerank.
    scores: dict[str, float | None] | None = None
    total: float | None = None
    # These three are for --print-alignment.
    source_symbols: list[str] | None = None
    symbols: list[str] | None = None
    alignment: list[list[Any]] | None = None


@dataclass
class Retry:
    """How an output with a fault was mended, or else the last try at that."""

    kept: bool  # whether it took the first output's place
    repetition_penalty: float
    other_text: str | None  # the first output if so, and otherwise the try's, if that gave one
    fault: str = "loop"
    means: str = "penalty"


@dataclass
class Record:
    """As it is made without arguments, it is a blank line's."""

    source: str | None = None  # Only one of a line's `sentences` has it, and a line that has `words`.
    text: str = ""
    score: float | None = None
    nbest: list[NbestEntry] = field(default_factory=list)
    trace: dict[str, Any] | None = None  # as the engine wrote it
    retry: Retry | None = None
    warnings: list[Fault] = field(default_factory=list)
    sentences: list[Record] | None = None  # if its line was split
    kept: KeptFields | None = None  # its input, for --keep-fields
    # These two are for --words.
    words: list[Word] | None = None
    tokens: list[ScoredToken] | None = None
    reasoning: str | None = None  # what the model wrote before its answer
    reasoning_ids: list[int] | None = None  # its tokens, with the tags. The scores are those of the answer after them.

    def to_json(self) -> dict[str, Any]:
        values = {**vars(self), "nbest": [_written(vars(output)) for output in self.nbest]}
        if self.retry is not None:
            values["retry"] = dict(vars(self.retry))
        if self.sentences is not None:
            values["sentences"] = [sentence.to_json() for sentence in self.sentences]
        if self.words is not None:
            values.update({name: [one._asdict() for one in values[name]] for name in ("words", "tokens")})
        return _written(values)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Record:
        """It raises TypeError or KeyError if the `values` are not a record's."""
        record = cls(**{**values, "nbest": [NbestEntry(**output) for output in values["nbest"]]})
        if "retry" in values:
            record.retry = Retry(**values["retry"])
        if "sentences" in values:
            record.sentences = list(map(cls.from_json, values["sentences"]))
        if "words" in values:
            record.words = [Word(**word) for word in values["words"]]
            record.tokens = [ScoredToken(**token) for token in values["tokens"]]
        if "kept" in values:
            record.kept = KeptFields(*values["kept"])
        return record

    def with_text(self, text: str) -> Record:
        """With a text that the model cannot write. The score and the tokens stay those of what it wrote instead."""
        return replace(self, text=text, nbest=[replace(self.nbest[0], text=text), *self.nbest[1:]])

    @property
    def searches(self) -> list[Record]:
        """The records that each came from one search: its sentences', or its own, or none for a blank line."""
        return [one for one in ([self] if self.sentences is None else self.sentences) if one.trace]

    @property
    def tokens_written(self) -> int:
        return sum(one.trace.get("length", 0) for one in self.searches if one.trace)

    def add_to(self, summary: Summary) -> None:
        summary.add_line(self.warnings)
        for one in self.searches:
            summary.add_search(one.trace or {}, len(one.nbest))
        if retries := [one.retry for one in self.searches if one.retry is not None]:
            summary.counts.update(retried=1, mended=all(retry.kept for retry in retries))


def _written(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None or name in _ALWAYS_WRITTEN}


def line_record(sources: list[SourceLine], results: Mapping[int, Record], asked: OutputSettings) -> Record:
    """The `results` go by the ids of the line's `sources`. Without --split-sentences, the line has one trace."""
    lists_sentences = asked.split_sentences
    each = [_numbered(one, Record() if one.is_blank else results[one.id], lists_sentences) for one in sources]
    record = each[0]
    if lists_sentences or len(each) > 1:
        record = _joined(sources, each)
        record.trace = None if lists_sentences else _joined_trace(each)
    record.kept = sources[0].kept
    if whole := next((one for one in each if one.source is not None), None):  # See `records_of_sources`.
        record.source, record.words, record.tokens = whole.source, whole.words, whole.tokens
    elif asked.words:
        record.source = sources[0].line_text
        sentences = [(source.written, one.text, one.words or ()) for source, one in zip(sources, each, strict=True)]
        record.words = words_of_line(record.source, sources[0].lead, record.text, sentences)
        record.tokens = [token for one in each for token in one.tokens or ()]
    return record


def _numbered(source: SourceLine, record: Record, lists_sentences: bool) -> Record:
    trace = {**record.trace, "line" if lists_sentences else "id": source.line_id} if record.trace else None
    skipped = [{"kind": "skipped", "detail": source.skipped}] if source.skipped else []
    if trace and record.reasoning is not None and not record.text:
        return replace(record, trace=trace, warnings=[_unanswered(trace)])
    return replace(record, trace=trace, warnings=skipped or record.warnings)


def _unanswered(trace: dict[str, Any]) -> Fault:
    if is_cut(trace):
        return {"kind": "cut", "detail": f"its reasoning took all {trace['limit']:,} tokens, so it has no answer"}
    return {"kind": "empty", "detail": "its reasoning led to no answer"}


def _joined(sources: list[SourceLine], records: list[Record]) -> Record:
    pairs = zip(sources, records, strict=True)
    decoded = [
        replace(record, source=source.written, words=None, tokens=None) for source, record in pairs if record.trace
    ]
    if not decoded:
        return replace(records[0], sentences=[])
    text, score = joined_text(sources, (one.text for one in records)), sum(one.nbest[0].score for one in decoded)
    warnings = [{**fault, "sentence": place} for place, one in enumerate(decoded) for fault in one.warnings]
    record = Record(text=text, score=score, nbest=[NbestEntry(text, score)], warnings=warnings, sentences=decoded)
    return replace(record, reasoning="\n\n".join(one.reasoning for one in decoded if one.reasoning) or None)


def joined_text(sources: Iterable[SourceLine], texts: Iterable[str]) -> str:
    """With the line breaks and list markers of the source. There may be texts for only its first sentences."""
    parts, gap = [], ""
    for source, text in zip(sources, texts, strict=False):
        if source.before or text:
            parts += [source.before or gap, text]
            gap = gap_after(text) if text else ""
    return "".join(parts)


def _joined_trace(records: list[Record]) -> dict[str, Any] | None:
    """As if one search had written the sentences one after the other."""
    traces, joined = [record.trace for record in records if record.trace], {}
    for key in dict.fromkeys(key for trace in traces for key in trace):
        values = [trace[key] for trace in traces if key in trace]
        joined[key] = _JOINING[key](values) if key in _JOINING else values[0]
    return joined or None
