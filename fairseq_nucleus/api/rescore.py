"""Pairs of text in, the model's scores out. `fairseq-nucleus rescore` is this, with flags for keywords."""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

from ..backports import zip
from ..conventions import Conventions, Side
from ..errors import InputError
from ..files.arrivals import in_groups
from ..files.line_breaks import escaped_line
from ..files.lines import Line, clean, clean_line, clean_source, clean_target
from ..files.output_file import refuse_overwriting
from ..files.text import TextFile, line_pairs
from ..metrics.suspects import UNKNOWN
from ..plugin.user_dirs import import_user_dir
from ..settings.decode import DecodeSettings, RescoreSettings
from ..settings.option import refuse_without
from ..text.constraints import Constraints
from ..text.overrides import giving_way
from ..text.pipeline import Pipeline
from ..text.placeholders import restore
from ..text.records import joined_text
from ..text.rescoring import Rescored, Rescorer, SourceAndTarget, Target, target_ids
from ..text.sources import SourceLine
from ..text.text_defaults import with_switches
from ..text.unknown_words import unknown_parts
from ..text.words import Word, words_of_line
from ..text.work import ListWords
from .quiet import quietly
from .run import FileName

logger = logging.getLogger("fairseq_nucleus")

_WINDOW = 256
_NAMED_LINES = 5


def rescore(
    model: FileName, source: FileName | Iterable[str], target: FileName | Iterable[Any], **settings: Any
) -> list[dict[str, Any]]:
    """For each pair, `model_score` and its `tokens`.

    Both sides are files' names, or both are lists. A target in a list is a string, or a record of `decode`.
    """
    with quietly(settings.get("quiet")):
        return [record for window in rescore_windows(model, source, target, **settings) for record in window]


def rescore_windows(
    model: FileName, source: Any, target: Any, output: str | None = None, **settings: Any
) -> Iterator[list[dict[str, Any]]]:
    """The records of some lines at a time. It writes nothing, but refuses an `output` that would replace an input."""
    import_user_dir(settings.get("user_dir"))
    asked = RescoreSettings.read({name: value for name, value in with_switches(settings).items() if value is not None})
    pipeline = Pipeline.open(model, asked.decoding.explicit(), for_text=True)
    conventions = pipeline.conventions
    if output is not None:
        refuse_overwriting([output], [source, target, *pipeline.protected])
    pairs, encoder = _pairs(source, target, asked, conventions), PairEncoder(pipeline)
    rescorer, with_unknowns = Rescorer(pipeline.model.load(pipeline.settings)), []
    for window in in_groups(enumerate(pairs), _WINDOW, may_pause=not isinstance(pairs, list)):
        lines = []
        for number, (source_line, target_line) in window:
            source_line.id, hypotheses = number, target_line.hypotheses  # A line of an n-best file has several targets.
            each = encoder(source_line, hypotheses or [target_line.text], _holder(target_line, asked.target_field))
            for pair in (pair for one in each for pair in one.pairs):
                if problem := rescorer.problem(*pair):
                    raise InputError(f"target line {number + 1:,} {problem}")
            if any(one.unknown for one in each):
                with_unknowns.append(number + 1)
            lines.append((number, each, hypotheses is not None))
        found, records = iter(rescorer([pair for _, each, _ in lines for one in each for pair in one.pairs])), []
        needs = [part for _, each, _ in lines for one in each for part in one.parts if not part.source.is_blank]
        listed = iter(pipeline.reader.list_words(needs)) if asked.decoding.output.words else None
        for number, each, is_nbest in lines:
            scored = [_record(number, one, found, conventions.target) for one in each]
            if listed is not None:
                scored = [{**record, **_words(one, listed)} for record, one in zip(scored, each, strict=True)]
            records.append({**scored[0], "nbest": scored} if is_nbest else scored[0])
        yield records
    encoder.whole_lines.summarize().log()
    if with_unknowns:
        logger.warning(
            f"{len(with_unknowns):,} lines have a target with text that the model's vocabulary lacks, first lines "
            f"{', '.join(map(str, with_unknowns[:_NAMED_LINES]))}: it is scored as <unk>, and named in `unknown`"
        )


def _holder(line: Line, field: str | None) -> Any:
    """The JSON object that has the line's text. Under --keep-fields, it lies inside the line's own."""
    if not line.record:
        return None
    outer = "" if field is None or field in line.record else field.rpartition(".")[0]
    return line.value_of(outer, "--target-field") if outer else line.record


