"""A sweep's work: shards to decode and cells to score, in this process or in workers."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...backports import cache, zip
from ...corpus.work import Work
from ...errors import InputError, NucleusError, WriteError
from ...files.digests import Snapshot
from ...metrics.reading import Continuations
from ...model import Model
from ...settings.decode import DecodeSettings
from ...settings.sweep import FAIRSEQ_GENERATE, SweepSettings
from ...text.rescoring import Rescorer, Target
from ...text.sources import SourceLine
from . import engines
from .cell_folder import CellFolder, Result
from .examples import is_open_ended
from .manifest import Cell, Manifest

logger = logging.getLogger("fairseq_nucleus")

_NEVER = -1e30  # JSON has no minus infinity


class Shard(NamedTuple):
    name: str  # of its cell
    folder: CellFolder
    settings: DecodeSettings
    sources: list[SourceLine]
    targets: list[Target] | None = None  # to score, in place of decoding

    @property
    def ids(self) -> list[int]:
        return [source.id for source in self.sources]


class _ChangedModelError(InputError):
    """A training run may have replaced its best checkpoint."""


@dataclass
class ShardWork(Work):
    """A failed cell is noted in its folder, and its other shards are skipped."""

    sweep: SweepSettings
    files: Snapshot  # the model's, as they were when the cells got their digests
    shards: list[Shard]
    open_model: Callable[[], Model]

    fatal = (WriteError, _ChangedModelError)

    def begin(self) -> list[Shard]:
        self._model = self.open_model()
        if self.sweep.engine != FAIRSEQ_GENERATE:
            self._model.load(self.shards[0].settings)
        return self.shards

    def is_finished(self, number: int) -> bool:
        shard = self.shards[number]
        return shard.folder.error is not None or shard.folder.shard(shard.ids).exists()

    def finish(self, number: int, shard: Shard) -> None:
        self._check_files()  # Batches are saved as they come, so this cannot wait for the shard's end.
        results = self._decode(shard) if shard.targets is None else _score_references(shard, self._model)
        self._check_files()
        shard.folder.add(results)

    def give_up(self, shard: Shard, cause: str) -> None:
        logger.warning(f"{shard.name} failed: {cause}")
        shard.folder.fail(cause)

    def _check_files(self) -> None:
        if path := self.files.first_changed():
            raise _ChangedModelError(f"{path} changed during the sweep: run it again, on a copy if it may change again")

    def _decode(self, shard: Shard) -> list[Result]:
        """A language model's results keep their tokens for the metrics. Others keep pieces, to draw the widths over."""
        model, sources = self._model, [source for source in shard.sources if not source.is_blank]
        blank: Result = {"text": "", "pieces": [], "trace": None, "seconds": 0, "signature": ""}
        results = {line: {"id": line, **blank} for line in shard.ids}
        if sources and self.sweep.engine == FAIRSEQ_GENERATE:
            results.update((one["id"], one) for one in engines.through_generate(model, shard.settings, sources))
        elif sources:
            decoded = engines.in_this_process(model, shard.settings, sources, shard.folder.store)
            results.update((one["id"], one) for one in decoded)
        key, part_of = "pieces", cache(model.conventions.text_of)
        if is_open_ended(model.conventions, self.sweep):
            key, part_of = "tokens", model.conventions.target.dictionary.index
        for result in results.values():
            result[key] = list(map(part_of, result.pop("pieces")))
        return list(results.values())


def _score_references(shard: Shard, model: Model) -> list[Result]:
    """A line that is blank, or too long for the model, gets no score."""
    rescorer = Rescorer(model.load(shard.settings))
    pairs = {
        source.id: (source.tokens, target)
        for source, target in zip(shard.sources, shard.targets or (), strict=True)
        if not (source.is_blank or rescorer.problem(source.tokens, target))
    }
    results = {line: {"id": line, "model_score": None, "least_p": None} for line in shard.ids}
    for (line, (_, target)), found in zip(pairs.items(), rescorer(list(pairs.values())), strict=True):
        figures: Result = {
            "model_score": max(sum(found.lprobs), _NEVER),
            "least_p": max(found.least_p[target.forced :]),
        }
        results[line].update(figures)
    return list(results.values())


@dataclass
class ScoringWork(Work):
    """Scores cells by the metrics that need a model."""

    name: str  # of the model, as the user gave it
    cpu: bool
    out: Path
    sweep: Manifest
    cells: list[Cell]
    open_model: Callable[[], Model]

    def begin(self) -> list[Cell]:
        in_float32 = self.open_model().unloaded(DecodeSettings.read({"cpu": self.cpu}))
        self._reader = Rescorer(in_float32, self.name)
        return self.cells

    def is_finished(self, number: int) -> bool:
        cell = self.cells[number]
        return CellFolder(self.out / cell.folder).scores(self.sweep.scoring_key(cell)) is not None

    def finish(self, number: int, cell: Cell) -> None:
        score_cell(self.sweep, cell, CellFolder(self.out / cell.folder), self._reader, self.cpu)

    def give_up(self, cell: Cell, cause: str) -> None:
        CellFolder(self.out / cell.folder).fail(cause)


def score_cell(
    sweep: Manifest, cell: Cell, folder: CellFolder, reader: Rescorer | None = None, cpu: bool = False
) -> None:
    if folder.scores(sweep.scoring_key(cell)) or (results := folder.complete(cell.ids)) is None:
        return
    texts, context = [result["text"] for result in results], None
    if reader is not None:
        prompts = sweep.column("tokens", cell.ids)
        tokens = [(prompt, result["tokens"]) for prompt, result in zip(prompts, results, strict=True)]
        context = Continuations(sweep.column("source", cell.ids), texts, reader, tokens, cpu)
    try:
        references = sweep.references_of(cell.ids)
        scored = sweep.metrics.run_scorers(sweep.column("source", cell.ids), texts, references)
        scores = sweep.metrics.score(texts, references, context, scored)
    except NucleusError as error:
        folder.fail(str(error))
    else:
        folder.merge(cell.settings, results, scores, sweep.scoring_key(cell))
