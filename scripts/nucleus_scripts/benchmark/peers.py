"""What the peers need: their libraries, the model in their own formats, and the same tokens and limits as ours."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fairseq_nucleus.errors import InputError
from fairseq_nucleus.experiments.generate_command import run_python
from fairseq_nucleus.files.digests import digest, stamps
from fairseq_nucleus.models.folders.model_folder import ModelFolder


def lack_of(engine: str, model: ModelFolder, origin: str | None) -> str:
    """What keeps this peer from running the model, if anything. `origin` is the Hugging Face original."""
    is_fairseqs = engine == "ctranslate2" and not (model.is_imported or model.conventions.continues)
    if not (origin or (is_fairseqs and len(model.checkpoints) == 1)):
        return "a model that came from Hugging Face"
    if not all(map(find_spec, ("transformers", "ctranslate2", "gguf"))):
        return "the bench extra"
    if engine == "llama.cpp" and not find_spec("llama_cpp"):
        return "`pip install llama-cpp-python`, which builds llama.cpp for this processor"
    return ""


def converted(engine: str, model: ModelFolder, origin: str | None, work: Path) -> Path:
    """Where the model is kept in this peer's format. llama.cpp's worker writes its own."""
    path = work / f"{engine}-{digest(origin, list(stamps(model.checkpoints).values()), model.generate_flags())}"
    if engine == "ctranslate2" and not path.exists():
        partial = path.with_suffix(".partial")
        if origin:
            converter = ("-m", "ctranslate2.converters.transformers", "--force", "--model", origin)
            run_python(*converter, "--output_dir", str(partial))
        else:
            _convert_checkpoint(model, partial)
        partial.rename(path)
    return path


def _convert_checkpoint(model: ModelFolder, destination: Path) -> None:
    """It is to add no symbols of its own, since `framing` gives it ours."""
    from ctranslate2.converters import FairseqConverter

    source, target = model.conventions.source.language, model.conventions.target.language
    checkpoint, data = str(model.checkpoints[0]), str(model.vocabularies[0].file.parent)
    try:
        converter = FairseqConverter(checkpoint, data, source, target, no_default_special_tokens=True)
        converter.convert(str(destination), force=True)
    except (AttributeError, KeyError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"CTranslate2 cannot convert {checkpoint} ({reason}): choose rows with --only") from None


def framing(model: ModelFolder, sources: list[list[int]]) -> dict[str, Any]:
    """For a fairseq checkpoint: the symbols that our encoder reads, and those that begin and end every output."""
    conventions, tokens = model.conventions, model.conventions.tokens
    source, target = conventions.source.dictionary, conventions.target.dictionary
    start = [tokens.start_symbol, *tokens.forced([], conventions.defaults.get("force_bos", False))]
    return {
        "symbols": [[source[token] for token in tokens.tagged(line)] for line in sources],
        "target_prefix": [target[token] for token in start],
        "end": target[tokens.end],
        "tags": int(tokens.tag is not None),
    }
