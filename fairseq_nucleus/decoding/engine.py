"""A model folder, loaded: batches of sources in, their results out."""

from __future__ import annotations

import copy
import logging
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from fairseq.data.data_utils import collate_tokens
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from .. import devices
from ..backports import zip
from ..checkpoints.model_folder import KNOWN_TASKS, ModelFolder
from ..conventions import SpecialTokens
from ..decoders.choice import promise_unchanged
from ..errors import InputError
from ..generator.alignment import replace_unknowns
from ..generator.building import build_generator, check_models
from ..generator.reading import Call
from ..settings.decode import DecodeSettings, DeviceSettings
from .journal import Record
from .sources import SourceLine

logger = logging.getLogger("fairseq_nucleus")


def blank_record() -> Record:
    return {"text": "", "score": None, "nbest": [], "trace": None}


def load_models(folder: ModelFolder, settings: DecodeSettings, fused: str | None = None) -> list[Any]:
    """The folder's own, or else the language model `fused`, which reads the target's dictionary."""
    target, common = folder.conventions.target, settings.searching.generator
    source = target if fused else folder.conventions.source
    task = TranslationTask(TranslationConfig(data=None), source.dictionary, target.dictionary)
    overrides = {"trust_checkpoint": True} if folder.trusted else None
    paths = [fused] if fused else list(map(str, folder.checkpoints))
    models, _ = checkpoint_utils.load_model_ensemble(paths, overrides, task)
    config = Namespace(generation=Namespace(beam=common.beam_size, print_alignment=common.print_alignment))
    for model in models:
        if not fused:
            own = SpecialTokens.of(model)
            replace(folder.conventions.tokens, absent=own.absent, reads_start=own.reads_start).attach_to(model)
        on_its_device(model, settings.running).prepare_for_inference_(config)
    return models


def on_its_device(model: Any, settings: DeviceSettings) -> Any:
    if settings.is_half:
        model.to(torch.bfloat16 if settings.bf16 else torch.float16)
    return model.to(devices.choose(settings.cpu))


class Engine:
    def __init__(self, model: ModelFolder, settings: DecodeSettings) -> None:
        self._conventions, searching = model.conventions, settings.searching
        if model.task not in (*KNOWN_TASKS, "denoising"):
            logger.warning(f"the model was trained for the task {model.task}, and is decoded as for translation")
        self.models = load_models(model, settings)
        self._lm = load_models(model, settings, searching.lm_path)[0] if searching.lm_path else None
        for own in filter(None, [*self.models, self._lm]):
            promise_unchanged(own)
        self._lines: dict[int, int] = {}  # of the sources being decoded, by id
        self._replacements = _load_replacements(searching.replace_unk)
        self.configure(settings)

    def configure(self, settings: DecodeSettings) -> None:
        """Search in another way from now on, with the same files, device and precision."""
        self._settings, searching = settings, settings.searching
        check_models(self.models, searching)
        # The trace is written with the output, in the input's order.
        untraced = replace(searching, generator=replace(searching.generator, trace=None))
        model = self._conventions
        self.generator = build_generator(
            self.models, model.target.dictionary, untraced, lm_model=self._lm, text_of=model.text_of
        )

    def variant(self, settings: DecodeSettings) -> Engine:
        """Another search on the same loaded models."""
        other = copy.copy(self)
        other.configure(settings)
        return other

    @property
    def alpha(self) -> float:
        return self._settings.searching.penalty.alpha

    def _batches(self, sources: list[SourceLine]) -> Iterator[list[SourceLine]]:
        """The longest come first, so that a lack of memory shows early."""
        running = self._settings.running
        ordered, start = sorted(sources, key=lambda source: -len(source.tokens)), 0
        while start < len(ordered):
            size = running.batch_size or len(ordered)
            if running.max_tokens:
                size = max(1, min(size, running.max_tokens // len(ordered[start].tokens)))
            yield ordered[start : start + size]
            start += size

    def search(self, sources: list[SourceLine]) -> Iterator[tuple[list[SourceLine], list[list[dict[str, Any]]]]]:
        """Each batch, with its sources' hypotheses in fairseq's format."""
        self._lines = {source.id: source.line_id for source in sources}
        batches = list(self._batches(sources))
        return zip(batches, self.generator.stream(map(self._call, batches)), strict=True)

    def _call(self, batch: list[SourceLine]) -> Call:
        conventions = self._conventions
        rows = [torch.tensor(source.tokens) for source in batch]
        tokens = collate_tokens(rows, conventions.source.dictionary.pad(), left_pad=True)  # as fairseq-generate does
        lengths = torch.tensor([len(row) for row in rows])
        sample = {
            "id": torch.tensor([source.id for source in batch]),
            "lines": self._lines.get,
            "continues": conventions.continues,
            "net_input": {"src_tokens": tokens, "src_lengths": lengths},
        }
        return Call(sample, tokens if conventions.continues else None)

    def decode(self, sources: list[SourceLine]) -> Iterator[tuple[list[SourceLine], list[Record]]]:
        for batch, found in self.search(sources):
            yield batch, [self.record(*each) for each in zip(batch, found, strict=True)]

    def record(self, source: SourceLine, hypotheses: list[dict[str, Any]]) -> Record:
        nbest = [self._entry(source, hypothesis) for hypothesis in hypotheses]
        return {"text": nbest[0]["text"], "score": nbest[0]["score"], "nbest": nbest, "trace": hypotheses[0]["trace"]}

    def _entry(self, source: SourceLine, hypothesis: dict[str, Any]) -> Record:
        conventions, ignored = self._conventions, self.generator.symbols_to_strip_from_output
        dictionary, tokens, alignment = (
            conventions.target.dictionary,
            hypothesis["tokens"].cpu(),
            hypothesis["alignment"],
        )
        source_symbols = [conventions.source.dictionary[i] for i in conventions.source.before] + source.symbols
        if self._replacements is None:
            symbols = dictionary.string(tokens.tolist(), extra_symbols_to_ignore=ignored)
        else:
            symbols = replace_unknowns(tokens, source_symbols, alignment, self._replacements, dictionary, ignored)
        entry = {"text": conventions.text_of(symbols), "score": float(hypothesis["score"])}
        if "agreement" in hypothesis:
            entry["agreement"] = hypothesis["agreement"]
        if kind := self._settings.searching.generator.print_alignment:
            number = int if kind == "hard" else float
            entry["source_symbols"], entry["symbols"] = source_symbols, [dictionary[i] for i in tokens[:-1].tolist()]
            entry["alignment"] = [list(map(number, row)) for row in alignment]
        return entry


def _load_replacements(path: str | None) -> dict[str, str] | None:
    try:
        return utils.load_align_dict(path)
    except (IndexError, UnicodeError):
        raise InputError(f"--replace-unk needs two words of text on each line, which {path} does not have") from None
