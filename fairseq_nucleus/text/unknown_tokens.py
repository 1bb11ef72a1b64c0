"""What can take the place of an <unk> in an output: a word of the source, a lacking letter, or another word."""

from __future__ import annotations

import re
import unicodedata

from ..backports import zip
from ..metrics.suspects import UNKNOWN
from ..rules import Ban
from .agreement import scores_of_phrases
from .pipeline import Pipeline
from .placeholders import Alphabet
from .records import Record
from .sources import SourceLine
from .work import Align, Choose, Decode, Work

MAX_UNKNOWNS = 8  # in a sentence that is mended
_CONTEXT_WORDS = 3
_LEAST_LEAD = 1.0  # in nats, of the best spelling over the next
# A plain spelling may be another word of the vocabulary, as "mais" is for "maïs". The model rules that one out more
# firmly than a spelling that it has never seen, so a usual lead over it shows nothing.
_LEAST_LEAD_OVER_A_WORD = 8.0
_MOST_COST = 4.0  # in nats, of another word
# The letters of each language beside a to z.
_LETTERS = {
    "cs": "áčďéěíňóřšťúůýž",
    "de": "äöüß",
    "es": "áéíñóúü",
    "fr": "àâçéèêëîïôœùûü",
    "it": "àèéìòù",
    "pl": "ąćęłńóśźż",
    "pt": "áàâãçéêíóôõú",
    "ro": "ăâîșț",
    "sv": "åäö",
}
_WORDS_OF_ONE_LETTER = "àèé"
_PLAIN = {"œ": "oe", "ß": "ss", "ł": "l"}  # where Unicode has no plain letter for one


def with_source_words(pipeline: Pipeline, source: SourceLine, record: Record) -> Work[Record | None]:
    """A word with <unk> gives way to the source's word that it translates, if that is a name the model cannot write."""
    can_write = Alphabet(pipeline.conventions.target).can_read
    if record.text.count(UNKNOWN) > MAX_UNKNOWNS or can_write(source.input.text):
        return None
    alignment = yield Align(source, record.text, record.nbest[0].token_ids)
    if alignment is None:
        return None
    text, output = record.text, alignment.output
    for place in reversed([place for place in range(len(output.words)) if UNKNOWN in output.word(place)]):
        span = alignment.source_of(place)
        word = alignment.source.text[slice(*span)] if span else ""
        # Its known letters must agree. In a vocabulary of whole words there are none, and only a name is copied.
        is_spelt_so = re.fullmatch(".+".join(map(re.escape, output.word(place).split(UNKNOWN))), word, re.IGNORECASE)
        if not is_spelt_so or can_write(word) or (output.word(place) == UNKNOWN and word.islower()):
            return None
        text = text[: output.words[place][0]] + word + text[output.words[place][1] :]
    return record.with_text(text)


def with_letters(pipeline: Pipeline, source: SourceLine, record: Record) -> Work[Record | None]:
    """A model that writes "c<unk>ur" also knows "coeur", and no other word of that shape. So the letter is œ."""
    model, text, letters = pipeline.conventions, record.text, _LETTERS.get(pipeline.languages(source)[1] or "", "")
    # If the model cannot read a part of the source, an <unk> may be a copy of that.
    if text.count(UNKNOWN) > MAX_UNKNOWNS or source.input.unknown or not model.target.tokenizer.spells:
        return None
    while UNKNOWN in text:
        before, _, after = text.partition(UNKNOWN)
        if not (spellings := _spellings(letters, before, after, Alphabet(model.target))):
            return None
        # A few words around it are enough, and far quicker than the whole text.
        start, end = " ".join(before.split(" ")[-_CONTEXT_WORDS - 1 :]), " ".join(after.split(" ")[:2])
        scores = yield from scores_of_phrases(pipeline, source, [start + one + end for one in spellings.values()])
        left, right = re.split(r"\W", start)[-1], re.split(r"\W", end)[0]
        is_word = [len(model.target.tokens_of(left + one + right)) == 1 for one in spellings.values()]
        (best, letter, is_best_a_word), *others = sorted(zip(scores, spellings, is_word, strict=True), reverse=True)
        for score, _, is_a_word in others:
            if not best - score >= (_LEAST_LEAD_OVER_A_WORD if is_a_word and not is_best_a_word else _LEAST_LEAD):
                return None
        text = before + letter + after
    return record.with_text(text)


def _spellings(letters: str, before: str, after: str, alphabet: Alphabet) -> dict[str, str]:
    """The letters that an <unk> between these texts may stand for, each with one like it that the model can write."""
    begins_sentence = not any(map(str.isalnum, re.split(r"[.!?:]\s", before)[-1]))
    if not (before[-1:].isalpha() or after[:1].isalpha()):
        # Alone it is more likely a symbol, unless it can be a word that begins a sentence.
        may_be_word = begins_sentence and after.startswith(" ")
        letters = "".join(letter for letter in letters if may_be_word and letter in _WORDS_OF_ONE_LETTER)
    found = {}
    for letter in letters:
        if not alphabet.can_read(letter):
            plain = _PLAIN.get(letter) or unicodedata.normalize("NFD", letter)[0]
            found[letter.upper() if begins_sentence else letter] = plain
        elif not before[-1:].isalpha() and not alphabet.can_read(letter.upper()):
            found[letter.upper()] = letter
    return found


def with_another_word(pipeline: Pipeline, source: SourceLine, record: Record) -> Work[Record | None]:
    """The model goes on from the word before, and must begin another one. A ban on <unk> alone would garble it."""
    special, unk = pipeline.conventions.tokens, pipeline.conventions.target.dictionary.unk()
    tokens, word = record.nbest[0].token_ids or [], re.search(rf"\w*{UNKNOWN}\S*(?:\s+\S+){{0,3}}", record.text)
    forced = word and pipeline.beginning_with(source, record.text[: word.start()])
    if not (word and forced and unk in tokens) or source.input.unknown:
        return None
    place = len(special.forced(forced.constraints.forced, pipeline.settings.searching.generator.force_bos))
    first = tokens[min(place - pipeline.params.tags, tokens.index(unk))]
    other = yield Decode(forced, rules=[lambda prefix: Ban([unk, first] if prefix.length == place else [unk])])
    if pipeline.chooser is not None:
        other = yield Choose(source, other)
    # A wrong word is worse than a gap. So the model must like the new text nearly as much, and leave its rest alone.
    cost = (record.trace or {})["model_score"] - other.trace["model_score"]
    return other if cost <= _MOST_COST and other.text.endswith(record.text[word.end() :]) else None
