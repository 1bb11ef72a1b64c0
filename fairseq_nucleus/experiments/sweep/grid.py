"""Which cells a sweep has: the papers' tables, or a user's own products of settings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, TypeVar

from ...errors import SettingsError
from ...rules import flag, given, lenient, need, read_keywords
from ...settings import DEFAULT_P, NUCLEUS_SEARCHES
from . import penalty_paper
from .options import PAPER_CAP, SEARCHING

Settings = dict[str, Any]
Item = TypeVar("Item")

BASELINE_BEAM = 5
PAPER_TABLES = ("plain", "cap5", "reranked")
_BEAMS = (1, 2, 3, 4, 5, 10, 20, 40, 80, 160, 320)
_MASSES = [tenths / 10 for tenths in range(1, 10)]
# Up to these, a search stays cheap whatever its cap.
_NARROW_CAP = 10
_NARROW_MASS = {"p-exact": 0.3, "dynamic-beam": 0.6}
_SWITCHES = {"true": True, "false": False}
# These say how to search, so beam 5 goes without them. It shares the others, such as the length limits.
_OF_THE_SEARCH = [
    name
    for name in SEARCHING
    if name.startswith(("search", "beam", "unnormalized", "penalty", "repetition", "contrastive", "sampling"))
    and name != "search_max_rows"
]


def read_grids(
    grids: Sequence[Sequence[str]], flags: Settings, cap: int | None, continues: bool
) -> dict[str, list[Settings]]:
    """Each table's cells, by its title. A grid is the names of tables, or words such as `search-p=0.5,0.6`."""
    tables: dict[str, list[Settings]] = {}
    presets = {title: _paper_table(title, cap or PAPER_CAP) for title in PAPER_TABLES}
    if continues:
        presets = {title: list(cells.values()) for title, cells in penalty_paper.TABLES.items()}
    for words in grids or [list(presets)]:
        if all(word in presets for word in words):
            tables |= {word: presets[word] for word in words}
        else:
            tables[" ".join(words)] = _product(words, presets)
    if cap and not {"plain", "reranked"} & tables.keys():
        need("--grid plain or reranked", {"paper_cap": cap})
    for title, cells in tables.items():
        for name in {name for cell in cells for name in cell} & flags.keys():
            raise SettingsError(f"{flag(name)} is also set by the grid '{title}': leave it out of one of them")
    own = {name: value for name, value in flags.items() if name in _OF_THE_SEARCH}
    return {title: [own | cell for cell in cells] for title, cells in tables.items()}


def shared_flags(flags: Settings) -> Settings:
    """Those that hold for every cell, and for beam 5."""
    return {name: value for name, value in flags.items() if name not in _OF_THE_SEARCH}


def _paper_table(title: str, widest: int) -> list[Settings]:
    cap = BASELINE_BEAM if title == "cap5" else widest
    cells: list[Settings] = [{"search": "beam", "beam": beam} for beam in _BEAMS if beam <= cap]
    cells += [{"search": search, "search_p": p, "beam": cap} for search in NUCLEUS_SEARCHES for p in _MASSES]
    return [cell | {"unnormalized": title != "reranked"} for cell in cells]


def _product(words: Iterable[str], presets: Iterable[str]) -> list[Settings]:
    axes: dict[str, list[Any]] = {}
    for word in words:
        name, _, values = word.partition("=")
        name = name.replace("-", "_")
        if not values:
            raise SettingsError(
                f"a --grid is any of {', '.join(presets)}, or else words such as search-p=0.5,0.6, got {word!r}"
            )
        if name in axes or name == "lm_path":
            raise SettingsError(f"a --grid names {flag(name)} {'once' if name in axes else 'not at all'}, got {word!r}")
        kind = SEARCHING[name][0].kind if name in SEARCHING else str
        convert = (lambda text: _SWITCHES.get(text.lower(), text)) if kind is bool else lenient(kind)
        axes[name] = [convert(text) for text in values.split(",")]
    cells = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    for cell in cells:
        read_keywords(cell, SEARCHING)
    return cells


def spelled_out(cell: Settings, own_beam: int) -> Settings:
    """With the defaults that a report needs, in one order, so that equal cells have one name."""
    defaults: Settings = {"search": "beam", "beam": 1 if cell.get("sampling") else own_beam}
    if cell.get("search") in NUCLEUS_SEARCHES:
        defaults["search_p"] = DEFAULT_P
    return given(read_keywords(defaults | cell, SEARCHING), SEARCHING)


def baseline_of(cell: Settings) -> Settings:
    """Beam 5, reranked if the cell is."""
    return {"search": "beam", "beam": BASELINE_BEAM, "unnormalized": bool(cell.get("unnormalized"))}


def name_of(cell: Settings) -> str:
    short = {name.removeprefix("search_").replace("_", "-"): value for name, value in cell.items() if name != "search"}
    return " ".join([cell["search"], *(name if value is True else f"{name}={value}" for name, value in short.items())])


def even_sample(items: Sequence[Item], limit: int | None) -> list[Item]:
    """A sample holds every one whose size divides its own, so a doubled limit reuses all that was decoded."""
    count = min(limit or len(items), len(items))
    return [items[place * len(items) // count] for place in range(count)]


def is_wide(cell: Settings) -> bool:
    return cell["beam"] > _NARROW_CAP and cell.get("search_p", 1) > _NARROW_MASS.get(cell["search"], 0)
