"""Which cells a sweep has: a small grid, the papers' tables, or a user's own products of settings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, Dict, TypeVar

from ...backports import removeprefix, zip
from ...errors import SettingsError
from ...settings.decode import DEFAULT_SEARCH, TextSearchSettings
from ...settings.generator import PenaltySettings
from ...settings.limits import MAX_CELLS
from ...settings.option import Setting, flag, refuse_unknown, refuse_without
from ...settings.registry import REGISTRY, SearchKeywords, searches
from ...settings.search import TOP_K, WORD_LISTS
from ...settings.sweep import NOT_IN_A_SWEEP, SweepSettings
from . import penalty_paper

Point = Dict[str, Any]  # of a grid: values by the names of their flags, as sweep.json stores them
Item = TypeVar("Item")

BASELINE_BEAM = 5
SMALL = "small"  # the default grid
PAPER_TABLES = ("plain", "cap5", "reranked")
_BEAMS = (1, 2, 3, 4, 5, 10, 20, 40, 80, 160, 320)
_MASSES = [tenths / 10 for tenths in range(1, 10)]
_SMALL_BEAMS, _SMALL_MASSES = (1, 2, 3, 5), (0.4, 0.6, 0.8)
_PAPERS_SEARCHES = ("p-exact", "dynamic-beam")
PAPERS_P = 0.6  # At this p, the nucleus paper splits its results by rank.
_NARROW_CAP = 10  # Up to this cap, any search is cheap.
# A cell's name is part of its folder's, so format 1 fixes this order. Other settings come first, alphabetically.
_ORDER_IN_NAMES = """
    search_p search_scores repetition_penalty penalty_window penalty_target_len penalty_space contrastive_alpha
    sampling_typical sampling_eta sampling_mirostat search_max_rows int8 force_bos no_force_bos max_new_tokens beam
    max_len_a max_len_b min_len lenpen unkpen lm_weight temperature no_repeat_ngram_size sampling_topk sampling_topp
    unnormalized sampling seed
"""


def axes() -> dict[str, Setting]:
    return {name: s for name, s in TextSearchSettings.declared().items() if name not in NOT_IN_A_SWEEP}


def _of_the_search() -> set[str]:
    """These say how to search, so beam 5 goes without them. It shares the others, such as the length limits."""
    return {"search", "beam", "unnormalized", "sampling", *SearchKeywords.declared(), *PenaltySettings.declared()}


def read_grids(grids: Sequence[Sequence[str]], settings: SweepSettings, continues: bool) -> dict[str, list[Point]]:
    """Each table's cells, by its title. A grid is the names of tables, or words such as `search-p=0.5,0.6`."""
    tables: dict[str, list[Point]] = {}
    flags = settings.decoding.searching.explicit()
    presets = {title: _paper_table(title, settings.paper_cap) for title in PAPER_TABLES}
    presets[SMALL] = _beams_and_masses(_SMALL_BEAMS, _SMALL_MASSES, BASELINE_BEAM)
    if continues:
        presets = {title: list(cells.values()) for title, cells in penalty_paper.TABLES.items()}
    for words in grids or [penalty_paper.OF_THE_PAPER if continues else [SMALL]]:
        if all(word in presets for word in words):
            tables.update({word: presets[word] for word in words})
        else:
            tables[" ".join(words)] = _product(words, presets, sum(map(len, tables.values())))
    if not {"plain", "reranked"} & tables.keys():
        refuse_without("--grid plain or reranked", settings.explicit("paper_cap"))
    for title, cells in tables.items():
        if twice := {name for cell in cells for name in cell} & flags.keys():
            raise SettingsError(f"{flag(min(twice))} is also set by the grid '{title}': leave it out of one of them")
    searching = {name: value for name, value in flags.items() if name in _of_the_search()}
    return {title: [{**searching, **cell} for cell in cells] for title, cells in tables.items()}


def shared_flags(flags: Point) -> Point:
    """The flags that hold for every cell, and for beam 5."""
    return {name: value for name, value in flags.items() if name not in _of_the_search()}


