"""The settings of `prepare` and `decode`, once, for flags and Python alike."""

from __future__ import annotations

from ..rules import FILE, NAME, SWITCH, Rule, Table, one_of, whole_from
from ..settings import FAIRSEQ_FLAGS, FLAGS

BUFFER_SIZE = 2000
MAX_TOKENS = 12000  # fairseq-generate's default

# What fairseq publishes for its BART downloads. Forcing <s> helps one and hurts the other.
PRESETS: dict[str, dict[str, float]] = {
    "xsum": {"beam": 6, "lenpen": 1, "max_len_b": 60, "min_len": 10, "no_repeat_ngram_size": 3},
    "cnndm": {"beam": 4, "lenpen": 2, "max_len_b": 140, "min_len": 55, "no_repeat_ngram_size": 3, "force_bos": True},
}

MODEL: Table = {
    "path": (FILE, "the checkpoint, or several joined by colons (default: model.pt or checkpoint_best.pt)"),
    "source_lang": (NAME, "which dict.*.txt to use (default: the checkpoint's)"),
    "target_lang": (NAME, "likewise"),
    "bpe": (
        one_of("sentencepiece", "subword_nmt", "fastbpe", "gpt2", "none"),
        "sentencepiece, subword_nmt, fastbpe, gpt2, or none for whole words (default: by the files in the folder)",
    ),
    "sentencepiece_model": (FILE, "in place of sentencepiece.bpe.model"),
    "bpe_codes": (FILE, "in place of bpecodes"),
    "gpt2_encoder_json": (FILE, "in place of encoder.json"),
    "gpt2_vocab_bpe": (FILE, "in place of vocab.bpe"),
    "post_process": (
        one_of("subword_nmt", "sentencepiece", "wordpiece", "letter", bare="subword_nmt"),
        "the input is already split into subwords: join the output's as fairseq does (default: subword_nmt)",
    ),
    "tokenizer": (one_of("moses", "space"), "moses or space, before the BPE (default: moses with bpecodes)"),
    "moses_no_dash_splits": (SWITCH, "keep hyphenated words whole"),
    "moses_no_escape": (SWITCH, "do not turn quotes and brackets into HTML entities"),
    "preset": (one_of(*PRESETS), "xsum or cnndm: BART's published decoding settings, in place of the model's own"),
    "trust_checkpoint": (SWITCH, "load a checkpoint even though it can run code"),
}

READING: Table = {
    "encoding": (NAME, "of files without a byte order mark (default: utf-8)"),
    "field": (NAME, "the input is JSON Lines, and this key holds the text"),
}

SOURCES: Table = {
    "source_prefix": (Rule(str, "text"), "put before each source line, such as T5's task"),
    "truncate": (SWITCH, "cut sources that are too long, and count them"),
    "max_source_tokens": (whole_from(1), "a lower limit than the model's own"),
}

SEARCHING: Table = {
    **{name: entry for name, entry in FLAGS.items() if name not in MODEL},
    "search": (FLAGS["search"][0], "p-exact, dynamic-beam, penalty, contrastive, or beam (the default)"),
    "force_bos": (SWITCH, "make <s> the first output token"),
    "no_force_bos": (SWITCH, "do not, although the model's own settings say so"),
    "max_new_tokens": (whole_from(1), "the most output tokens, not counting EOS or a forced <s>"),
    **FAIRSEQ_FLAGS,
    "unnormalized": (SWITCH, "do not rerank by length"),
    "sampling": (SWITCH, "sample, with --search beam or penalty; --beam and --nbest then default to 1"),
    "seed": (Rule(int, "a whole number"), "for --sampling (default: 1)"),
    "lm_path": (FILE, "a language model to fuse, with the target dictionary"),
    "replace_unk": (Rule(str, "a file name", bare=""), "copy the source word for <unk>, or its entry in this file"),
}

RUNNING: Table = {
    "output_format": (one_of("text", "jsonl"), "text (the default), or jsonl with scores, the n best and the trace"),
    "restart": (SWITCH, "discard an unfinished run, and do not resume it"),
    "buffer_size": (whole_from(1), f"lines read and sorted by length at a time (default: {BUFFER_SIZE})"),
    "batch_size": (whole_from(1), "the most sentences in a batch"),
    "max_tokens": (whole_from(1), f"the most source tokens in a batch (default: {MAX_TOKENS}, without --batch-size)"),
    "cpu": (SWITCH, "even if there is a GPU"),
    "fp16": (SWITCH, "decode in half precision"),
    "user_dir": (NAME, "your own fairseq extension, if the model's architecture is there"),
    "quiet": (SWITCH, "no progress bar, and warnings only"),
}

DECODE: Table = MODEL | READING | SOURCES | SEARCHING | RUNNING
