"""A model folder, loaded: batches of sources in, their results out."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from fairseq.data.data_utils import collate_tokens
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from .. import devices
from ..errors import InputError
from ..plugin.fixes import replace_unknowns
from .journal import Record
from .model_folder import SOURCE, TARGET, ModelFolder
from .sources import Source

logger = logging.getLogger("fairseq_nucleus")


def blank_record() -> Record:
    return {"text": "", "score": None, "nbest": [], "trace": None}


def load_models(folder: ModelFolder, paths: list[Path], source_dictionary: Any, config: Namespace) -> list[Any]:
    task = TranslationTask(TranslationConfig(), source_dictionary, folder.dictionaries[TARGET])
    overrides = {"trust_checkpoint": True} if folder.trusted else None
    models, _ = checkpoint_utils.load_model_ensemble(list(map(str, paths)), overrides, task)
    for model in models:
        if config.fp16:
            model.half()
        model.to(devices.choose(config.cpu)).prepare_for_inference_(Namespace(generation=config))
    return models


class Engine:
    def __init__(self, model: ModelFolder, config: Namespace) -> None:
        self._folder, self._config = model, config
        self._device = devices.choose(config.cpu)
        if model.task not in ("translation", "denoising", "language_modeling"):
            logger.warning(f"the model was trained for the task {model.task}, and is decoded as for translation")
        source, target = model.dictionaries
        self._task = TranslationTask(TranslationConfig(), source, target)
        self._models = load_models(model, model.checkpoints, source, config)
        self._lm = None
        if config.lm_path:
            (self._lm,) = load_models(model, [Path(config.lm_path)], target, config)
        self._replacements = _load_replacements(config.replace_unk)
        self.configure(config)

    def configure(self, config: Namespace) -> None:
        """Search in another way from now on, with the same files, device and precision."""
        self._config = config
        fusion = {} if self._lm is None else {"lm_model": self._lm, "lm_weight": config.lm_weight}
        # The trace is written with the output, in the input's order.
        untraced = Namespace(**{**vars(config), "search_trace": None})
        self.generator = self._task.build_generator(self._models, untraced, extra_gen_cls_kwargs=fusion)

    def batches(self, sources: list[Source]) -> Iterator[list[Source]]:
        """The longest come first, so that a lack of memory shows early."""
        ordered, start = sorted(sources, key=lambda source: -len(source.tokens)), 0
        while start < len(ordered):
            size = self._config.batch_size or len(ordered)
            if self._config.max_tokens:
                size = max(1, min(size, self._config.max_tokens // len(ordered[start].tokens)))
            yield ordered[start : start + size]
            start += size

    def search(self, batch: list[Source]) -> list[list[dict[str, Any]]]:
        """Each source's hypotheses, in fairseq's format."""
        rows = [torch.tensor(source.tokens) for source in batch]
        tokens = collate_tokens(rows, self._folder.dictionaries[SOURCE].pad(), left_pad=self._task.cfg.left_pad_source)
        lengths = torch.tensor([len(row) for row in rows])
        sample = {
            "id": torch.tensor([source.id for source in batch]),
            "ids_are_lines": True,
            "net_input": {"src_tokens": tokens.to(self._device), "src_lengths": lengths.to(self._device)},
        }
        if self._folder.continues:
            return self.generator.generate(
                self._models, sample | {"continues": True}, tokens, None, self._folder.start_symbol
            )
        return self._task.inference_step(self.generator, self._models, sample)

    def decode(self, batch: list[Source]) -> list[Record]:
        return [self.record(*found) for found in zip(batch, self.search(batch), strict=True)]

    def record(self, source: Source, hypotheses: list[dict[str, Any]]) -> Record:
        nbest = [self._entry(source, hypothesis) for hypothesis in hypotheses]
        return {"text": nbest[0]["text"], "score": nbest[0]["score"], "nbest": nbest, "trace": hypotheses[0]["trace"]}

    def _entry(self, source: Source, hypothesis: dict[str, Any]) -> Record:
        dictionary, ignored = self._folder.dictionaries[TARGET], self.generator.symbols_to_strip_from_output
        tokens, alignment = hypothesis["tokens"].cpu(), hypothesis["alignment"]
        source_symbols = [dictionary.bos_word] * self._folder.is_bart + source.symbols
        if self._replacements is None:
            symbols = dictionary.string(tokens, extra_symbols_to_ignore=ignored)
        else:
            symbols = replace_unknowns(tokens, source_symbols, alignment, self._replacements, dictionary, ignored)
        entry = {"text": self._folder.text_of(symbols), "score": float(hypothesis["score"])}
        if self._config.print_alignment:
            number = int if self._config.print_alignment == "hard" else float
            entry["source_symbols"], entry["symbols"] = source_symbols, [dictionary[i] for i in tokens[:-1].tolist()]
            entry["alignment"] = [list(map(number, row)) for row in alignment]
        return entry


def _load_replacements(path: str | None) -> dict[str, str] | None:
    try:
        return utils.load_align_dict(path)
    except (IndexError, UnicodeError):
        raise InputError(f"--replace-unk needs two words of text on each line, which {path} does not have") from None
