"""The text part of a Gemma 3 that also reads images, such as TranslateGemma."""

from __future__ import annotations

from dataclasses import replace

from ..converted import Converted
from ..pretrained import PROCESSOR_TEMPLATE_FILE, TEMPLATE_FILE, Pretrained
from . import gemma3_text

DEFAULTS = {"tie_word_embeddings": True}


def convert(pretrained: Pretrained) -> Converted:
    whole, text = pretrained.config, pretrained.config["text_config"]
    overruling = {name: whole[name] for name in ("eos_token_id", "tie_word_embeddings") if whole.get(name) is not None}
    pretrained.config = {**gemma3_text.DEFAULTS, **whole, **text, **overruling}
    cap = pretrained.config["final_logit_softcapping"]
    pretrained.refuse_any({f"its final_logit_softcapping is {cap}, which transformers ignores beside images": cap})
    if not (pretrained.tokenizer_config.get("chat_template") or pretrained.find(TEMPLATE_FILE)):
        pretrained.tokenizer_config.update(pretrained.optional_json(PROCESSOR_TEMPLATE_FILE))
    converted = gemma3_text.convert(pretrained)
    return replace(converted, unneeded=rf"{converted.unneeded}|(vision_tower|multi_modal_projector)\..*")
