"""A model as every command opens it: first its folder, then on demand its weights, with the engine that runs them."""

from __future__ import annotations

import copy
import os
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from . import devices
from .backports import zip
from .conventions import Conventions, SpecialTokens
from .engine.engine import Engine
from .engine.shared import SharedEngine
from .errors import SettingsError, WriteError
from .files.digests import digest_files
from .files.mounts import is_on_local_disk
from .importers.cache import cache_folder, locate_model, original_files
from .models.folders.locations import CHECKPOINT_FILES
from .models.folders.manifest import OF_SAMPLING, ModelManifest
from .models.folders.model_folder import ModelFolder
from .plugin.building import build_for_loading, model_config_alone
from .plugin.checkpoints import mapping
from .plugin.fixes import only_decoding
from .plugin.patching import wrap
from .plugin.user_dirs import import_user_dir
from .runner.choice import own_weights, runner_for
from .runner.packed_cache import PackedCache
from .settings.decode import DecodeSettings, DeviceSettings
from .settings.generator import GeneratorSettings
from .settings.model import ModelSettings


class Model:
    """`name` is a model folder, a checkpoint, or a Hugging Face folder or name, which is imported once.

    If it `chats`, a chat template applies without --chat. One that `is_earlier_run` is read without the guesses that
    unfinished runs of earlier releases did not make, such as lower-casing.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        settings: DecodeSettings | None = None,
        chats: bool = False,
        is_earlier_run: bool = False,
    ) -> None:
        self._settings = settings = settings or DecodeSettings()
        user_dir = settings.running.user_dir
        import_user_dir(user_dir)
        path = locate_model(name)
        self.path = path.absolute()  # The process may change its folder later.
        self._chat = ModelManifest.read(path.parent if path.is_file() else path).chat
        self._open(path, self.folder_settings(settings, chats, is_earlier_run))
        self.own_code = sorted(Path(user_dir).absolute().rglob("*.py")) if user_dir else []
        self.code = digest_files(self.own_code)  # The user's code may decide the results too.
        self._original_files = original_files(name)
        self.networks: list[Any] = []  # fairseq's models, once they are loaded. An ensemble has several.
        self.fused: Any = None  # the language model of --lm-path
        self._engines: dict[tuple[bool, ...], SharedEngine] = {}

    def _open(self, path: Path, settings: ModelSettings) -> None:
        self.folder = ModelFolder(path, settings)
        self.conventions = self.folder.conventions
        self.files = [file.absolute() for file in self.folder.files()]  # those that decide the results

    def folder_settings(self, settings: DecodeSettings, chats: bool, is_earlier_run: bool) -> ModelSettings:
        """A user who writes the chat template's markers by hand gets no second set of them."""
        found, pattern = settings.model, (settings.model.prompt_template or "") + settings.sources.source_prefix
        may_chat = chats and not settings.explicit("no_chat", "special_tokens", "lm_path")
        if may_chat and self._chat and not self._chat.is_imitated_by(pattern):
            found = ModelSettings.read({**found.explicit(), "chat": True})
        return replace(found, is_earlier_run=True) if is_earlier_run else found

    def reopened(self, settings: ModelSettings) -> Model:
        """The same loaded weights, with other languages or another way to tokenize."""
        other = copy.copy(self)
        other._open(self.path, settings)
        ours, theirs = ([one.dictionary for one in model.folder.vocabularies] for model in (self, other))
        if ours != theirs:
            raise SettingsError("this call's settings give the model other dictionaries, which needs a new TextDecoder")
        return other

    def unloaded(self, settings: DecodeSettings) -> Model:
        """A copy that will load weights of its own, under other `settings` for the device and their type."""
        other = copy.copy(self)
        other._settings, other.networks, other.fused, other._engines = settings, [], None, {}
        return other

    def parts(self) -> list[Path]:
        """All of its files, with those of a Hugging Face folder that it was imported from."""
        return [*self.files, *self._original_files, *self.folder.parts()]

    def load(self, settings: DecodeSettings | None = None) -> Model:
        """Only the first call loads. The `settings` name the device, the weights' type and a fused language model."""
        if self.networks:
            return self
        settings = settings or self._settings
        if settings.by_default.apply and not settings.opting_out.no_stored_settings:
            _refuse_unsupported(self.folder, settings)
        caches = [PackedCache(path.resolve()) if _may_be_mapped(path) else None for path in self.folder.checkpoints]
        networks, lm_path = load_models(self.folder, settings), settings.searching.lm_path
        for network, cache in zip(networks, caches, strict=True):
            own_weights(network, cache)
        fused = load_models(self.folder, settings, lm_path)[0] if lm_path else None
        if fused is not None:
            own_weights(fused)
        for int8, graphs in product((False, True), repeat=2):  # None packs any weights before its first request.
            self._engines[int8, graphs] = SharedEngine(partial(_new_engine, networks, fused, int8, graphs))
        self.networks, self.fused = networks, fused
        return self

    def engine_for(self, settings: GeneratorSettings) -> SharedEngine:
        return self._engines[settings.int8, not settings.no_cuda_graphs]


