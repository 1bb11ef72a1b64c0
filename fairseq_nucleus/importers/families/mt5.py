"""mT5: T5 with gated layers, its sentinels among its pieces, and an output that is never scaled."""

from __future__ import annotations

from ..converted import Converted
from ..pretrained import Pretrained
from . import t5


def convert(pretrained: Pretrained) -> Converted:
    pretrained.config = {"feed_forward_proj": "gated-gelu", **pretrained.config, "scale_decoder_outputs": False}
    return t5.convert(pretrained, sentinels=0)
