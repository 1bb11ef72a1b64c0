"""Text to a dictionary's symbols and back, as fairseq's commands do it."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

from fairseq.data.data_utils import post_process
from fairseq.data.encoders.gpt2_bpe_utils import get_encoder
from fairseq.data.encoders.moses_tokenizer import MosesTokenizer, MosesTokenizerConfig
from sentencepiece import SentencePieceProcessor

from ..errors import InputError
from ..settings.option import flag
from .file_names import GPT2_BPE_FILES

_CACHED_WORDS = 100_000  # the libraries' caches would grow with the input


class Tokenizer:
    """Whole words, between spaces. The subclasses split them."""

    removal: str | None = None  # fairseq's --post-process

    def __init__(self, *files: Path) -> None:
        self.files = list(files)

    def encode(self, text: str) -> list[str]:
        return text.split()

    def decode(self, symbols: str) -> str:
        return post_process(symbols, self.removal)

    def generate_flags(self) -> list[str]:
        """What makes `fairseq-generate` decode in the same way."""
        return ["--post-process", self.removal] if self.removal else []


class SentencePiece(Tokenizer):
    removal = "sentencepiece"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            self.processor = SentencePieceProcessor(model_proto=path.read_bytes())
            self.encode("a")
        except (OSError, RuntimeError):
            raise InputError(f"{path} is not a sentencepiece model") from None

    def encode(self, text: str) -> list[str]:
        return self.processor.encode(text, out_type=str)


class MergeCodes(Tokenizer):
    """subword-nmt's codes, or fastBPE's, which are the same with a count on each line."""

    removal = "subword_nmt"

    def __init__(self, path: Path) -> None:
        from subword_nmt.apply_bpe import BPE

        super().__init__(path)
        lines = path.read_bytes().decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n").split("\n")
        header = [lines.pop(0)] if lines[0].startswith("#version:") else []
        merges = [line.strip(" ").split(" ") for line in lines]
        if all(len(merge) == 3 and merge[2].isdigit() for merge in merges):
            header, merges = ["#version: 0.2"], [merge[:2] for merge in merges]
        if not merges or any(len(merge) != 2 for merge in merges):
            raise InputError(f"{path} is not a file of BPE codes: each line must hold two symbols")
        self._bpe = BPE(io.StringIO("\n".join([*header, *map(" ".join, merges)])))

    def encode(self, text: str) -> list[str]:
        _trim(self._bpe.cache)
        return self._bpe.segment_tokens(text.split())


class ByteLevelBPE(Tokenizer):
    """GPT-2's. The dictionary's symbols are its token numbers."""

    def __init__(self, encoder_json: Path, vocab_bpe: Path) -> None:
        super().__init__(encoder_json, vocab_bpe)
        try:
            self._bpe = get_encoder(encoder_json, vocab_bpe)
            self.encode("a")
        except (ValueError, LookupError, AttributeError):
            raise InputError(f"{encoder_json} and {vocab_bpe} are not GPT-2's BPE files") from None

    def encode(self, text: str) -> list[str]:
        _trim(self._bpe.cache)
        return [str(number) for number in self._bpe.encode(text)]

    def decode(self, symbols: str) -> str:
        known = self._bpe.decoder
        return self._bpe.decode([int(s) if s.isdigit() and int(s) in known else s for s in symbols.split()])

    def generate_flags(self) -> list[str]:
        options = zip(GPT2_BPE_FILES, self.files, strict=True)
        return ["--bpe", "gpt2", *(word for option, path in options for word in (flag(option), str(path)))]


class Moses(Tokenizer):
    """Moses's words, then `subwords`."""

    def __init__(self, subwords: Tokenizer, languages: tuple[str, str], no_dash_splits: bool, no_escape: bool) -> None:
        super().__init__(*subwords.files)
        self._subwords, self._languages = subwords, languages
        config = MosesTokenizerConfig(moses_no_dash_splits=no_dash_splits, moses_no_escape=no_escape)
        config.source_lang, config.target_lang = languages
        self._moses = MosesTokenizer(config)

    def encode(self, text: str) -> list[str]:
        return self._subwords.encode(self._moses.encode(text))

    def decode(self, symbols: str) -> str:
        return self._moses.decode(self._subwords.decode(symbols))

    def generate_flags(self) -> list[str]:
        source, target = self._languages
        return [*self._subwords.generate_flags(), "--tokenizer", "moses", "-s", source, "-t", target]


def _trim(cache: dict[Any, Any]) -> None:
    if len(cache) > _CACHED_WORDS:
        cache.clear()