def _refuse_unsupported(folder: ModelFolder, settings: DecodeSettings) -> None:
    """A model's stored settings are applied whole, or not at all."""
    samples_as_stored = folder.conventions.sampling.items() <= settings.explicit().items()
    for name, value in folder.unsupported.items():
        if samples_as_stored or name not in OF_SAMPLING:
            remedy = "--no-sampling" if name in OF_SAMPLING else "--no-stored-settings"
            raise SettingsError(
                f"the model stores {name} = {str(value)[:60]}, which decode cannot apply: "
                f"add {remedy}, and the flags of the search that you want"
            )


def _new_engine(models: list[Any], lm_model: Any, int8: bool, graphs: bool) -> Engine:
    return Engine(runner_for(models, lm_model, int8, graphs=graphs))


def _may_be_mapped(checkpoint: Path) -> bool:
    """A process dies if a file that it has mapped is overwritten in place, as training does, or is deleted over NFS.

    So only the imports in our own cache are mapped, and only from this machine's disks.
    """
    file = checkpoint.resolve()
    with suppress(WriteError):  # A user may have no home folder.
        is_ours = file.name == CHECKPOINT_FILES[0] and file.parent.parent == cache_folder().resolve()
        return is_ours and devices.has_torch("2.6") and is_on_local_disk(file)
    return False


def load_models(folder: ModelFolder, settings: DecodeSettings, fused: str | None = None) -> list[Any]:
    """The folder's own, or else the language model `fused`, which reads the target's dictionary."""
    target, common = folder.conventions.target, settings.searching.generator
    source = target if fused else folder.conventions.source
    task = TranslationTask(TranslationConfig(data=None), source.dictionary, target.dictionary)
    wrap(task, "build_model", build_for_loading)
    overrides = {"trust_checkpoint": True} if folder.trusted else None
    paths = [fused] if fused else list(map(str, folder.checkpoints))
    with only_decoding(), model_config_alone(), mapping([path for path in paths if _may_be_mapped(Path(path))]):
        models, _ = checkpoint_utils.load_model_ensemble(paths, overrides, task)
    config = Namespace(generation=Namespace(beam=common.beam_size, print_alignment=common.print_alignment))
    for model in models:
        if not fused:
            # A later call may go without --chat, which turns the start symbol off.
            reads_start = SpecialTokens.of(model).reads_start
            replace(special_tokens(model, folder.conventions), reads_start=reads_start).attach_to(model)
        on_its_device(model, settings.running).prepare_for_inference_(config)
    return models


def special_tokens(model: Any, conventions: Conventions) -> SpecialTokens:
    """The conventions' tokens, with what only the architecture knows."""
    known = SpecialTokens.of(model)
    return replace(
        conventions.tokens, absent=known.absent, reads_start=known.reads_start and conventions.tokens.reads_start
    )


def on_its_device(model: Any, settings: DeviceSettings) -> Any:
    if settings.is_half:
        model.to(torch.bfloat16 if settings.bf16 else torch.float16)
    return model.to(devices.choose(settings.cpu))
