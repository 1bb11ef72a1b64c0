"""Decodes one sentence under watch, and finds where another text was lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...conventions import Conventions
from ...engine.request import Request
from ...errors import InputError
from ...files.lines import clean, clean_line
from ...files.output_file import refuse_overwriting
from ...rules.requirements import Tokens
from ...settings.decode import DecodeSettings
from ...text.decoding import Decoding, Window
from ...text.pipeline import Pipeline
from ...text.reasoning import EndsAtAnswer
from ...text.records import Record
from ...text.rescoring import Target
from ...text.sources import SourceLine
from ...text.words import Word
from ...text.work import ListWords
from .steps import BY_THE_CAP, FINISHED, KEPT, ShownPrefix, Watcher


class Rival(NamedTuple):
    name: str
    text: str
    tokens: Tokens


@dataclass
class Explanation:
    model: Conventions
    source: str
    signature: str
    steps: list[list[ShownPrefix]]
    text: str
    tokens: Tokens
    score: float
    length_power: float
    rival: Rival | None
    is_by_agreement: bool
    words: Sequence[Word]  # with spans in `sentence`
    sentence: str  # the source without its task
    following: Sequence[Explanation] = ()  # of a paragraph's other sentences

    def text_of(self, tokens: Tokens) -> str:
        return self.model.text_of(
            self.model.target.dictionary.string(tokens, extra_symbols_to_ignore=self.model.tokens.hidden)
        )

    def loss(self) -> tuple[int | None, str]:
        """The step at which the rival was lost, if it was, and what happened to it."""
        assert self.rival is not None
        name, tokens = self.rival.name, self.rival.tokens
        if tokens == self.tokens:
            return None, f"{name} is what the search wrote."
        for step, token in enumerate(tokens):
            prefix = next(prefix for prefix in self.steps[step] if prefix.tokens == tokens[:step])
            candidate = next(candidate for candidate in prefix.candidates if candidate.token == token)
            if candidate.fate == FINISHED and self.is_by_agreement:
                return step, f"{name} was among the samples, but agrees no more with the others than the result."
            if candidate.fate == FINISHED:
                final = candidate.score / len(tokens) ** self.length_power
                why = "the result ranks above it" if final <= self.score else "the search had stopped taking hypotheses"
                return step, f"{name} finished at step {step + 1} with {final:.3f} against {self.score:.3f}: {why}."
            if candidate.fate != KEPT:
                after = f' after "{self.text_of(tokens[:step])}"' if step else ""
                figures = f"the model's choice {candidate.rank:,}, at {candidate.probability:.2%}"
                kept = [other.score for one in self.steps[step] for other in one.candidates if other.fate == KEPT]
                if kept and candidate.fate == BY_THE_CAP:
                    figures += f"; it scored {candidate.score:.2f}, and the last one kept {min(kept):.2f}"
                piece = self.model.target.piece(token)
                return step, f'{name} was lost at step {step + 1}{after}: "{piece}" was {candidate.fate} ({figures}).'
        raise AssertionError("an end token is never kept")


def explain(
    model: str,
    text: str,
    asked: DecodeSettings,
    reference: str | None,
    versus: DecodeSettings | None,
    output: str | None = None,
) -> Explanation:
    """What `decode` does with the text. It writes nothing, but refuses an `output` that would replace an input."""
    values = asked.explicit()
    if reference is not None:  # It is followed token by token, through one search of the text as it is.
        values.update(no_split_sentences=True, no_keep_placeholders=not asked.control.keep_placeholders)
    pipeline, second, rival = Pipeline.open(model, values, for_text=True), None, None
    if versus is not None:
        second = Pipeline.of(pipeline.model, versus, for_text=True)
        if pipeline.settings.by_default.protects and not second.settings.by_default.protects:  # Both read one source.
            unprotected = DecodeSettings.read({**pipeline.asked.explicit(), "no_keep_placeholders": True})
            pipeline = Pipeline.of(pipeline.model, unprotected, for_text=True)
    refuse_overwriting([output], pipeline.protected)
    conventions, encoder = pipeline.conventions, pipeline.encoder()
    sources = encoder.sources_of(clean_line(text, "the sentence", conventions.is_open_ended))
    sources = [source for source in sources if not source.is_blank]
    if not sources:
        raise InputError("the sentence is blank, so there is no search to explain")
    if reference is not None:
        reference = clean(reference, "--reference", conventions.is_open_ended)
        force_bos = pipeline.settings.searching.generator.force_bos
        target = Target.of(conventions, conventions.output_ids(reference), force_bos)
        rival = Rival("The reference", reference, tuple(target.tokens))
    pipeline.load()
    explanations = []
    for source in sources:
        if second is not None:
            record, request = _decode(second, source)
            rival = Rival(f"The output of {second.params.search.name}", record.text, _tokens_of(request))
        explanations.append(_explanation(pipeline, source, source.written if sources[1:] else text, rival))
    encoder.summarize().log()
    return replace(explanations[0], following=explanations[1:])


def _explanation(pipeline: Pipeline, source: SourceLine, shown: str, rival: Rival | None) -> Explanation:
    record, request = _decode(pipeline, source, rival.tokens if rival else ())
    source = source.after(record.reasoning_ids)
    ((words, _),) = pipeline.reader.list_words([ListWords(source, record.text, record.nbest[0].token_ids)])
    best, tokens = request.hypotheses[0], _tokens_of(request)
    assert isinstance(request.watcher, Watcher)
    return Explanation(
        model=pipeline.conventions,
        source=shown,
        signature=request.params.signature,
        steps=request.watcher.steps(best.widths, tokens),
        text=record.text,
        tokens=tokens,
        score=best.score,
        length_power=request.params.length_power,
        rival=rival,
        is_by_agreement="agreement" in best.extras,
        words=words,
        sentence=source.written,
    )


def _decode(pipeline: Pipeline, source: SourceLine, rival: Tokens | None = None) -> tuple[Record, Request]:
    """The result, and the try that wrote it. The tries are watched unless the `rival` is None."""

    def watch(request: Request, _: bool) -> None:
        if any(isinstance(rule, EndsAtAnswer) for rule in request.rules):  # Only the answer's search is explained.
            return
        request.watcher = None if rival is None else Watcher(rival)
        tries.append(request)

    tries: list[Request] = []
    with Decoding(pipeline) as decoding:
        decoding.on_request = watch
        decoding.wait(window := decoding.start(Window([source])))
    record = window.results[source.id]
    if not tries:
        raise InputError("the model's reasoning led to no answer, so there is no search to explain: raise the limit")
    wrote_it = (one for one in tries if one.hypotheses and list(one.hypotheses[0].tokens) == record.nbest[0].token_ids)
    return record, next(wrote_it, tries[0])


def _tokens_of(request: Request) -> Tokens:
    tag, tokens = request.params.tokens.tag, request.hypotheses[0].tokens
    return tokens if tag is None else (tag, *tokens)
