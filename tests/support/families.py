"""A tiny random model of each translation family, saved by transformers with its tokenizer."""

import json
from typing import NamedTuple

import sentencepiece
import torch
import transformers
from subword_nmt import learn_bpe
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M_CODES
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART_CODES
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART50_CODES

from .hugging_face import PAIRS

NLLB_CODES = ["deu_Latn", "fra_Latn", "eng_Latn", "rus_Cyrl", "zho_Hans"]
OTHERS = ["Привет, мир и добрый день.", "你好，世界。", "Größe: 5 – „ja“"]  # noqa: RUF001
ENGLISH, FRENCH = ([pair[side] for pair in PAIRS] + OTHERS for side in (0, 1))
SIZES = {"d_model": 32, "max_position_embeddings": 96}
SIZES.update(
    {
        f"{stack}_{name}": size
        for stack in ("encoder", "decoder")
        for name, size in {"layers": 2, "ffn_dim": 48, "attention_heads": 4}.items()
    }
)


class Family(NamedTuple):
    model: object
    tokenizer: object
    languages: dict  # our settings
    generation: dict  # what transformers needs for the same
    source_prefix: str = ""  # likewise


def train_pieces(path, lines, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            **{"vocab_size": 170, "character_coverage": 1.0, "minloglevel": 2, **options},
        )
    processor = sentencepiece.SentencePieceProcessor(str(path))
    return [processor.id_to_piece(i) for i in range(len(processor))]


def _write(folder, name, content):
    (folder / name).write_text(json.dumps(content))


def _numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def _tokenizer(folder, name, **config):
    _write(folder, "tokenizer_config.json", {"tokenizer_class": name, **config})
    return getattr(transformers, name).from_pretrained(folder)


def _model(folder, kind, config, **generation):
    """Its weights are large enough for the output to depend on the source."""
    torch.manual_seed(0)
    model = kind(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.requires_grad and not ("embed_positions" in name and kind.__name__.startswith("FSMT")):
                is_table = weight.dim() == 2 and len(weight) > 100
                weight.add_(
                    torch.randn_like(weight)
                    * (0.1 if (is_table and "lm_head" not in name) or "T5" in kind.__name__ else 0.3)
                )
                if "encoder_attn.out_proj" in name or "EncDecAttention.o" in name:
                    weight.mul_(6)
        if kind is transformers.MarianMTModel:
            model.final_logits_bias.normal_(0, 0.2)
    model.generation_config.update(**generation)
    model.save_pretrained(folder)
    return model.eval()


def _marian(folder, tags=(), separate=False, activation="swish"):
    source, target = (
        train_pieces(folder / name, lines) for name, lines in (("source.spm", ENGLISH), ("target.spm", FRENCH))
    )

    def numbers(pieces):
        ordinary = [piece for piece in pieces if piece not in ("<unk>", "<s>", "</s>")]
        return _numbered([*ordinary[:40], "</s>", *ordinary[40:70], "<unk>", *ordinary[70:], *tags, "<pad>"])

    vocab = numbers(source if separate else source + target)
    _write(folder, "vocab.json", vocab)
    if separate:
        _write(folder, "target_vocab.json", numbers(target))
    tokenizer = _tokenizer(folder, "MarianTokenizer", source_lang="en", target_lang="fr", separate_vocabs=separate)
    pad = vocab["<pad>"]
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 40, "forced_eos_token_id": 40}
    config = transformers.MarianConfig(
        vocab_size=len(vocab),
        decoder_vocab_size=len(vocab),
        share_encoder_decoder_embeddings=not separate,
        activation_function=activation,
        scale_embedding=True,
        **ids,
        **SIZES,
    )
    model = _model(folder, transformers.MarianMTModel, config, bad_words_ids=[[pad]], renormalize_logits=True)
    return Family(model, tokenizer, {"target_lang": "fra"} if tags else {}, {}, ">>fra<<" if tags else "")


def _m2m_model(folder, rows):
    config = transformers.M2M100Config(vocab_size=rows, **SIZES)
    return _model(folder, transformers.M2M100ForConditionalGeneration, config)


def _nllb(folder, **config):
    pieces = train_pieces(folder / "sentencepiece.bpe.model", ENGLISH + FRENCH, model_type="bpe")
    whole = [*enumerate(["<s>", "<pad>", "</s>", "<unk>"]), *enumerate([*NLLB_CODES, "<mask>"], len(pieces) + 1)]
    config["added_tokens_decoder"] = {i: {"content": token, "special": True} for i, token in whole}
    tokenizer = _tokenizer(folder, "NllbTokenizer", additional_special_tokens=NLLB_CODES, src_lang="eng_Latn", **config)
    forced = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids("fra_Latn")}
    languages = {"source_lang": "eng_Latn", "target_lang": "fra_Latn"}
    return Family(_m2m_model(folder, len(tokenizer) + 2), tokenizer, languages, forced)