def _paper_table(title: str, widest: int) -> list[Point]:
    cap = BASELINE_BEAM if title == "cap5" else widest
    return [{**cell, "unnormalized": title != "reranked"} for cell in _beams_and_masses(_BEAMS, _MASSES, cap)]


def _beams_and_masses(beams: Sequence[int], masses: Sequence[float], cap: int) -> list[Point]:
    cells: list[Point] = [{"search": "beam", "beam": beam} for beam in beams if beam <= cap]
    return cells + [{"search": search, "search_p": p, "beam": cap} for search in _PAPERS_SEARCHES for p in masses]


def _product(words: Iterable[str], presets: Iterable[str], earlier_cells: int) -> list[Point]:
    chosen: dict[str, list[Any]] = {}
    for word in words:
        name, _, values = word.partition("=")
        name = name.replace("-", "_")
        if not values:
            raise SettingsError(
                f"a --grid is any of {', '.join(presets)}, or else words such as search-p=0.5,0.6, got {word!r}"
            )
        if name in chosen or name in ("lm_path", *WORD_LISTS):
            raise SettingsError(
                f"a --grid names {flag(name)} {'once' if name in chosen else 'not at all'}, got {word!r}"
            )
        refuse_unknown([name], axes())
        setting = axes()[name]
        chosen[name] = [setting.check(setting.parse(text)) for text in values.split(",")]
    if (count := earlier_cells + math.prod(map(len, chosen.values()))) > MAX_CELLS:
        raise SettingsError(f"--grid makes {count:,} cells, beyond the limit of {MAX_CELLS:,}: list fewer values")
    return [dict(zip(chosen, values, strict=True)) for values in product(*chosen.values())]


def spelled_out(cell: Point, model_beam: int) -> Point:
    """With the defaults that a report needs, in one order, so that equal cells have one name."""
    asked = TextSearchSettings.read({"search": DEFAULT_SEARCH, **cell})
    defaults: Point = {"beam": asked.samples or (1 if asked.draws else model_beam)}
    if "search_p" in asked.chosen.settings and not asked.sampler:
        defaults["search_p"] = asked.defaults()["search_p"]
    values, order = {**defaults, **asked.explicit()}, _ORDER_IN_NAMES.split()
    names = ["search", *sorted(values.keys() - order), *(name for name in order if name in values)]
    return {name: values[name] for name in names}


def baseline_of(cell: Point) -> Point:
    """Beam 5, reranked if the cell is."""
    return {"search": "beam", "beam": BASELINE_BEAM, "unnormalized": bool(cell.get("unnormalized"))}


def name_of(cell: Point) -> str:
    words = [cell["search"]]
    for name, value in cell.items():
        short = removeprefix(name, "search_")
        label = (name if short in axes() else short).replace("_", "-")
        if name != "search":
            shown = "+".join(value) if isinstance(value, tuple) else value
            words.append(label if value is True else f"{label}={shown}")
    return " ".join(words)


def method_of(cell: Point) -> str:
    """What --tune-on finds a best cell for: the search, and its sampler. Before another truncation, top-k is none."""
    truncations = [name for sampler in searches("only").values() for name in sampler.settings if name != TOP_K]
    sampler = next((name for name in (*truncations, TOP_K, "sampling") if name in cell), None)
    return name_of({"search": cell["search"], **({sampler: True} if sampler else {})})


def even_sample(items: Sequence[Item], limit: int | None) -> list[Item]:
    """A sample holds every one whose size divides its own, so a doubled limit reuses all that was decoded."""
    count = min(limit or len(items), len(items))
    return [items[place * len(items) // count] for place in range(count)]


def is_plain_beam(cell: Point) -> bool:
    return cell.get("search") == "beam" and cell.keys() <= {"search", "beam", "unnormalized"}


def is_wide(cell: Point) -> bool:
    return cell["beam"] > _NARROW_CAP and cell.get("search_p", 1) > REGISTRY[cell["search"]].kind.cheap_up_to_p
