"""A whole sweep: plan the cells, decode what is missing, merge and score."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ...corpus.launcher import Launcher
from ...corpus.slurm import cancel_earlier_jobs
from ...corpus.store import LOGS
from ...corpus.work import Work
from ...errors import SettingsError, UnfinishedError
from ...files.progress_bar import progress_bar
from ...files.scratch import locked
from ...metrics import Metrics, Scores
from ...metrics.mismatches import mismatches
from ...metrics.suspects import KINDS
from ...model import Model
from ...settings.option import flag
from ...settings.sweep import FAIRSEQ_GENERATE, SHARD_LINES, WIDE_SHARD_LINES, SweepSettings
from . import grid
from .cell_folder import CellFolder, ReferenceFolder, decimals_of, rows_of, seconds_of
from .examples import Examples, check_data_flags, is_open_ended, read_examples
from .manifest import DEVELOPMENT, Cell, Manifest, check_ours, stored_manifests
from .plan import SweepPlan
from .worker import ScoringWork, Shard, ShardWork, score_cell

logger = logging.getLogger("fairseq_nucleus")


class Sweep:
    """`metrics_for` is told whether the text is open-ended, and its target language, which set the defaults."""

    def __init__(
        self,
        model: str,
        settings: SweepSettings,
        grids: Sequence[Sequence[str]],
        tune_on: Sequence[str],
        metrics_for: Callable[[bool, str], Metrics],
        out: Path,
    ) -> None:
        stored = stored_manifests(out)
        self._out = out
        self._is_earlier_run = is_earlier_run = bool(stored) and stored[0].get("is_earlier_run", True)
        # Earlier releases ran these tables by default, and the same command has to resume such a sweep.
        if not grids and any(set(one.get("tables", ())) == set(grid.PAPER_TABLES) for one in stored):
            logger.warning(f"going on with the papers' tables that {out} has: --grid {grid.SMALL} is the usual grid")
            grids = [grid.PAPER_TABLES]
        self._launcher = Launcher(settings.workers, settings.decoding, settings.dry_run)
        if not (settings.data.source or settings.binarized_test_set):
            raise SettingsError("a sweep needs either --source or --data-bin")
        if tune_on and (other := next(iter(settings.explicit("wide_limit", "ablation_limit")), None)):
            raise SettingsError(f"--tune-on compares all cells on the same lines, so it does not go with {flag(other)}")
        self._name, self._settings, self._tune_on = model, settings, tune_on
        self._model = Model(model, settings.decoding, is_earlier_run=is_earlier_run)
        if settings.decoding.model.lowercase and self._model.folder.knows_capitals:  # the flag is then only for BLEU
            values = {name: value for name, value in settings.explicit().items() if name != "lowercase"}
            self._settings = settings = SweepSettings.read(values)
            self._model = Model(model, settings.decoding, is_earlier_run=is_earlier_run)
        self._continues = continues = is_open_ended(self._model.conventions, settings)
        self._metrics = metrics_for(continues, self._model.conventions.target.language)
        if self._metrics.among("terms"):
            raise SettingsError("--metrics terms is for score: a sweep counts the lines that lack a term by itself")
        if self._metrics.of_models and not continues:
            raise SettingsError(
                f"--metrics {self._metrics.of_models[0]} needs a language model, without references for a template"
            )
        check_data_flags(settings, tune_on, continues, bool(self._metrics.of_references) or not continues)
        self._plan = SweepPlan(self._model, settings, grid.read_grids(grids, settings, continues))
        if not settings.dry_run:
            self._metrics.check_available(model)

    def run(self) -> None:
        settings, data, tables, out = self._settings, self._settings.data, self._plan.tables, self._out
        check_ours(out)
        read = partial(read_examples, self._model.conventions, settings, needs_task=not self._is_earlier_run)
        test = read(data.source or data.gen_subset, *data.reference)
        dev = read(*self._tune_on) if self._tune_on else None
        if settings.dry_run:
            self._list(out / DEVELOPMENT if dev else out, dev or test)
            return
        with locked(out, out):
            for place in (out, out / DEVELOPMENT):
                cancel_earlier_jobs(place / LOGS)
            tuned = {}
            if dev:
                place = out / DEVELOPMENT
                tuned = self._choose(self._complete(place, dev, self._manifest(place, dev, tables)), dev)
                tables = {"tuned": [choice["cell"] for choice in tuned.values()]}
            manifest = self._manifest(out, test, tables)
            manifest.tuned = tuned
            self._complete(out, test, manifest)

    def _manifest(self, out: Path, examples: Examples, tables: dict[str, list[str]]) -> Manifest:
        cells = self._plan.cells([name for names in tables.values() for name in names], examples, out)
        lines = grid.even_sample(range(len(examples.sources)), self._settings.data.limit)
        sample = [examples.as_stored(line, self._continues) for line in lines]
        model = self._model.path.resolve().name if Path(self._name).exists() else self._name
        return Manifest(
            model=model,
            data=examples.name,
            lines=len(examples.sources),
            metrics=self._metrics,
            examples=sample,
            cells=cells,
            tables=tables,
            continues=self._continues,
            flags=self._plan.shared_flags,
            is_earlier_run=self._is_earlier_run,
        )

    def _shards(self, folder: CellFolder, cell: Cell, examples: Examples) -> list[Shard]:
        """Of the lines that no run has decoded yet."""
        is_costly = grid.is_wide(cell.settings) and self._settings.engine != FAIRSEQ_GENERATE
        size = self._settings.shard_size or (WIDE_SHARD_LINES if is_costly else SHARD_LINES)
        shard = partial(Shard, cell.name, CellFolder(folder.path), self._plan.settings[cell.name])
        return [shard([examples.sources[i] for i in ids]) for ids in folder.missing_shards(cell.ids, size)]

    def _reference_shards(self, out: Path, examples: Examples, manifest: Manifest) -> list[Shard]:
        """The model scores the references too, so that the report can count search errors."""
        if (planned := self._plan.reference_targets(examples)) is None:
            return []
        manifest.references, targets = planned
        folder, settings = ReferenceFolder(out / manifest.references), self._plan.settings[manifest.cells[0].name]
        parts = folder.missing_shards([example["id"] for example in manifest.examples], SHARD_LINES)
        folder.reopen([], parts)
        shard = partial(Shard, "references", ReferenceFolder(folder.path), settings)
        return [shard([examples.sources[i] for i in ids], [targets[i] for i in ids]) for ids in parts]

    def _list(self, out: Path, examples: Examples) -> None:
        lines = []
        for cell in self._manifest(out, examples, self._plan.tables).cells:
            shards = self._shards(CellFolder(out / cell.folder), cell, examples)
            lines.append((cell.name, len(cell.ids), sum(len(shard.sources) for shard in shards), len(shards)))
        print(tabulate(lines, ("cell", "lines", "to decode", "shards"), "github"))
        then = ", then each search's best on the test set" if self._tune_on else ""
        print(f"\n{len(lines)} cells on {examples.name}{then}")

    def _complete(self, out: Path, examples: Examples, manifest: Manifest) -> dict[str, Scores]:
        references = self._reference_shards(out, examples, manifest)
        manifest.write(out)
        # A cell's results are parsed once, and held only until its row of the table is made.
        shards, rows = [], {}
        for cell in manifest.cells:
            folder = CellFolder(out / cell.folder)
            missing = self._shards(folder, cell, examples)
            folder.reopen(cell.ids, (shard.ids for shard in missing))
            shards += missing
            rows[cell.name] = None if missing else self._row(manifest, cell, folder)
        self._share_out(partial(ShardWork, self._settings, self._plan.files), shards + references, out)
        unscored, failures = [cell for cell in manifest.cells if rows[cell.name] is None], []
        if self._metrics.of_models:
            cpu = self._settings.decoding.running.cpu
            self._share_out(partial(ScoringWork, self._name, cpu, out, manifest), unscored, out)
        for cell in unscored:
            folder = CellFolder(out / cell.folder)
            rows[cell.name] = self._row(manifest, cell, folder)
            if rows[cell.name] is None:
                failures.append(f"{cell.name}: {folder.error or 'its job ended early'}")
        scores = {name: row[0] for name, row in rows.items() if row}
        lines = [row[1] for row in rows.values() if row]
        absent = [kind for kind in KINDS if not any(line.get(kind) for line in lines)]
        lines = [{title: value for title, value in line.items() if title not in absent} for line in lines]
        formats = [f".{decimals_of(title, 2)}f" for title in dict.fromkeys(title for line in lines for title in line)]
        print(f"{examples.name}, in {out}:\n\n{tabulate(lines, 'keys', 'github', floatfmt=formats)}\n")
        if failures:
            raise UnfinishedError(
                f"{len(failures)} of {len(manifest.cells)} cells failed. The rest is kept, and the same command "
                "tries these again:\n  " + "\n  ".join(failures)
            )
        return scores

    def _row(self, manifest: Manifest, cell: Cell, folder: CellFolder) -> tuple[Scores, dict[str, Any]] | None:
        """Its scores and its line of the table, once it has those. Metrics that need no model are computed here."""
        if not self._metrics.of_models:
            score_cell(manifest, cell, folder)
        scores = folder.scores(manifest.scoring_key(cell))
        if not (scores and (results := folder.complete(cell.ids))):
            return None
        if cell is manifest.cells[0]:
            for warning in mismatches(self._metrics, [r["text"] for r in results], manifest.references_of(cell.ids)):
                logger.warning(warning)
        cost = {"rows a line": rows_of(results) / len(results), "seconds": seconds_of(results)}
        shown = {title: scores.shown(title, decimals_of(title, 2)) for title in scores}
        return scores, {"cell": cell.name, "lines": len(results), **shown, **cost, **manifest.suspects(results)}

    def _share_out(self, work_of: Callable[..., Work], chunks: list[Any], out: Path) -> None:
        """`work_of` takes the chunks, and a way to open the model. A worker that dies is logged, and the rest go on."""
        count, settings = min(len(chunks), self._launcher.count), self._settings.decoding
        if count > 1 or (count and self._settings.workers.explicit("slurm", "devices")):
            open_model = partial(Model, self._model.path, settings, is_earlier_run=self._is_earlier_run)
            with self._launcher.started(work_of(chunks, open_model), out / LOGS, count) as jobs:
                while jobs.any_runs():
                    time.sleep(0.2)
                for failure in jobs.failures():
                    logger.warning(failure)
                jobs.raise_fatal()
        elif count:
            work = work_of(chunks, lambda: self._model)
            with progress_bar(settings.running.quiet, iterable=work.begin(), unit="shard") as bar:
                for number, chunk in enumerate(bar):
                    bar.set_description_str(chunk.name, refresh=False)
                    if not work.is_finished(number):
                        work.run([(number, chunk)])

    def _choose(self, scores: dict[str, Scores], dev: Examples) -> dict[str, dict[str, Any]]:
        """Each search's and each sampler's best cell by the first metric. Of equals, the first in the grid wins."""
        rivals: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for names in self._plan.tables.values() for name in names):
            rivals.setdefault(grid.method_of(self._plan.points[name]), []).append(name)
        lines = min(len(dev.sources), self._settings.data.limit or len(dev.sources))
        best = {method: max(names, key=lambda name: scores[name].merit) for method, names in rivals.items()}
        return {
            method: {
                "cell": name,
                "among": len(rivals[method]),
                "data": dev.name,
                "lines": lines,
                "scores": {**scores[name]},
            }
            for method, name in best.items()
        }
