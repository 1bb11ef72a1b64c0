"""Which tokenizer a model folder has: by the flags, then by the names of its files."""

from __future__ import annotations

from pathlib import Path

from ..errors import InputError, SettingsError
from ..settings.model import ModelSettings
from ..settings.option import flag, need
from .file_names import GPT2_BPE_FILES, HUGGING_FACE_BPE_FILES, SENTENCEPIECE_FILE
from .hugging_face import fetch
from .tokenizers import ByteLevelBPE, MergeCodes, Moses, SentencePiece, Tokenizer

GPT2_ON_HUGGING_FACE = "openai-community/gpt2"

# For each --bpe, its class, and for each of its files the flag and the names to look for.
_KINDS: dict[str, tuple[type[Tokenizer], dict[str, tuple[str, ...]]]] = {
    "sentencepiece": (SentencePiece, {"sentencepiece_model": (SENTENCEPIECE_FILE,)}),
    "subword_nmt": (MergeCodes, {"bpe_codes": ("bpecodes", "code")}),
    "gpt2": (ByteLevelBPE, {option: (name,) for option, name in GPT2_BPE_FILES.items()}),
    "none": (Tokenizer, {}),
}
FILE_OPTIONS = [option for _, files in _KINDS.values() for option in files]


def choose_tokenizer(folder: Path, options: ModelSettings, languages: tuple[str, str], hint: str | None) -> Tokenizer:
    """`hint` is the --bpe that the checkpoint suggests."""
    paths = {
        option: _find(folder, options, option, names) for _, files in _KINDS.values() for option, names in files.items()
    }
    if options.post_process and options.bpe not in (None, "none"):
        raise SettingsError(f"--post-process is for input that is already split, and --bpe {options.bpe} splits it")
    kind = "none" if options.post_process else _same_codes(options.bpe)
    kind = kind or _guess(folder, options, paths, _same_codes(hint))
    make, files = _KINDS[kind]
    need(f"another --bpe than {kind}", options.explicit(*set(FILE_OPTIONS) - set(files)))
    found = [paths[option] for option in files]
    if kind == "gpt2" and not any(found):
        found = _fetch_gpt2(folder)
    for (option, names), path in zip(files.items(), found, strict=True):
        if path is None:
            raise InputError(f"{folder} has no {names[0]}: put it there, or name it with {flag(option)}")
    subwords = make(*filter(None, found))
    subwords.removal = options.post_process or subwords.removal
    if (options.tokenizer or ("moses" if kind == "subword_nmt" else "space")) == "moses":
        return Moses(subwords, languages, bool(options.moses_no_dash_splits), bool(options.moses_no_escape))
    need("--tokenizer moses", options.explicit("moses_no_dash_splits", "moses_no_escape"))
    return subwords


def _same_codes(kind: str | None) -> str | None:
    return "subword_nmt" if kind == "fastbpe" else kind


def _find(folder: Path, options: ModelSettings, option: str, names: tuple[str, ...]) -> Path | None:
    if (named := getattr(options, option)) is None:
        return next((folder / name for name in names if (folder / name).is_file()), None)
    if not Path(named).is_file():
        raise InputError(f"{flag(option)} must be a file, got {named!r}")
    return Path(named)


def _guess(folder: Path, options: ModelSettings, paths: dict[str, Path | None], hint: str | None) -> str:
    named = [kind for kind, (_, files) in _KINDS.items() if files and options.explicit(*files)]
    present = [kind for kind, (_, files) in _KINDS.items() if any(paths[option] for option in files)]
    if named or len(present) == 1:
        return (named or present)[0]
    if hint in present or (hint == "gpt2" and not present):
        return str(hint)
    if present:
        raise InputError(f"{folder} has the files of {' and '.join(present)}: choose one with --bpe")
    raise InputError(
        f"{folder} has no tokenizer: it needs {SENTENCEPIECE_FILE}, bpecodes, or GPT-2's "
        f"{' and '.join(GPT2_BPE_FILES.values())}; for text that is already split into its symbols, "
        "add --bpe none, or --post-process to join the output's subwords"
    )


def _fetch_gpt2(folder: Path) -> list[Path | None]:
    """fairseq's BART downloads come without these."""
    try:
        return [fetch(GPT2_ON_HUGGING_FACE, name) for name in HUGGING_FACE_BPE_FILES]
    except InputError as error:
        raise InputError(f"{error}: put GPT-2's {' and '.join(GPT2_BPE_FILES.values())} in {folder}") from None
