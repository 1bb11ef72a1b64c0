"""Prompts for the tiny GPT-2, and the way from its dictionary to transformers' token numbers."""

import torch
import transformers
from fairseq.data.data_utils import collate_tokens

from fairseq_nucleus import TextDecoder
from fairseq_nucleus.generator import Call
from tests.support.tables import PAD

PROMPTS = ["the tide", "a", "these are the last three boats of the fleet", "the oars", "rope and the net"]


def tokenizer_of(gpt2):
    return transformers.AutoTokenizer.from_pretrained(gpt2.origin)


def continued(gpt2, prompts=PROMPTS, **settings):
    return TextDecoder(gpt2.folder, **{"quiet": True, "max_new_tokens": 12, **settings})(prompts)


def call_to_continue(prompts, start=None):
    """`prompts` are lists of a dictionary's ids."""
    tokens = collate_tokens([torch.tensor(prompt, dtype=torch.long) for prompt in prompts], PAD)
    return Call(
        {"id": torch.arange(len(prompts)), "net_input": {"src_tokens": tokens}, "continues": True}, tokens, start
    )


def continue_with(generator, prompts, start=None):
    sample, prefix_tokens, bos_token = call_to_continue(prompts, start)
    return generator.generate(None, sample, prefix_tokens=prefix_tokens, bos_token=bos_token)
