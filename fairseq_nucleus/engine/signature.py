"""The settings in force on one line, to quote beside a result."""

from __future__ import annotations

from typing import Any

from ..search import BeamSearch
from ..settings.generator import GeneratorSettings
from ..settings.option import Changes
from ..version import __version__

# These have a form of their own below. Alignments change no text, and a list that may be filled shows as "filled".
_SHOWN_OTHERWISE = ("beam", "nbest", "unnormalized", "lenpen", "min_len", "max_len_a", "max_len_b", "int8")
_NOT_SHOWN = ("print_alignment", "no_fill_nbest")


def signature(search: BeamSearch, settings: GeneratorSettings, cap: int, labels: dict[str, Any], precision: str) -> str:
    common = {
        "beam": None if search.cap_setting else cap,
        "nbest": settings.nbest,
        "rerank": "no" if settings.unnormalized else f"lenpen={settings.len_penalty:g}",
        **(search.penalty.signature() if search.penalty else {}),
        "min-len": settings.min_len,
        "max-len": f"{settings.max_len_a:g}x+{settings.max_len_b}",
        **_off_their_defaults(settings),
        **labels,
        "precision": precision,
        "version": __version__,
    }
    # A search's own `signature` adds to its keywords, and hides none of them.
    of_the_search = {**BeamSearch.signature(search), **search.signature()}
    of_the_search = {
        f"search-{label}" if label in (*common, "search") else label: value for label, value in of_the_search.items()
    }
    parts = {"search": search.name, **of_the_search, **common}
    return "|".join(f"{label}:{_word(value)}" for label, value in parts.items() if value is not None)


def _off_their_defaults(settings: GeneratorSettings) -> dict[str, Any]:
    return {
        setting.option.label or setting.name.replace("_", "-"): value
        for setting in settings.direct_settings()
        if setting.option.changes is Changes.RESULTS
        and setting.name not in (*_SHOWN_OTHERWISE, *_NOT_SHOWN)
        and (value := getattr(settings, setting.keyword)) != setting.default
    }


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ",".join(map(repr, value)) if isinstance(value, tuple) else str(value)
