"""A tokenizer as data, and the libraries that turn text into its subwords. Symbols are joined by single spaces."""

from __future__ import annotations

import io
import json
import re
import shutil
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from fairseq.data.data_utils import post_process

from ...backports import removeprefix, zip
from ...conventions import MARK
from ...errors import InputError
from ...extras import import_extra, import_tokenizers

END_OF_TEXT = "<|endoftext|>"
FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
CONTROL = re.compile(r"</?s>|<pad>|<(unk|mask)(_\d+)?>|<extra_id_\d+>|<\|endoftext\|>")

_CACHED_WORDS = 100_000  # subword-nmt's cache would grow with the input
_BYTES = re.compile("(?:<0x[0-9A-F]{2}> ?)+")
_LAST_BYTES = re.compile(r"(?:<(?:0x[0-9A-F]{2}|unused_\d+)> ?)+\Z")
_UNUSED = re.compile(r"<unused_\d+>")  # a row of the embeddings that has no token


@dataclass(frozen=True)
class TokenizerSpec:
    kind: str  # as --bpe names it, or "tokenizers"
    files: tuple[Path, ...] = ()
    language: str = "en"  # whose rules Moses follows
    moses: bool = False
    no_dash_splits: bool = False
    no_escape: bool = False
    normalizes_punctuation: bool = False
    lowercase: Literal["no", "before Moses", "after Moses"] = "no"
    post_process: str | None = None
    threshold: int | None = None  # for the BPE vocabulary, which is the second file
    is_imported: bool = False
    is_numbered: bool = False  # the dictionary's symbols are the tokens' numbers
    specials: dict[str, str] = field(default_factory=dict)  # the tokens that stand for fairseq's own four
    added: tuple[str, ...] = ()  # tokens that are taken out of the text whole
    tags: tuple[str, ...] = ()  # of languages
    reads_leading_tag: bool = False
    reads_specials: bool = False
    controls: tuple[str, ...] = ()  # more tokens that text can spell only under --special-tokens

    def saved_in(self, folder: Path, prefix: str = "") -> dict[str, Any]:
        """Copy its files there, and describe it for the manifest."""
        names = [prefix + path.name for path in self.files]
        for path, name in zip(self.files, names, strict=True):
            if not (folder / name).exists():
                shutil.copyfile(path, folder / name)
        defaults = asdict(TokenizerSpec(""))
        return {**{name: value for name, value in asdict(self).items() if value != defaults[name]}, "files": names}

    @classmethod
    def read(cls, folder: Path, stored: dict[str, Any]) -> TokenizerSpec:
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        values["files"] = tuple(folder / name for name in stored["files"])
        return cls(**values)


def is_control(token: str) -> bool:
    """Whether it is one of a family's own special tokens, which text can spell only under --special-tokens."""
    return bool(CONTROL.fullmatch(token))


def symbol_of(token: str) -> str:
    """A dictionary has one symbol on a line, and fairseq joins symbols with spaces."""
    return re.sub("[ \t\r\n]", lambda space: f"<U+{ord(space[0]):04X}>", token)


def token_of(symbol: str) -> str:
    return re.sub(r"<U\+(0020|0009|000D|000A)>", lambda code: chr(int(code[1], 16)), symbol)


class Words:
    """Whole words, between spaces. The subclasses split them."""

    removal: str | None = None  # fairseq's --post-process
    splits_added = False  # whether it finds added tokens by itself
    controls: Collection[str] = ()  # the tokens that it finds only after `MARK`, unless it reads special tokens

    def __init__(self, spec: TokenizerSpec) -> None:
        self.removal = spec.post_process or self.removal

    def encode(self, text: str) -> list[str]:
        return text.split()

    def control_symbols(self) -> list[str]:
        return []

    def decode(self, symbols: str) -> str:
        return post_process(symbols, self.removal)

    def decode_unfinished(self, symbols: str) -> str:
        """The text without the bytes at its end, which may be part of a character."""
        return self.decode(_LAST_BYTES.sub("", symbols).rstrip(" ")).rstrip("\N{REPLACEMENT CHARACTER}")

    def stock_flags(self) -> list[str] | None:
        """What makes fairseq decode in the same way without us, if anything does."""
        return ["--post-process", self.removal] if self.removal else []


