"""From grids to cells: their checked settings, their folders and their samples."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from ...errors import SettingsError
from ...pipeline.decoding_config import decisive_settings, decoding_config, named_files
from ...pipeline.journal import digest_files
from ...pipeline.model_folder import ModelFolder
from ...pipeline.options import DECODE
from ...rules import given, need, read_keywords
from ...settings import GeneratorSettings
from ...version import __version__
from . import grid
from .examples import Examples
from .grid import Settings, even_sample
from .options import DECODING, FAIRSEQ_GENERATE
from .penalty_paper import ABLATIONS
from .store import Cell, digest
from .worker import stamps

_ABLATION = " ablation"  # in the name of a cell that has that smaller sample


class Plan:
    """Every cell is checked here, before anything is decoded."""

    def __init__(self, model: ModelFolder, flags: Namespace, grids: dict[str, list[Settings]]) -> None:
        if model.continues and flags.engine == FAIRSEQ_GENERATE:
            raise SettingsError(f"--engine {FAIRSEQ_GENERATE} reads no prompts: use --engine loaded")
        self._model, self._flags = model, flags
        self._any_reranked = any(not cell.get("unnormalized") for cells in grids.values() for cell in cells)
        self.settings: dict[str, Settings] = {}
        self.configs: dict[str, Namespace] = {}
        self.tables = {
            title: list(dict.fromkeys(self._add(cell, title) for cell in cells)) for title, cells in grids.items()
        }
        self.baselines: dict[str, str] = {}
        for name, cell in list(self.settings.items()):
            # Open-ended text has no reference to beat beam 5 at.
            baseline = name if model.continues else self._add(grid.baseline_of(cell))
            self.baselines |= {name: baseline, baseline: baseline}
        if not any(map(grid.is_wide, self.settings.values())):
            need("a wide cell, and no cell is wide", given(flags, ["wide_limit"]))
        if not grids.keys() & set(ABLATIONS):
            need(f"--grid {', '.join(ABLATIONS)}", given(flags, ["ablation_limit"]))
        own_code = sorted(Path(flags.user_dir).rglob("*.py")) if flags.user_dir else []
        files = [*model.files(), *map(Path, named_files(flags).values()), *own_code]
        self.files, self._model_digest = stamps(files), digest_files(files)

    def _add(self, cell: Settings, table: str = "") -> str:
        settings = grid.spelled_out(cell, self._model.decoding.get("beam", GeneratorSettings.beam_size))
        name = grid.name_of(settings) + _ABLATION * bool(self._flags.ablation_limit and table in ABLATIONS)
        asked = grid.shared_flags(given(self._flags, DECODING)) | settings | {"output_format": "jsonl"}
        if settings.get("unnormalized") and self._any_reranked and "lenpen" not in settings:
            asked.pop("lenpen", None)  # it was meant for the others
        if not settings.get("sampling") and "seed" not in settings:
            asked.pop("seed", None)  # likewise, so that a new seed reuses this cell
        try:
            if settings.get("sampling") and self._flags.engine == FAIRSEQ_GENERATE:
                raise SettingsError("its draws would depend on the shard: use --engine loaded")
            self.configs[name] = decoding_config(read_keywords(asked, DECODE), self._model)
        except SettingsError as error:
            raise SettingsError(f"in the cell '{name}', {error}") from None
        self.settings[name] = settings
        return name

    def cells(self, names: list[str], examples: Examples) -> list[Cell]:
        """Those of `names` and their baselines, the cheap ones first."""
        sample = even_sample(range(len(examples.sources)), self._flags.limit)
        joining = given(self._flags, ("bpe", "tokenizer", "post_process"))
        common = digest(self._model_digest, joining, [source.tokens for source in examples.sources], __version__)
        cells = []
        for name in dict.fromkeys([*map(self.baselines.__getitem__, names), *names]):
            settings = self.settings[name]
            folder = f"cells/{name.replace(' ', '_')}.{digest(common, decisive_settings(self.configs[name]))}"
            ids = even_sample(sample, self._flags.wide_limit if grid.is_wide(settings) else None)
            ids = even_sample(ids, self._flags.ablation_limit if name.endswith(_ABLATION) else None)
            cells.append(Cell(name, folder, settings, ids, self.baselines[name]))
        return sorted(cells, key=lambda cell: grid.is_wide(cell.settings))
