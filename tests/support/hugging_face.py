"""Tiny random Hugging Face models, saved as local folders."""

import json

import sentencepiece
import torch
import transformers
from fairseq.data.encoders.gpt2_bpe_utils import bytes_to_unicode

from .commands import ROOT

PAIRS = [line.split("\t") for line in (ROOT / "scripts/nucleus_scripts/demo_pairs.tsv").read_text("utf-8").splitlines()]


def _save(model, folder, noise):
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * noise)
    model.save_pretrained(folder)
    return model.eval()


def save_t5(folder, **options):
    folder.mkdir()
    with open(folder / "spiece.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(text for pair in PAIRS for text in pair),
            model_writer=file,
            vocab_size=200,
            character_coverage=1.0,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            minloglevel=2,
        )
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_decoder_layers": 3, "num_heads": 3}
    config = transformers.T5Config(
        vocab_size=304, decoder_start_token_id=0, relative_attention_max_distance=20, **{**sizes, **options}
    )
    return _save(transformers.T5ForConditionalGeneration(config), folder, 0.05)


def _save_bpe(folder, first, last):
    folder.mkdir()
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("e", "s")]
    symbols = [*first, *bytes_to_unicode().values(), *map("".join, merges), last]
    (folder / "vocab.json").write_text(json.dumps({symbol: i for i, symbol in enumerate(symbols)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges), "utf-8")
    return symbols


def save_gpt2(folder, **options):
    symbols = _save_bpe(folder, [], "<|endoftext|>")
    torch.manual_seed(0)
    ends = dict.fromkeys(("bos_token_id", "eos_token_id"), len(symbols) - 1)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=len(symbols), **ends, **{**sizes, **options})
    )
    # Only letters, spaces and the end are likely.
    with torch.no_grad():
        model.transformer.ln_f.bias[0], model.transformer.ln_f.weight[0] = 8, 0.05
        unwanted = torch.tensor(
            [not (s.replace("Ġ", "a").isascii() and s.replace("Ġ", "a").isalpha()) for s in symbols]
        )
        model.transformer.wte.weight[:-1][unwanted[:-1], 0] = -2
    return _save(model, folder, 0.15)


def save_bart(folder, heads=4, **generation):
    symbols = _save_bpe(folder, ["<s>", "<pad>", "</s>", "<unk>"], "<mask>")
    torch.manual_seed(0)
    sizes = {"layers": 2, "ffn_dim": 48, "attention_heads": heads}
    stacks = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BartConfig(
        vocab_size=len(symbols) - 1, d_model=32, max_position_embeddings=128, normalize_before=False, **stacks
    )
    model = transformers.BartForConditionalGeneration(config)
    model.generation_config.update(**generation)
    # Only letters are likely, so that no output holds a line break or half a character.
    with torch.no_grad():
        unwanted = torch.tensor([not (s.isascii() and s.isalpha()) for s in symbols[:-1]])
        unwanted[:3] = False
        model.model.decoder.layers[-1].final_layer_norm.bias[0] = 8
        model.model.decoder.layers[-1].final_layer_norm.weight[0] = 0
        model.model.shared.weight[unwanted, 0] = -2
    return _save(model, folder, 0.15)