def _pairs(source: Any, target: Any, settings: RescoreSettings, model: Conventions) -> Iterable[tuple[Line, Line]]:
    reading, are_files = settings.decoding.reading, {isinstance(side, (str, os.PathLike)) for side in (source, target)}
    keeps_spaces, of_files = model.is_open_ended, settings.explicit("target_field", "target_column")
    if are_files == {True}:
        sources = TextFile.of_sources(source, reading, keeps_spaces)
        targets = TextFile.of_role("target", target, reading.encoding, settings, keeps_spaces)
        targets.clean = clean_target
        can_reread = sources.can_reread and targets.can_reread
        pairs = line_pairs(sources, targets) if can_reread else line_pairs(sources.streamed(), targets.streamed())
        if model.continues and not (of_files or settings.explicit("raw")):
            pairs = ((prompt, Line(unescaped(line.text))) for prompt, line in pairs)
        return list(pairs) if can_reread else pairs  # In a list, unequal files show at once.
    if True in are_files:
        raise InputError("the source and the target must both be names of files, or both be lists of strings")
    refuse_without("files as the input", {**reading.explicit(), **of_files})
    sides = [
        [read(text, f"{name} {n:,}", keeps_spaces) for n, text in enumerate(side, 1)]
        for name, side, read in (("source", source, clean_source), ("target", target, _listed_target))
    ]
    if len(sides[0]) != len(sides[1]):
        raise InputError(f"there are {len(sides[0]):,} sources, but {len(sides[1]):,} targets")
    return list(zip(*sides, strict=True))


def _listed_target(value: object, place: str, keeps_spaces: bool = False) -> Line:
    if not isinstance(value, dict):
        return clean_line(value, place, keeps_spaces)
    return Line(clean(value.get("text"), place, keeps_spaces), record=value)


def _record(line: int, target: Tokenized, found: Iterator[Rescored], side: Side) -> dict[str, Any]:
    """It takes one of `found` for each of the target's pairs."""
    tokens, total = [], 0.0
    for (_, written), scored in zip(target.pairs, found, strict=False):
        total += sum(scored.lprobs)
        for place, (token, lprob, rank, least_p) in enumerate(zip(written.tokens, *scored, strict=True)):
            forced = {"forced": True} if place < written.forced else {}
            tokens.append(
                {"token": side.piece(token), "lprob": _finite(lprob), "rank": rank, "least_p": least_p, **forced}
            )
    unknown = {"unknown": target.unknown} if target.unknown else {}
    return {"id": line, "model_score": _finite(total), "tokens": tokens, **unknown}


def _words(target: Tokenized, listed: Iterator[tuple[list[Word], Any]]) -> dict[str, Any]:
    """It takes one of `listed` for each of the target's parts that is not blank."""
    sources = [part.source for part in target.parts]
    sentences = [(source.written, text, [] if source.is_blank else next(listed)[0]) for source, text, _ in target.parts]
    words = words_of_line(sources[0].line_text, sources[0].lead, target.text, sentences)
    return {"source": sources[0].line_text, "text": target.text, "words": [word._asdict() for word in words]}


def _finite(value: float) -> float | None:
    """A token that the model rules out has no log-probability that JSON could hold."""
    return value if math.isfinite(value) else None


class Tokenized(NamedTuple):
    pairs: list[SourceAndTarget]  # a source's tokens with its target's, for each sentence that was decoded
    unknown: list[str]  # what the vocabulary lacks of the target's text
    text: str
    parts: list[ListWords]  # the same sentences as text, with any blank ones


def unescaped(line: str) -> str:
    """The text that `decode` writes as this line. A line that it cannot have escaped stays as it is."""
    text = re.sub(r"\\([\\n])", lambda match: "\n" if match[1] == "n" else "\\", line)
    return text if escaped_line(text) == line else line


