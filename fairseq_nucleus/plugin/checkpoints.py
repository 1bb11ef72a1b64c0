"""Makes fairseq load checkpoints safely and with their special tokens, and say what is wrong with one."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.tasks.translation import TranslationTask

from ..backports import zip
from ..conventions import SpecialTokens
from ..errors import InputError, SettingsError
from ..models.folders.loading import (
    RESTRICTS,
    ImportNotes,
    allowed_classes,
    load_fairseq,
    no_settings,
    wrong_dictionary,
)
from ..models.folders.manifest import ModelManifest
from .building import convert_arguments
from .fixes import is_only_decoding
from .patching import PatchedModule, assigned, wrap

# The path that this thread is loading as a checkpoint, and whether it is trusted.
_loading: ContextVar[tuple[str, bool] | None] = ContextVar("loading", default=None)
_mapped: ContextVar[Sequence[str]] = ContextVar("mapped", default=())
_imported_by_path: dict[str, ImportNotes | None] = {}
_TABLE_MISMATCH = re.compile(
    r"size mismatch for \S*?(encoder|decoder)\S*(?:embed_tokens|output_projection|embed_out|fc_out|fc3)\S*: "
    r"\D+(\d+).*current model\D+(\d+)"
)


def mapping(paths: Sequence[str]) -> AbstractContextManager[None]:
    """Inside, the tensors of these checkpoints stay in their files, and each page is read when it is first used."""
    return assigned(_mapped, paths)


def _safe_load(file: Any, **options: Any) -> Any:
    if (loading := _loading.get()) is None:
        return torch.load(file, **options)
    if (path := loading[0]) in _mapped.get():
        file, options = path, {**options, "mmap": True}
    return load_fairseq(file, *loading, **options)


def install() -> None:
    if RESTRICTS:
        torch.serialization.add_safe_globals(allowed_classes())
    checkpoint_utils.torch = PatchedModule(torch, load=_safe_load)
    wrap(checkpoint_utils, "convert_namespace_to_omegaconf", convert_arguments)
    wrap(checkpoint_utils, "load_checkpoint_to_cpu", _load_to_cpu)
    wrap(checkpoint_utils, "load_model_ensemble_and_task", _load_models)


def _load_models(stock: Callable[..., Any], filenames: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        loaded = stock(filenames, *args, **kwargs)
        for model, path in zip(loaded[0], filenames, strict=False):
            _attach_tokens(model, _imported_by_path.get(str(path)), loaded[2])
        return loaded
    except (RuntimeError, ValueError, AssertionError, KeyError) as error:
        name = " or ".join(map(str, filenames))
        if (found := _TABLE_MISMATCH.search(str(error))) and found[2] != found[3]:
            side = "source" if found[1] == "encoder" else "target"
            raise wrong_dictionary(f"the {side} dictionary", int(found[3]), name, int(found[2])) from None
        if "Error(s) in loading state_dict" in str(error):
            cause = " ".join(str(error).split("\n", 1)[-1].split())
            raise InputError(f"the weights in {name} do not fit its own settings: {cause[:300]}") from None
        if "requires a joined dictionary" in str(error):
            raise InputError(f"the source and target dictionaries differ, but {name} was trained with one") from None
        if "Neither args nor cfg" in str(error):
            raise no_settings(name) from None
        if "Could not infer model type" in str(error):
            raise InputError(f"the architecture of {name} is not registered: name its code with --user-dir") from None
        raise


def _load_to_cpu(stock: Callable[..., Any], path: Any, arg_overrides: Any = None, *args: Any, **kwargs: Any) -> Any:
    trusted = bool(arg_overrides and arg_overrides.get("trust_checkpoint"))
    with assigned(_loading, (str(path), trusted)):
        state = stock(path, arg_overrides, *args, **kwargs)
    _imported_by_path[str(path)] = ImportNotes.in_state(state)
    if is_only_decoding.get():
        state.pop("last_optimizer_state", None)
        if state.get("cfg") is not None:
            state["args"] = None  # fairseq has made `cfg` from them, and would take 0.3 s to do that again.
    return state


def _attach_tokens(model: Any, imported: ImportNotes | None, task: Any) -> None:
    """What is wrong with the languages waits for a generator, since a model may be loaded for other uses."""
    tokens = imported.tokens if imported else SpecialTokens.of(model)
    languages, cfg = imported.languages if imported else None, getattr(task, "cfg", None)
    if type(task) is TranslationTask:
        described = ModelManifest.of_data(cfg)
        languages = languages or described.languages
        if described.prompts is not None:
            stored: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in described.prompts.items()}
            tokens = replace(tokens, **stored, sources_are_prompts=True)
    if languages and (languages.before_source or languages.after_source or languages.in_target != "nowhere"):
        try:
            pair = languages.choose((getattr(cfg, "source_lang", None), getattr(cfg, "target_lang", None)))
            tokens = languages.tagging(tokens, pair, task.source_dictionary, task.target_dictionary)
        except SettingsError as error:
            tokens = replace(tokens, missing=str(error))
    tokens.attach_to(model)
