"""BART, to fairseq's own architecture."""

from __future__ import annotations

from dataclasses import replace

from .. import transformer, vocabulary
from ..converted import Converted
from ..pretrained import Pretrained
from ..transformer import Shape

DEFAULTS = {**transformer.DEFAULTS, "decoder_start_token_id": 2}
SHAPE = Shape(embedding_norm=True, positions="learned", architecture="bart_large")


def convert(pretrained: Pretrained) -> Converted:
    converted = transformer.convert(pretrained, SHAPE, vocabulary.byte_level(pretrained))
    return replace(converted, settings={**converted.settings, "bpe": "gpt2"}, source_bos=True)