class SentencePiece(Words):
    removal = "sentencepiece"

    def __init__(self, spec: TokenizerSpec) -> None:
        self.processor = load_sentencepiece(spec.files[0])
        self._has_bytes = self.processor.is_byte(self.processor.piece_to_id("<0x00>"))
        self._is_imported = spec.is_imported

    def encode(self, text: str) -> list[str]:
        return list(map(symbol_of, self.processor.encode(text, out_type=str)))

    def decode(self, symbols: str) -> str:
        if self._has_bytes:
            symbols = _BYTES.sub(_as_characters, symbols)
        text = super().decode(_UNUSED.sub("", symbols) if self._is_imported else symbols)
        return token_of(text)

    def stock_flags(self) -> list[str] | None:
        return None if self._has_bytes or self._is_imported else super().stock_flags()


def load_sentencepiece(path: Path) -> Any:
    processor = import_extra("sentencepiece", str(path)).SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(path.read_bytes())  # the constructor would take an empty file
    except (OSError, RuntimeError, IndexError):
        raise InputError(f"{path} is not a sentencepiece model") from None
    return processor


def _as_characters(run: re.Match[str]) -> str:
    return symbol_of(bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="replace"))


class MergeCodes(Words):
    """subword-nmt's codes, or fastBPE's, which are the same with a count on each line."""

    removal = "subword_nmt"

    def __init__(self, spec: TokenizerSpec) -> None:
        library, (path, *counts) = import_extra("subword_nmt.apply_bpe", str(spec.files[0]), "subword-nmt"), spec.files
        lines = _lines(path)
        header = [lines.pop(0)] if lines[0].startswith("#version:") else []
        merges = [line.strip(" ").split(" ") for line in lines]
        if spec.is_imported or all(len(merge) == 3 and merge[2].isdigit() for merge in merges):
            header, merges = ["#version: 0.2"], [merge[:2] for merge in merges]
        if not merges or any(len(merge) != 2 for merge in merges):
            raise InputError(f"{path} is not a file of BPE codes: each line must hold two symbols")
        try:
            known = library.read_vocabulary(_lines(counts[0]), spec.threshold) if counts else None
        except ValueError:
            raise InputError(f"{counts[0]} is not a BPE vocabulary: each line must hold a symbol and a count") from None
        self.bpe = library.BPE(io.StringIO("\n".join([*header, *map(" ".join, merges)])), vocab=known)

    def encode(self, text: str) -> list[str]:
        if len(self.bpe.cache) > _CACHED_WORDS:
            self.bpe.cache = {}
        return self.bpe.segment_tokens(text.split())


def _lines(path: Path) -> list[str]:
    return path.read_bytes().decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n").split("\n")


class TokenizerJSON(Words):
    """Hugging Face's `tokenizer.json`. Its tokens are the dictionary's symbols, or else their numbers are."""

    splits_added = True
    _complaint = "is not a file of the tokenizers library"

    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec, self._library = spec, import_tokenizers(str(spec.files[0]))
        try:
            self.tokenizer = self._load(spec)
        except Exception as error:  # the library raises the base class
            raise InputError(f"{' and '.join(map(str, spec.files))} {self._complaint}: {error}") from None
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    def _load(self, spec: TokenizerSpec) -> Any:
        content = json.loads(spec.files[0].read_text("utf-8"))
        added, named = (token["content"] for token in content["added_tokens"]), {*spec.tags, *spec.controls}
        plain = () if spec.reads_specials else spec.added  # These only look like control tokens.
        self.controls = {t for t in added if t in named or (is_control(t) and t not in plain)} | set(spec.tags)
        content["decoder"] = content.get("decoder") or _implied_decoder(content)
        content = content if spec.reads_specials else _without_controls(content, self.controls)
        return self._library.Tokenizer.from_str(json.dumps(content))

    def control_symbols(self) -> list[str]:
        mark = "" if self._spec.reads_specials else MARK
        numbers = (self.tokenizer.token_to_id(mark + token) for token in self.controls)
        return [self._symbol(number) for number in numbers if number is not None]

    def encode(self, text: str) -> list[str]:
        return list(map(self._symbol, self.tokenizer.encode(text, add_special_tokens=False).ids))

    def _symbol(self, number: int) -> str:
        token = removeprefix(self.tokenizer.id_to_token(number), MARK)
        return self._spec.specials.get(token) or (str(number) if self._spec.is_numbered else symbol_of(token))

    def decode(self, symbols: str) -> str:
        tokens = [removeprefix(token, MARK) for symbol in symbols.split(" ") if (token := self._token(symbol))]
        return self.tokenizer.decoder.decode(tokens) if self.tokenizer.decoder else " ".join(tokens)

    def decode_unfinished(self, symbols: str) -> str:
        each = symbols.split(" ")
        # A numbered symbol does not show that it is a byte. One without a token does not end a run of bytes.
        while each and ((token := self._token(each[-1])) is None or _BYTES.fullmatch(token)):
            each.pop()
        return super().decode_unfinished(" ".join(each))

    def _token(self, symbol: str) -> str | None:
        if self._spec.is_numbered and symbol.isdecimal():
            return self.tokenizer.id_to_token(int(symbol))
        return None if _UNUSED.fullmatch(symbol) and self.tokenizer.token_to_id(symbol) is None else token_of(symbol)

    def stock_flags(self) -> list[str] | None:
        return None


