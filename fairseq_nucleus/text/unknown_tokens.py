"""What stands in the place of an <unk> in an output: a word of the source, or a letter that the model lacks."""

from __future__ import annotations

import re
import unicodedata

from ..metrics.suspects import UNKNOWN
from .pipeline import Pipeline
from .placeholders import Alphabet, with_stand_ins
from .records import Record
from .rescoring import target_ids
from .sources import SourceLine
from .work import Align, Rescore, Work

MAX_UNKNOWNS = 8  # in a sentence that is mended
_CONTEXT_WORDS = 3
_LEAST_LEAD = 1.0  # in nats, of the best spelling over the next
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
    side, text = pipeline.conventions.target, record.text
    letters, can_write = _LETTERS.get(pipeline.languages(source)[1] or "", ""), Alphabet(side).can_read
    if text.count(UNKNOWN) > MAX_UNKNOWNS or not side.tokenizer.spells:
        return None
    while UNKNOWN in text:
        before, _, after = text.partition(UNKNOWN)
        spellings = {}  # what the model is asked about, for each letter
        for letter in letters:
            begins_sentence = not any(map(str.isalnum, re.split(r"[.!?]\s", before)[-1]))
            if not can_write(letter):
                plain = _PLAIN.get(letter) or unicodedata.normalize("NFD", letter)[0]
                spellings[letter.upper() if begins_sentence else letter] = plain
            elif not before[-1:].isalpha() and not can_write(letter.upper()):
                spellings[letter.upper()] = letter
        if not spellings:
            return None
        lead = " ".join(before.split(" ")[-_CONTEXT_WORDS - 1 :])
        rest = " ".join(after.split(" ")[:2])
        hidden = source.constraints.placeholders
        texts = [with_stand_ins(lead + one + rest, hidden) for one in [*spellings.values(), "", UNKNOWN]]
        scored = yield Rescore(source, [target_ids(pipeline.conventions, one)[:-1] for one in texts])
        *scores, without, as_written = (sum(one) for one in scored)
        (second, _), (best, letter) = sorted([(-1e9, ""), *zip(scores, spellings)])[-2:]
        print(
            "LETTER",
            lead + "[" + letter + "]" + rest,
            round(best - second, 1),
            round(best - without, 1),
            round(best - as_written, 1),
        )
        if best - second < _LEAST_LEAD:
            return None
        text = before + letter + after
    return record.with_text(text)
