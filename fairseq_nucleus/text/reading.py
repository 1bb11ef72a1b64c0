"""Has the model read outputs that are already written, to align or to score them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from ..alignment.aligner import Aligner, Pair, probe_sentences
from ..alignment.links import WordAlignment
from ..alignment.spans import Segmented, Segmenter
from ..alignment.term_links import with_term_links
from ..backports import zip
from ..conventions import Side
from ..errors import InputError
from ..model import Model
from ..prefix import common_prefix
from ..settings.decode import DecodeSettings
from .placeholders import stand_ins_of, with_stand_ins, word_spans
from .rescoring import Rescorer, Target, target_ids
from .sources import SourceEncoder
from .tasks import languages_for
from .words import ScoredToken, Word, words_of
from .work import Align, ListWords, Reading, Rescore

MAX_ALIGNED = 25_000_000  # the product of a source's characters and its output's


class OutputReader:
    def __init__(self, model: Model, settings: DecodeSettings, encoder: SourceEncoder) -> None:
        self._model, self._conventions, self._encoder = model, model.conventions, encoder
        self._settings, self._generator = settings, settings.searching.generator
        self._segment_source, self._segment_output = map(
            Segmenter, (model.conventions.source, model.conventions.target)
        )
        self._forced = model.conventions.tokens.forced([], self._generator.force_bos)
        self._aligners: dict[str, Aligner] = {}  # by the task that a line begins with

    def answer(self, needs: Sequence[Reading]) -> list[Any]:
        methods: dict[type, Any] = {Align: self.align, Rescore: self.rescore, ListWords: self.list_words}
        answers = {
            kind: iter(method([need for need in needs if type(need) is kind])) for kind, method in methods.items()
        }
        return [next(answers[type(need)]) for need in needs]

    def list_words(self, needs: Sequence[ListWords]) -> list[tuple[list[Word], list[ScoredToken]]]:
        """A continuation translates nothing, so its words get no links."""
        plain = list(map(_without_tags, needs))
        alignments = [None] * len(needs) if self._conventions.is_open_ended else self.align(plain)
        outputs = [one.output if one else self.output(need) for one, need in zip(alignments, plain, strict=True)]
        side = self._conventions.target
        ends = Target.of(self._conventions, [], self._generator.force_bos).tokens[len(self._forced) :]
        targets = [[*output.tokens, *ends] for output in outputs]
        scored = self.rescore([Rescore(need.source, [target]) for need, target in zip(needs, targets, strict=True)])
        found = []
        for output, alignment, target, (lprobs,) in zip(outputs, alignments, targets, scored, strict=True):
            tokens = [
                ScoredToken(side.piece(token), round(lprob, 6) if math.isfinite(lprob) else None)
                for token, lprob in zip(target, lprobs, strict=True)
            ]
            found.append((words_of(output, lprobs[: len(output.tokens)], alignment), tokens))
        return found

    def align(self, needs: Sequence[Align]) -> list[WordAlignment | None]:
        found: dict[int, WordAlignment | None] = {}
        places = [i for i, need in enumerate(needs) if 0 < len(need.text) * len(need.source.input.text) <= MAX_ALIGNED]
        for lead, group in groupby(sorted(places, key=lambda i: needs[i].source.lead), lambda i: needs[i].source.lead):
            if self.aligner(lead).heads:
                pairs = {place: self._pair(needs[place]) for place in group}
                found.update(zip(pairs, self.aligner(lead)(list(pairs.values())), strict=True))
        for place, alignment in found.items():
            if alignment is not None and (terms := needs[place].source.input.terms):
                found[place] = with_term_links(alignment, terms)
        return [found.get(place) for place in range(len(needs))]

    def rescore(self, needs: Sequence[Rescore]) -> list[list[list[float]]]:
        pairs = [(need.source.tokens, Target([*self._forced, *one], 0)) for need in needs for one in need.targets]
        found = iter(Rescorer(self._model, int8=self._generator.int8).lprobs(pairs) if pairs else ())
        return [[next(found)[len(self._forced) :] for _ in need.targets] for need in needs]

    def aligner(self, lead: str) -> Aligner:
        if lead not in self._aligners:
            probe = partial(self._probe, lead)
            self._aligners[lead] = Aligner(self._model, probe, self._generator.int8, self._generator.force_bos)
        return self._aligners[lead]

    def output(self, need: Align) -> Segmented:
        """Its tokens lack the forced ones and the end."""
        hidden = need.source.constraints.placeholders
        if need.token_ids is None:
            tokens = target_ids(self._conventions, with_stand_ins(need.text, hidden))
        else:
            tokens = need.token_ids
        special = {*self._forced, *self._conventions.tokens.ends, self._conventions.target.dictionary.eos()}
        tokens = [token for token in tokens if token not in special]
        return self._segment_output(need.text, word_spans(need.text), tokens, slice(None), stand_ins_of(hidden))

    def _pair(self, need: Align) -> Pair:
        source, text, tokens = need.source, need.source.input.text, tuple(need.source.tokens)
        prompt = tuple(source.open_prompt or tokens)  # without any reasoning
        around = tuple(self._encoder.tokens_for(source.lead, source.origin))  # the task and the template
        start = len(common_prefix([prompt, around]))
        stop = len(prompt) - len(common_prefix([prompt[start:][::-1], around[start:][::-1]]))
        stand_ins = stand_ins_of(source.constraints.placeholders)
        segmented = self._segment_source(text, word_spans(text), tokens, slice(start, stop), stand_ins)
        return Pair(segmented, self.output(need), source.encodings)

    def _probe(self, lead: str) -> list[Pair]:
        """Each sentence with its translation, and with itself, which any language's model can be made to read."""
        model, sentences = self._conventions, probe_sentences()
        sources, outputs = (
            sentences.get(language or "") or min(sentences.values(), key=partial(_cost, side))
            for language, side in zip(
                languages_for(model, self._settings, lead), (model.source, model.target), strict=True
            )
        )
        try:
            lines = [self._encoder.plain(text, lead) for text in sources]
        except InputError:  # The template refuses them.
            return []
        pairs = dict.fromkeys([*enumerate(outputs), *enumerate(sources)])
        fitting = ((lines[place], text) for place, text in pairs if len(lines[place].tokens) <= model.max_source_tokens)
        return [self._pair(Align(line, text)) for line, text in fitting]


def _without_tags(need: ListWords) -> Align:
    """Spaces take their places, so that the words' spans count in the texts with the tags."""
    source, markup = need.source, need.source.markup
    if markup is None:
        return Align(*need)
    blanked = source._replace(input=source.input._replace(text=markup.blanked(markup.written)))
    return Align(blanked, markup.blanked(need.text), need.token_ids)


def _cost(side: Side, sentences: list[str]) -> int:
    """A vocabulary writes its own languages in the fewest tokens, and without unknown ones."""
    tokens = [token for text in sentences for token in side.tokens_of(text)]
    return len(tokens) + 10 * tokens.count(side.dictionary.unk())
