"""From grids to cells: their checked settings, their folders and their samples."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import quote

from ...errors import SettingsError
from ...files.digests import Snapshot, digest
from ...model import Model
from ...settings.decode import DEFAULT_SEARCH, DecodeSettings
from ...settings.generator import GeneratorSettings
from ...settings.option import refuse_without
from ...settings.sweep import FAIRSEQ_GENERATE, SweepSettings
from ...text.defaults import named_files, own_defaults, with_defaults
from ...text.rescoring import Target
from ...version import __version__
from ..generate_command import split_by_fairseq
from . import grid
from .examples import Examples, is_open_ended
from .grid import Point, even_sample
from .manifest import Cell
from .penalty_paper import ABLATIONS

_ABLATION = " ablation"  # in the name of a cell that has that smaller sample


class SweepPlan:
    """Every cell is checked here, before anything is decoded."""

    def __init__(self, model: Model, sweep: SweepSettings, grids: dict[str, list[Point]]) -> None:
        continues = is_open_ended(model.conventions, sweep)
        if continues and sweep.engine == FAIRSEQ_GENERATE:
            raise SettingsError(f"--engine {FAIRSEQ_GENERATE} reads no prompts: use --engine loaded")
        if sweep.engine == FAIRSEQ_GENERATE and (problem := split_by_fairseq(model.folder.checkpoints)):
            raise SettingsError(f"{problem}, or use --engine loaded")
        if sweep.engine == FAIRSEQ_GENERATE:
            refuse_without("--engine loaded", sweep.decoding.controls())
        self._model, self._sweep = model, sweep
        self._any_reranked = any(not cell.get("unnormalized") for cells in grids.values() for cell in cells)
        self.points: dict[str, Point] = {}
        self.settings: dict[str, DecodeSettings] = {}
        self.tables = {
            title: list(dict.fromkeys(self._add(cell, title) for cell in cells)) for title, cells in grids.items()
        }
        self.baselines: dict[str, str] = {}
        for name, cell in list(self.points.items()):
            # Open-ended text has no reference to beat beam 5 at.
            baseline = name if continues else self._add(grid.baseline_of(cell))
            self.baselines.update({name: baseline, baseline: baseline})
        if not any(map(grid.is_wide, self.points.values())):
            refuse_without("a wide cell, and no cell is wide", sweep.explicit("wide_limit"))
        if not grids.keys() & set(ABLATIONS):
            refuse_without(f"--grid {', '.join(ABLATIONS)}", sweep.explicit("ablation_limit"))
        self.files = Snapshot([*model.files, *map(Path, named_files(sweep.decoding).values()), *model.own_code])

    def _add(self, cell: Point, table: str = "") -> str:
        stored = own_defaults(self._model.conventions.defaults, cell.get("search", DEFAULT_SEARCH))
        point = grid.spelled_out(cell, stored.get("beam", GeneratorSettings.beam_size))
        name = grid.name_of(point) + (_ABLATION if self._sweep.data.ablation_limit and table in ABLATIONS else "")
        if name in self.points:
            return name
        asked = {**self.shared_flags, **point, "output_format": "jsonl"}
        draws = DecodeSettings.read(asked).searching.draws
        if point.get("unnormalized") and self._any_reranked and "lenpen" not in point:
            asked.pop("lenpen", None)  # A shared --lenpen is meant for the cells that rerank.
        if not draws and "seed" not in point:
            asked.pop("seed", None)  # A cell that draws nothing is reused under a new seed.
        try:
            if draws and self._sweep.engine == FAIRSEQ_GENERATE:
                raise SettingsError("its draws would depend on the shard: use --engine loaded")
            self.settings[name] = with_defaults(DecodeSettings.read(asked), self._model.folder)
        except SettingsError as error:
            raise SettingsError(f"in the cell '{name}', {error}") from None
        self.points[name] = point
        return name

    def reference_targets(self, examples: Examples) -> tuple[str, list[Target]] | None:
        """The folder for their scores, and their tokens. None where those would not compare with the cells'."""
        model = self._model.conventions
        shared = with_defaults(DecodeSettings.read(self.shared_flags), self._model.folder)
        is_split = bool(self._sweep.explicit("post_process")) and examples.reference_ids is None
        if (
            is_open_ended(model, self._sweep)
            or is_split
            or shared.explicit("temperature", "lm_path")
            or shared.controls()
        ):
            return None
        ids = examples.reference_ids or map(model.output_ids, examples.references)
        targets = [Target.of(model, line, shared.searching.generator.force_bos) for line in ids]
        sources = [source.tokens for source in examples.sources]
        deciding = shared.explicit("fp16", "bf16", "source_lang", "target_lang")
        return f"references/{digest(self.files.digest(), sources, targets, deciding)}", targets

    @property
    def shared_flags(self) -> Point:
        return grid.shared_flags(self._sweep.decoding.explicit())

    def cells(self, names: list[str], examples: Examples, out: Path) -> list[Cell]:
        """Those of `names` and their baselines, the cheap ones first."""
        data = self._sweep.data
        sample = even_sample(range(len(examples.sources)), data.limit)
        joining = self._sweep.explicit("bpe", "tokenizer", "post_process")
        common = digest(self.files.digest(), joining, [source.tokens for source in examples.sources], __version__)
        if any(any(source.constraints) for source in examples.sources):
            common = digest(common, [source.constraints for source in examples.sources])
        cells = []
        for name in dict.fromkeys([*map(self.baselines.__getitem__, names), *names]):
            point, settings = self.points[name], self.settings[name]
            stem = quote(name.replace(" ", "_"), safe="=+")  # a user's search may take any text
            folders = [f"cells/{stem}.{digest(common, values)}" for values in _deciding(settings)]
            folder = next((folder for folder in folders if (out / folder).is_dir()), folders[0])
            ids = even_sample(sample, data.wide_limit if grid.is_wide(point) else None)
            ids = even_sample(ids, data.ablation_limit if name.endswith(_ABLATION) else None)
            cells.append(Cell(name=name, folder=folder, settings=point, ids=ids, baseline=self.baselines[name]))
        return sorted(cells, key=lambda cell: grid.is_wide(cell.settings))


def _deciding(settings: DecodeSettings) -> tuple[Point, Point]:
    """What a cell's digest covers, and what it did in format 1, where a default that was spelt out counted."""
    defaults, asked = settings.defaults(), settings.explicit(*settings.decisive())
    changed = {name: value for name, value in asked.items() if value != defaults[name]}
    return changed, settings.explicit(*settings.decisive(), "buffer_size")
