"""Pegasus."""

from __future__ import annotations

from .. import transformer, vocabulary
from ..converted import Converted
from ..pretrained import Pretrained
from ..transformer import Shape

DEFAULTS = {**transformer.DEFAULTS, "decoder_start_token_id": 0}
SHAPE = Shape(pre_norm=True, positions="Marian's sinusoids")


def convert(pretrained: Pretrained) -> Converted:
    masks = ["<mask_1>", "<mask_2>", *(f"<unk_{i}>" for i in range(2, pretrained.tokenizer_config.get("offset", 103)))]
    words = vocabulary.of_pieces(pretrained, "spiece.model", lambda pieces: [*pieces[:2], *masks, *pieces[2:]])
    return transformer.convert(pretrained, SHAPE, words)