class PairEncoder:
    """Finds the tokens to score for a source and a target: those that `decode` wrote, if its record has them."""

    def __init__(self, pipeline: Pipeline) -> None:
        raw = DecodeSettings.read({**giving_way(pipeline.asked.explicit(), {"raw": True}), "raw": True})
        self._as_decode, self.whole_lines = pipeline.encoder(), Pipeline.of(pipeline.model, raw, True).encoder()
        self._model, self._force_bos = pipeline.conventions, pipeline.settings.searching.generator.force_bos

    def __call__(self, source: Line, texts: list[str], result: Any) -> list[Tokenized]:
        """`result` is the JSON object that holds the `texts`, which `decode` may have written."""
        result = result if isinstance(result, dict) else {}
        if len(texts) == 1 and (as_decoded := self._as_decoded(source, texts[0], result)):
            return [as_decoded]
        line, found = self._after_reasoning(self.whole_lines(source), result), []
        for text, entry in zip(texts, chain(_objects(result.get("nbest")), repeat({})), strict=False):
            stored = self._stored_target(line, entry, text)
            target, lacking = (stored, []) if stored else self._of_text(text)
            found.append(Tokenized([(line.tokens, target)], lacking, text, [ListWords(line, text, target.tokens)]))
        return found

    def _as_decoded(self, source: Line, text: str, result: dict) -> Tokenized | None:
        """The line as `decode` reads it by default, split and with stand-ins. It is None unless the `result` fits."""
        sentences = _objects(result.get("sentences"))
        entries = [next(iter(_objects(record.get("nbest"))), {}) for record in sentences or [result]]
        if not all("token_ids" in entry for entry in entries):
            return None
        lines, found = self._as_decode.sources_of(source), Tokenized([], [], text, [])
        if sum(not line.is_blank for line in lines) != len(entries):
            return None
        for line in lines:
            if line.is_blank:
                found.parts.append(ListWords(line, ""))
                continue
            entry = entries[len(found.pairs)]
            line = self._after_reasoning(line, (sentences or [result])[len(found.pairs)])
            written = str(entry.get("text"))
            if line.markup and not self._stored_target(line, entry, written):  # Its tags may have had stand-ins.
                line = self._as_decode.reworded(line, line.written)
            if not (stored := self._stored_target(line, entry, written)):
                return None
            found.pairs.append((line.tokens, stored))
            found.parts.append(ListWords(line, written, stored.tokens))
        has_stand_ins = not sentences and lines[0].constraints.placeholders
        as_it_is = lines[0]._replace(constraints=Constraints(), markup=None)
        if has_stand_ins and self._stored_target(as_it_is, entries[0], text):
            return None  # The output has none of them, so the model read the line as it is.
        return found if self._is_same(joined_text(lines, (part.text for part in found.parts)), text) else None

    def _after_reasoning(self, line: SourceLine, record: dict) -> SourceLine:
        """An answer is scored after the reasoning that `decode` wrote for it, and otherwise after an empty one."""
        tokens = record.get("reasoning_ids")
        return line.after(tokens) if self._are_tokens(tokens) else line

    def _are_tokens(self, value: Any) -> bool:
        size = len(self._model.target.dictionary)
        return isinstance(value, list) and all(isinstance(token, int) and 0 <= token < size for token in value)

    def _stored_target(self, line: SourceLine, entry: dict, text: str) -> Target | None:
        """An entry's tokens count only if they spell the `text`. Those of another vocabulary or an edit do not."""
        model, words, tokens = self._model, self._model.target.dictionary, entry.get("token_ids")
        if not (tokens and self._are_tokens(tokens)):
            return None
        forced = model.tokens.forced([], self._force_bos)
        written = model.text_of(words.string(tokens, extra_symbols_to_ignore={model.tokens.end, *model.tokens.hidden}))
        if not model.is_open_ended:
            written = restore(written, line.constraints.placeholders)
        is_same = self._is_same(written, line.markup.without_tags(text) if line.markup else text)
        return Target(tokens, len(forced)) if is_same and tokens[: len(forced)] == forced else None

    def _is_same(self, written: str, text: str) -> bool:
        """An <unk> may have been mended with a letter."""
        written, text = (clean(one, "", self._model.is_open_ended) for one in (written, text))
        return written == text or bool(re.fullmatch(r"\w".join(map(re.escape, written.split(UNKNOWN))), text))

    def _of_text(self, text: str) -> tuple[Target, list[str]]:
        """Its tokens, and what the vocabulary lacks of it."""
        side, unknown = self._model.target, self._model.target.dictionary.unk_string()
        ids = target_ids(self._model, text)
        lacks_some = ids.count(side.dictionary.unk()) > text.count(unknown)
        lacking = unknown_parts(side, text.replace(unknown, " ")) if lacks_some else []
        return Target.of(self._model, ids, self._force_bos), lacking


def _objects(value: Any) -> list[dict]:
    return [one if isinstance(one, dict) else {} for one in value] if isinstance(value, list) else []
