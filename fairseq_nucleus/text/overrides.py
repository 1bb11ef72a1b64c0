"""Settings that follow from others: a call's from those of its `TextDecoder`, and a reasoning's from its answer's."""

from __future__ import annotations

import os
from typing import Any

from ..models.folders.model_folder import ModelFolder
from ..settings.decode import DEFAULT_SEARCH, DecodeSettings
from ..settings.generator import PenaltySettings
from ..settings.option import FILE
from ..settings.registry import REGISTRY, RuleKeywords, SearchKeywords, searches

# Each pair says one thing in two ways, so a call's setting on one side takes the decoder's on the other away.
_RIVALS = (
    ({"max_new_tokens"}, {"max_len_a", "max_len_b"}),
    ({"force_bos"}, {"no_force_bos"}),
    ({"field"}, {"column"}),
    ({"source_prefix"}, {"prompt_template"}),
    ({"target_prefix"}, {"target_prefix_field"}),
    ({"diverse_beam_groups"}, {"diversity_rate"}),
    ({"preset"}, {"no_stored_settings"}),
)
_OF_REASONING_TOO = (
    *("max_len_a", "max_len_b", "max_total_len", "temperature", "seed", "no_stored_rules"),
    *("int8", "lm_path", "lm_weight", "search_max_rows", "no_cuda_graphs", "no_drafts"),
)


def giving_way(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """The decoder's settings, without those that a call replaces, or would leave with no effect."""
    dropped = set(overrides)
    asked = {name for name, value in overrides.items() if value is not None and value is not False}
    for one, other in _RIVALS:
        dropped |= (other if asked & one else set()) | (one if asked & other else set())
    truncations = _truncations()
    search = REGISTRY[overrides.get("search", values.get("search")) or DEFAULT_SEARCH]
    if "search" in overrides:
        dropped |= SearchKeywords.declared().keys() - search.settings.keys() - truncations
        dropped |= {"sampling"} if search.sampling == "refused" else set()
        dropped |= set() if values.get("sampling") or search.takes_sampler else truncations
    if search.takes_sampler:  # It draws from its nucleus, or else with a sampler.
        dropped |= ({"search_p"} if asked & truncations else set()) | (truncations if "search_p" in asked else set())
    if asked & truncations or ("sampling" in dropped and "sampling" not in asked):
        dropped |= truncations
    if "rule" in overrides:
        dropped |= RuleKeywords.declared().keys()
    if "raw" in asked:
        dropped |= {"split_sentences", "keep_placeholders", "retry_loops"}
    if asked & {"raw", "no_split_sentences"} and "split_sentences" not in asked:
        dropped.add("split_language")
    if "no_chat" in asked:
        dropped |= {"system", "template_arg"}
    return {name: value for name, value in values.items() if name not in dropped}


def _truncations() -> set[str]:
    return {name for sampler in searches("only").values() for name in sampler.settings}


def for_reasoning(settings: DecodeSettings) -> DecodeSettings:
    """One sample under --sampling, and otherwise greedy search. A wider search would favour a short reasoning."""
    drawing = ("sampling", *_truncations()) if settings.searching.sampling else ()
    kept = settings.explicit(*_OF_REASONING_TOO, *PenaltySettings.declared(), *drawing)
    return DecodeSettings.read({**kept, "search": DEFAULT_SEARCH, "beam": 1})


def with_absolute_paths(values: dict[str, Any], folder: ModelFolder | None) -> dict[str, Any]:
    """For the files that are read. The trace is written, in the folder that the process is in by then."""
    declared, found = DecodeSettings.declared(), dict(values)
    for name, value in values.items():
        is_path = declared[name].option.metavar in (FILE, "FOLDER") or name == "user_dir"
        if is_path and name != "search_trace" and os.path.exists(value):
            found[name] = os.path.abspath(value)
    if folder is not None and "path" in values:
        found["path"] = os.pathsep.join(map(os.path.abspath, folder.checkpoints))
    return found
