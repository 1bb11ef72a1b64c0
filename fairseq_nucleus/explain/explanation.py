"""Decodes one sentence under watch, and finds where another text was lost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..checkpoints.model_folder import ModelFolder
from ..conventions import Conventions
from ..engine.request import Hypothesis
from ..errors import InputError
from ..files.lines import clean
from ..files.output_file import refuse_overwriting
from ..importers.cache import locate_model, original_files
from ..pipeline.defaults import deciding_files, with_defaults
from ..pipeline.job import Job
from ..pipeline.loading import LoadedModel
from ..pipeline.pipeline import Pipeline
from ..pipeline.rescoring import Target
from ..pipeline.sources import SourceLine, encoder_for
from ..rules.spelling import Tokens
from ..settings.decode import DecodeSettings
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
                kept = [other.score for own in self.steps[step] for other in own.candidates if other.fate == KEPT]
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
    """The `output` is only checked."""
    folder = ModelFolder(locate_model(model), asked.model)
    conventions, settings = folder.conventions, with_defaults(asked, folder)
    refuse_overwriting([output], [*deciding_files(folder, settings), *folder.parts(), *original_files(model)])
    encoder = encoder_for(conventions, settings)
    source = encoder(clean(text, "the sentence", conventions.is_open_ended))
    if source.is_blank:
        raise InputError("the sentence is blank, so there is no search to explain")
    weights, rival = LoadedModel(folder, settings), None
    pipeline = Pipeline(weights, conventions, settings)
    if reference is not None:
        reference = clean(reference, "--reference", conventions.is_open_ended)
        target = Target.of(conventions, conventions.output_ids(reference), settings.searching.generator.force_bos)
        rival = Rival("The reference", reference, tuple(target.tokens))
    elif versus is not None:
        other = Pipeline(weights, conventions, with_defaults(versus, folder))
        rival = Rival(f"The output of {other.params.search.name}", *_decode(other, source)[:2])
    watcher = Watcher(rival.tokens if rival else ())
    written, tokens, best = _decode(pipeline, source, watcher)
    encoder.log_counts()
    return Explanation(
        model=conventions,
        source=text,
        signature=pipeline.params.signature,
        steps=watcher.steps(best.widths, tokens),
        text=written,
        tokens=tokens,
        score=best.score,
        length_power=pipeline.params.length_power,
        rival=rival,
        is_by_agreement="agreement" in best.extras,
    )


def _decode(pipeline: Pipeline, source: SourceLine, watcher: Watcher | None = None) -> tuple[str, Tokens, Hypothesis]:
    job, tag = Job(pipeline, [source]), pipeline.conventions.tokens.tag
    request = job.requests[source.id]
    request.watcher = watcher
    with job:
        (record,) = job.wait_for([source])
    best = request.hypotheses[0]
    return record["text"], best.tokens if tag is None else (tag, *best.tokens), best
