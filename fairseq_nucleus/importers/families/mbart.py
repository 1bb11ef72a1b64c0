"""mBART-25 and mBART-50, which differ in where their tags stand."""

from __future__ import annotations

from ...languages import Languages
from .. import transformer, vocabulary
from ..converted import Converted
from ..pretrained import Pretrained
from ..transformer import Shape

SHAPE = Shape(pre_norm=True, embedding_norm=True, positions="learned")
_FIRST_LANGUAGES = 25


def convert(pretrained: Pretrained) -> Converted:
    words, name = vocabulary.in_fairseqs_order(pretrained), pretrained.tokenizer_class
    tags = transformer.tags_of(pretrained, words, "([a-z]{2,3}_[A-Z][A-Za-z]{1,3})")
    if name.startswith("MBart50") or (not name.startswith("MBart") and len(tags) > _FIRST_LANGUAGES):
        languages = Languages(tags, tags, before_source=("source",), in_target="first")
    else:
        languages = Languages(tags, tags, after_source=("source",), in_target="start")
    return transformer.convert(pretrained, SHAPE, words, languages=languages)
