"""M2M-100 and NLLB, which differ only in their tokenizers."""

from __future__ import annotations

from dataclasses import replace

from ...checkpoints.file_names import SENTENCEPIECE_FILE
from ...languages import Languages
from .. import transformer, vocabulary
from ..converted import Converted
from ..pretrained import Pretrained
from ..transformer import Shape
from ..vocabulary import Vocabulary

SHAPE = Shape(pre_norm=True, activation="relu", scales_embeddings=True)


def convert(pretrained: Pretrained) -> Converted:
    name = pretrained.tokenizer_class
    if name.startswith("M2M100") or (not name and pretrained.find("vocab.json")):
        words = _m2m_vocabulary(pretrained)
        tags = transformer.tags_of(pretrained, words, r"__(\w+)__")
    else:
        words = vocabulary.in_fairseqs_order(pretrained)
        tags = transformer.tags_of(pretrained, words, "([a-z]{3}_[A-Z][a-z]{3})")
    languages = Languages(tags, tags, before_source=("source",), in_target="first")
    if pretrained.tokenizer_config.get("legacy_behaviour"):
        languages = replace(languages, before_source=(), after_source=("source",))
    return transformer.convert(pretrained, SHAPE, words, languages=languages)


def _m2m_vocabulary(pretrained: Pretrained) -> Vocabulary:
    tokens = vocabulary.read_numbers(pretrained, "vocab.json")
    tags = [token for token in vocabulary.listed_specials(pretrained) if token.startswith("__")]
    tokens.update(enumerate(tags, len(tokens)))
    files = {SENTENCEPIECE_FILE: pretrained.require(SENTENCEPIECE_FILE)}
    return vocabulary.of_tokens(pretrained, tokens, "sentencepiece", files, tags)