def _m2m_100(folder):
    pieces = train_pieces(folder / "sentencepiece.bpe.model", ENGLISH + FRENCH, model_type="bpe")
    vocab = _numbered(["<s>", "<pad>", "</s>", "<unk>", *reversed(pieces[3:])])
    _write(folder, "vocab.json", vocab)
    tags = [f"__{code}__" for code in M2M_CODES["m2m100"]]
    tokenizer = _tokenizer(folder, "M2M100Tokenizer", additional_special_tokens=tags, src_lang="en")
    forced = {"forced_bos_token_id": tokenizer.get_lang_id("fr")}
    return Family(_m2m_model(folder, len(vocab) + 108), tokenizer, {"source_lang": "en", "target_lang": "fr"}, forced)


def _mbart(folder, name, codes, role, activation):
    train_pieces(folder / "sentencepiece.bpe.model", ENGLISH + FRENCH)
    tokenizer = _tokenizer(folder, name, additional_special_tokens=list(codes), src_lang="en_XX")
    config = transformers.MBartConfig(
        vocab_size=len(tokenizer),
        activation_function=activation,
        scale_embedding=True,
        decoder_start_token_id=2,
        **SIZES,
    )
    model = _model(folder, transformers.MBartForConditionalGeneration, config)
    forced = {f"{role}_token_id": tokenizer.convert_tokens_to_ids("fr_XX")}
    return Family(model, tokenizer, {"source_lang": "en_XX", "target_lang": "fr_XX"}, forced)


def _fsmt(folder):
    folder.mkdir()
    with open(folder / "merges.txt", "w", encoding="utf-8") as file:
        learn_bpe.learn_bpe(ENGLISH + FRENCH, file, 60)
    merges = (folder / "merges.txt").read_text("utf-8").splitlines()[1:]
    (folder / "merges.txt").write_text("".join(merge + "\n" for merge in merges), "utf-8")
    sizes = {}
    for side, lines in (("src", ENGLISH), ("tgt", FRENCH)):
        letters = sorted(set("".join(lines) + "&;@-q") - {" "})
        tokens = [*letters, *(letter + "</w>" for letter in letters), *(merge.replace(" ", "") for merge in merges)]
        vocab = _numbered(["<s>", "<pad>", "</s>", "<unk>", *tokens])
        _write(folder, f"vocab-{side}.json", vocab)
        sizes[f"{side}_vocab_size"] = len(vocab)
    tokenizer = _tokenizer(folder, "FSMTTokenizer", langs=["en", "fr"])
    config = transformers.FSMTConfig(langs=["en", "fr"], **sizes, **SIZES)
    model = _model(folder, transformers.FSMTForConditionalGeneration, config, length_penalty=1.1)
    return Family(model, tokenizer, {}, {})


def _pegasus(folder):
    train_pieces(folder / "spiece.model", ENGLISH + FRENCH, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    processor = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    pieces = [(processor.id_to_piece(i), processor.get_score(i)) for i in range(len(processor))]
    masks = [(token, 0.0) for token in ("<mask_1>", "<mask_2>", *(f"<unk_{i}>" for i in range(2, 103)))]
    tokenizer = transformers.PegasusTokenizer(vocab=pieces[:2] + masks + pieces[2:])
    config = transformers.PegasusConfig(
        vocab_size=len(tokenizer), activation_function="relu", scale_embedding=True, **SIZES
    )
    return Family(_model(folder, transformers.PegasusForConditionalGeneration, config), tokenizer, {}, {})


def _mt5(folder):
    options = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    pieces = train_pieces(folder / "spiece.model", ENGLISH + FRENCH, **options)
    tokenizer = _tokenizer(folder, "T5Tokenizer", extra_ids=0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 3}
    config = transformers.MT5Config(vocab_size=len(pieces) + 6, initializer_factor=0.6, **sizes)
    return Family(_model(folder, transformers.MT5ForConditionalGeneration, config), tokenizer, {}, {})


BUILDERS = {
    "marian": _marian,
    "marian with tags": lambda folder: _marian(folder, tags=(">>fra<<", ">>spa<<"), activation="relu"),
    "marian with two vocabularies": lambda folder: _marian(folder, separate=True),
    "nllb": _nllb,
    "nllb with the tag last": lambda folder: _nllb(folder, legacy_behaviour=True),
    "m2m-100": _m2m_100,
    "mbart-25": lambda folder: _mbart(folder, "MBartTokenizer", MBART_CODES, "decoder_start", "gelu"),
    "mbart-50": lambda folder: _mbart(folder, "MBart50Tokenizer", MBART50_CODES, "forced_bos", "relu"),
    "fsmt": _fsmt,
    "pegasus": _pegasus,
    "mt5": _mt5,
}


def save_family(name, folder):
    """`folder` is as transformers 5 saves it. One with the older tokenizer files lies beside it, as `older`."""
    family = BUILDERS[name](folder.with_name("older"))
    family.model.save_pretrained(folder)
    family.tokenizer.save_pretrained(folder)
    return family
