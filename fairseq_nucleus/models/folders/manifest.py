"""What the manifest of a model folder, or of a folder that `prepare` wrote, says of the model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files.output_file import MANIFEST, read_manifest
from ...languages import Languages
from .prompts import ChatFormat
from .subwords import TokenizerSpec

_TRUNCATIONS = {
    "top_p": "sampling_topp",
    "typical_p": "sampling_typical",
    "eta_cutoff": "sampling_eta",
    "epsilon_cutoff": "sampling_epsilon",
}
_DEFAULT_TOP_K = 50  # transformers'
OF_SAMPLING = (*_TRUNCATIONS, "min_p", "top_h")
# These change what transformers writes. It ignores a name that it does not know, and its others decide only speed
# and what is returned.
_OF_ANY_SEARCH = (
    *("encoder_repetition_penalty", "encoder_no_repeat_ngram_size", "exponential_decay_length_penalty"),
    *("forced_bos_token_id", "forced_decoder_ids", "force_words_ids", "constraints", "stop_strings", "token_healing"),
    *("num_beam_groups", "diversity_penalty", "penalty_alpha", "dola_layers", "guidance_scale", "watermarking_config"),
)


def sort_out(stored: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the sampling settings by the names of our flags, and those of the rest that would change the text.

    As in transformers, the sampling settings do nothing without `do_sample`.
    """
    rest = {name: value for name, value in stored.items() if value and (name, value) != ("guidance_scale", 1)}
    if not stored.get("do_sample") or stored.get("temperature") == 0:
        return {}, {name: value for name, value in rest.items() if name in _OF_ANY_SEARCH}
    sampling: dict[str, Any] = {"sampling": True}
    if "temperature" in stored:
        sampling["temperature"] = stored["temperature"]
    if (top_k := stored.get("top_k", _DEFAULT_TOP_K)) > 0:
        sampling["sampling_topk"] = top_k
    # Our samplers take one truncation beside top-k.
    if truncation := next((name for name in _TRUNCATIONS if name in rest), None):
        sampling[_TRUNCATIONS[truncation]] = rest.pop(truncation)
    return sampling, {name: value for name, value in rest.items() if name in (*_OF_ANY_SEARCH, *OF_SAMPLING)}


@dataclass(frozen=True)
class ModelManifest:
    """Every field has a default, since a folder need not have a manifest."""

    files: tuple[str, ...] = ()  # the names of those that we wrote
    decoding: dict[str, Any] | None = None
    sampling: dict[str, Any] = field(default_factory=dict)  # by the names of our flags
    unsupported: dict[str, Any] = field(default_factory=dict)  # the original's settings that we cannot apply
    prefixes: tuple[str, ...] = ()
    tokenizers: tuple[TokenizerSpec, ...] = ()  # the source's and the target's
    languages: Languages | None = None  # of data for one of fairseq's own multilingual models
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)  # the settings that suit a prefix
    chat: ChatFormat | None = None
    prompts: dict[str, Any] | None = None  # of data whose sources are prompts: the fields of `SpecialTokens` for them
    source_prefix: str = ""  # what `prepare` put before each source
    around_source: tuple[str, ...] = ("", "")  # and the text of a template before it and after it

    @classmethod
    def of_data(cls, cfg: Any) -> ModelManifest:
        """From the first of the folders that a fairseq task's config names, if it names any."""
        folders = str(getattr(cfg, "data", "") or "")
        return cls.read(Path(folders.split(os.pathsep)[0])) if folders else cls()

    @classmethod
    def read(cls, folder: Path) -> ModelManifest:
        manifest = read_manifest(folder)
        try:
            sampling, unsupported = sort_out(dict(manifest.get("not_honoured", {})))
            return cls(
                files=tuple(manifest.get("files", ())),
                decoding=dict(manifest["decoding"]) if "decoding" in manifest else None,
                sampling=sampling,
                unsupported=unsupported,
                prefixes=tuple(manifest.get("prefixes", ())),
                tokenizers=tuple(TokenizerSpec.read(folder, spec) for spec in manifest.get("tokenizers", ())),
                languages=Languages(**manifest["languages"]) if "languages" in manifest else None,
                tasks=dict(manifest.get("tasks", {})),
                chat=ChatFormat(**manifest["chat"]) if "chat" in manifest else None,
                prompts=manifest.get("prompts"),
                source_prefix=manifest.get("source_prefix", ""),
                around_source=tuple(manifest.get("around_source", ("", ""))),
            )
        except (TypeError, ValueError, KeyError, AttributeError) as error:
            raise InputError(f"{folder / MANIFEST} is damaged ({error}): write its folder again") from None


def save_tokenizers(source: TokenizerSpec, target: TokenizerSpec, folder: Path) -> list[dict[str, Any]]:
    """Copy their files to `folder`, and describe them for its manifest."""
    clash = any(a.name == b.name and a != b for a in source.files for b in target.files)
    return [source.saved_in(folder), target.saved_in(folder, "target." if clash else "")]
