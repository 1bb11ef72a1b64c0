"""Tiny fairseq models with random weights, and a toy language pair."""

import random

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_nucleus.backports import zip

from .commands import words

NUMBERS = dict(
    zip(
        ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"],
        ["un", "deux", "trois", "quatre", "cinq", "six", "sept", "huit", "neuf", "dix"],
        strict=True,
    )
)
TEST_LINES = 13  # not a multiple of 8

DECODER = "--decoder-layers 2 --decoder-embed-dim 32 --decoder-ffn-embed-dim 48 --decoder-attention-heads 4"
SIZES = f"{DECODER} {DECODER.replace('decoder', 'encoder')}"
TRANSFORMER = f"--arch transformer {SIZES}"
LANGUAGE_MODEL = (
    f"--task language_modeling --arch transformer_lm {DECODER} --decoder-input-dim 32 --decoder-output-dim 32"
)
OTHER_ARCHITECTURES = {
    "lstm": "--arch lstm --encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16",
    "convolutional": "--arch fconv --encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16 "
    "--encoder-layers '[(16, 3)] * 2' --decoder-layers '[(16, 3)] * 2'",
    "lightconv": f"--arch lightconv {SIZES} --encoder-kernel-size-list [3] --decoder-kernel-size-list [3]",
}


def write_corpus(folder):
    """Numbers, word for word. Some have a second translation, so that a trained model hesitates."""
    draw = random.Random(0)
    for split, count in (("train", 600), ("valid", 16), ("test", TEST_LINES)):
        sources = [draw.choices(list(NUMBERS), k=draw.randint(1, 7)) for _ in range(count)]
        choices = {word: [french, french, french.upper()] for word, french in NUMBERS.items()}
        targets = [[draw.choice(choices[word]) for word in source] for source in sources]
        for language, lines in (("en", sources), ("fr", targets)):
            (folder / f"{split}.{language}").write_text("".join(" ".join(line) + "\n" for line in lines))


def build(data, flags, seed=0):
    """A model as fairseq-train would build it, with weights large enough for every part to matter."""
    args = options.parse_args_and_arch(options.get_training_parser(), words([data, flags]))
    cfg = convert_namespace_to_omegaconf(args)
    torch.manual_seed(seed)
    model = tasks.setup_task(cfg.task).build_model(cfg.model)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.15)
    return model.eval(), args, cfg


def save(path, model, **settings):
    history = [{"criterion_name": "CrossEntropyCriterion", "lr_scheduler_state": {}}]
    torch.save({"model": model.state_dict(), "optimizer_history": history, "extra_state": {}, **settings}, path)
    return path


def checkpoint(path, data, flags, seed=0):
    model, args, _ = build(data, flags, seed)
    return save(path, model, args=args)