def _implied_decoder(tokenizer: dict[str, Any]) -> dict[str, Any] | None:
    """For a file that has none: what undoes the marks that its other parts put on the tokens."""
    model, splitting = tokenizer["model"], json.dumps([tokenizer.get("normalizer"), tokenizer.get("pre_tokenizer")])
    if "ByteLevel" in splitting:
        return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    if "Metaspace" in splitting or "\\u2581" in splitting:
        spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always"}
        return {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, spaces]}
    if model.get("continuing_subword_prefix"):
        return {"type": "WordPiece", "prefix": model["continuing_subword_prefix"], "cleanup": False}
    return {"type": "BPEDecoder", "suffix": model["end_of_word_suffix"]} if model.get("end_of_word_suffix") else None


def _without_controls(tokenizer: dict[str, Any], controls: Collection[str]) -> dict[str, Any]:
    """Put `MARK` before the control tokens, which keep their numbers. Unigram would match them as plain pieces."""
    model = tokenizer["model"]

    def renamed(token: str) -> str:
        return MARK + token if token in controls else token

    for token in tokenizer["added_tokens"]:
        if token["content"] in controls:
            token.update(content=renamed(token["content"]), normalized=False)
    if isinstance(model["vocab"], dict):
        model["vocab"] = {renamed(token): number for token, number in model["vocab"].items()}
    else:
        model["vocab"] = [[renamed(token), score] for token, score in model["vocab"]]
    if model.get("unk_token"):
        model["unk_token"] = renamed(model["unk_token"])
    return {**tokenizer, "post_processor": None}


class ByteLevelBPE(TokenizerJSON):
    """GPT-2's tokenizer, from its vocabulary and its merges."""

    _complaint = "are not GPT-2's BPE files"

    def _load(self, spec: TokenizerSpec) -> Any:
        tokenizer = byte_level_tokenizer(spec.files[0], spec.files[1])
        if spec.reads_specials:
            tokenizer.add_special_tokens([token for token in tokenizer.get_vocab() if is_control(token)])
        return tokenizer

    def _token(self, symbol: str) -> str | None:
        return super()._token(symbol) or symbol

    def stock_flags(self) -> list[str] | None:
        encoder_json, vocab_bpe = map(str, self._spec.files)
        return ["--bpe", "gpt2", "--gpt2-encoder-json", encoder_json, "--gpt2-vocab-bpe", vocab_bpe]


def byte_level_tokenizer(vocabulary: Path, merges: Path, prefix_space: bool = False) -> Any:
    library = import_tokenizers(str(vocabulary))
    pairs = [tuple(line.split(" ")) for line in _lines(merges) if line and not line.startswith("#version")]
    tokenizer = library.Tokenizer(library.models.BPE(json.loads(vocabulary.read_bytes()), pairs))
    tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    tokenizer.decoder = library.decoders.ByteLevel()
    return tokenizer


KINDS: dict[str, type[Words]] = {
    "none": Words,
    "sentencepiece": SentencePiece,
    "subword_nmt": MergeCodes,
    "gpt2": ByteLevelBPE,
    "tokenizers": TokenizerJSON,
}
