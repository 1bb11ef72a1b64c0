"""mT5: T5 with gated layers, its sentinels among its pieces, and an output that is never scaled."""

from __future__ import annotations

from ..converted import Converted
from ..pretrained import Pretrained
from . import t5

DEFAULTS = {**t5.DEFAULTS, "d_ff": 1024, "num_layers": 8, "num_heads": 6, "feed_forward_proj": "gated-gelu"}


def convert(pretrained: Pretrained) -> Converted:
    pretrained.config = {**pretrained.config, "scale_decoder_outputs": False}
    return t5.convert(pretrained, sentinels=0)
