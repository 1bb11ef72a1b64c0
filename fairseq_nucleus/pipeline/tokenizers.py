"""Text to a dictionary's symbols, and the flags with which fairseq turns them back."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from fairseq.data.encoders.gpt2_bpe_utils import get_encoder
from sentencepiece import SentencePieceProcessor

from ..errors import InputError
from ..plugin.hub import GPT2_BPE_FILES
from ..settings import flag

SENTENCEPIECE_FILE = "sentencepiece.bpe.model"


class Tokenizer(Protocol):
    generate_flags: list[str]

    def encode(self, text: str) -> list[str]: ...


class SentencePiece:
    def __init__(self, path: Path) -> None:
        try:
            self.processor = SentencePieceProcessor(model_file=str(path))
        except (OSError, RuntimeError):
            raise InputError(f"{path} is not a sentencepiece model") from None
        self.generate_flags = ["--post-process", "sentencepiece"]

    def encode(self, text: str) -> list[str]:
        return self.processor.encode(text, out_type=str)


class ByteLevelBPE:
    """GPT-2's. The dictionary's symbols are its token numbers."""

    def __init__(self, folder: Path) -> None:
        paths = {option: str(folder / name) for option, name in GPT2_BPE_FILES.items()}
        try:
            self.encoder = get_encoder(*paths.values())
        except ValueError:
            raise InputError(f"{' and '.join(paths.values())} are not GPT-2's BPE files") from None
        self.generate_flags = [
            "--bpe",
            "gpt2",
            *(word for option in paths for word in (flag(option), paths[option])),
        ]

    def encode(self, text: str) -> list[str]:
        return [str(number) for number in self.encoder.encode(text)]


def find_tokenizer(folder: Path) -> Tokenizer:
    if (folder / SENTENCEPIECE_FILE).is_file():
        return SentencePiece(folder / SENTENCEPIECE_FILE)
    if all((folder / name).is_file() for name in GPT2_BPE_FILES.values()):
        return ByteLevelBPE(folder)
    raise InputError(
        f"{folder} has no tokenizer: it needs {SENTENCEPIECE_FILE}, or GPT-2's {' and '.join(GPT2_BPE_FILES.values())}"
    )
