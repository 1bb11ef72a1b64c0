"""A whole sweep: plan the cells, decode what is missing, merge and score."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ...errors import SettingsError, UnfinishedError
from ...importers import locate_model
from ...metrics import Metrics, Scores
from ...pipeline.options import DECODE
from ...pipeline.scratch import locked
from ...rules import flag, given, read_keywords
from . import grid, options
from .examples import Examples, check_data_choice, check_data_flags, read_examples
from .jobs import check_job_flags, run_jobs
from .plan import Plan
from .scoring import Scoring
from .store import DEVELOPMENT, Cell, CellFolder, Manifest, check_ours, rows_of, seconds_of
from .worker import Shard, Worker, open_model


class Sweep:
    """`args` are the flags of `fairseq-nucleus sweep`."""

    def __init__(self, args: Namespace) -> None:
        flags = self._flags = read_keywords(given(args, options.SWEEP | options.DECODING), DECODE | options.SWEEP)
        check_job_flags(flags)
        check_data_choice(flags)
        if args.tune_on:
            for other in given(flags, ("wide_limit", "ablation_limit")):
                raise SettingsError(
                    f"--tune-on compares all cells on the same lines, so it does not go with {flag(other)}"
                )
        self._name, self._path, self._tune_on = args.model, locate_model(args.model), args.tune_on
        self._model = open_model(self._path, flags)
        continues = self._model.continues
        self._metrics = Metrics.from_flags(args, continues)
        if self._metrics.of_models and not continues:
            raise SettingsError(f"--metrics {self._metrics.of_models[0]} needs a language model")
        check_data_flags(flags, args.tune_on, continues, bool(self._metrics.of_references) or not continues)
        tables = grid.read_grids(args.grid, given(flags, options.SEARCHING), flags.paper_cap, continues)
        self._plan = Plan(self._model, flags, tables)
        if not flags.dry_run:
            self._metrics.check_available(args.model)

    def run(self, out: Path) -> None:
        flags, tables = self._flags, self._plan.tables
        check_ours(out)
        test = read_examples(self._model, flags, flags.source or flags.gen_subset or "test", flags.reference)
        dev = read_examples(self._model, flags, *self._tune_on) if self._tune_on else None
        if flags.dry_run:
            self._list(out / DEVELOPMENT if dev else out, dev or test)
            return
        with locked(out, out):
            tuned = {}
            if dev:
                tuned = self._choose(self._complete(out / DEVELOPMENT, dev, self._manifest(dev, tables)), dev)
                tables = {"tuned": [choice["cell"] for choice in tuned.values()]}
            manifest = self._manifest(test, tables)
            manifest.tuned = tuned
            self._complete(out, test, manifest)

    def _manifest(self, examples: Examples, tables: dict[str, list[str]]) -> Manifest:
        cells = self._plan.cells([name for names in tables.values() for name in names], examples)
        sample = [
            {"id": line, "source": examples.texts[line], "reference": examples.references[line]}
            | ({"tokens": examples.sources[line].tokens} if self._model.continues else {})
            for line in grid.even_sample(range(len(examples.sources)), self._flags.limit)
        ]
        model = self._path.resolve().name if Path(self._name).exists() else self._name
        described = model, examples.name, len(examples.sources)
        return Manifest(*described, self._metrics, sample, cells, tables, continues=self._model.continues)

    def _shards(self, out: Path, cell: Cell, examples: Examples) -> list[Shard]:
        """Of the lines that no run has decoded yet."""
        folder = CellFolder(out / cell.folder)
        done = folder.results()
        missing = [examples.sources[line] for line in cell.ids if line not in done]
        is_costly = grid.is_wide(cell.settings) and self._flags.engine != options.FAIRSEQ_GENERATE
        size = self._flags.shard_size or (options.WIDE_SHARD_LINES if is_costly else options.SHARD_LINES)
        config = self._plan.configs[cell.name]
        return [Shard(cell.name, folder, config, missing[at : at + size]) for at in range(0, len(missing), size)]

    def _list(self, out: Path, examples: Examples) -> None:
        lines = []
        for cell in self._manifest(examples, self._plan.tables).cells:
            shards = self._shards(out, cell, examples)
            lines.append((cell.name, len(cell.ids), sum(len(shard.sources) for shard in shards), len(shards)))
        print(tabulate(lines, ("cell", "lines", "to decode", "shards"), "github"))
        print(
            f"\n{len(lines)} cells on {examples.name}"
            + ", then each search's best on the test set" * bool(self._tune_on)
        )

    def _complete(self, out: Path, examples: Examples, manifest: Manifest) -> dict[str, Scores]:
        manifest.write(out)
        shards = []
        for cell in manifest.cells:
            own = self._shards(out, cell, examples)
            CellFolder(out / cell.folder).reopen(shard.ids for shard in own)
            shards += own
        self._spread(shards, partial(Worker, self._path, self._flags, self._plan.files), out)
        folders = {cell.name: CellFolder(out / cell.folder) for cell in manifest.cells}
        unscored = [cell for cell in manifest.cells if not folders[cell.name].scores(manifest.scoring_key(cell))]
        scoring = partial(Scoring, self._name, self._path, self._flags, out, manifest)
        self._spread(unscored, scoring, out, is_light=not self._metrics.of_models)

        scores, lines, failures = {}, [], []
        for cell in manifest.cells:
            folder = folders[cell.name]
            found, results = folder.scores(manifest.scoring_key(cell)), folder.complete(cell.ids)
            if found and results:
                cost = {"rows a line": rows_of(results) / len(results), "seconds": seconds_of(results)}
                lines.append({"cell": cell.name, "lines": len(results), **found, **cost})
                scores[cell.name] = found
            else:
                failures.append(f"{cell.name}: {folder.error or 'its job ended early'}")
        print(f"{examples.name}, in {out}:\n\n{tabulate(lines, 'keys', 'github', floatfmt='.2f')}\n")
        if failures:
            raise UnfinishedError(
                f"{len(failures)} of {len(manifest.cells)} cells failed. The rest is kept, and the same command "
                "tries these again:\n  " + "\n  ".join(failures)
            )
        return scores

    def _spread(self, work: list[Any], job_for: Callable[[list[Any]], Any], out: Path, is_light: bool = False) -> None:
        flags = self._flags
        count = min(len(work), flags.jobs or (options.SLURM_JOBS if flags.slurm else 1))
        if work and (flags.slurm or count > 1) and not is_light:
            run_jobs([job_for(work[first::count]) for first in range(count)], flags, out / "logs")
        elif work:
            job_for(work)(self._model)

    def _choose(self, scores: dict[str, Scores], dev: Examples) -> dict[str, dict[str, Any]]:
        """Each search's best cell by the first metric. Of equals, the first in the grid wins."""
        rivals: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for names in self._plan.tables.values() for name in names):
            rivals.setdefault(self._plan.settings[name]["search"], []).append(name)
        lines = min(len(dev.sources), self._flags.limit or len(dev.sources))
        best = {search: max(names, key=lambda name: scores[name].first) for search, names in rivals.items()}
        return {
            search: {
                "cell": name,
                "among": len(rivals[search]),
                "data": dev.name,
                "lines": lines,
                "scores": {**scores[name]},
            }
            for search, name in best.items()
        }
