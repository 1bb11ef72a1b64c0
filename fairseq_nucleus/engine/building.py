"""From settings to a search that the models can run, and back to one line that a user can quote."""

from __future__ import annotations

import logging
import os
from dataclasses import asdict, replace
from typing import Any

from fairseq.models.nat import FairseqNATModel

from ..conventions import BOS, SpecialTokens
from ..errors import SettingsError
from ..rules import Rule
from ..search import BeamSearch, Penalty
from ..settings.generator import GeneratorSettings
from ..settings.option import Changes, refuse_without
from ..settings.registry import RULES
from ..settings.search import TOP_K, WORD_LISTS, RuleSettings, SearchSettings
from ..version import __version__

logger = logging.getLogger("fairseq_nucleus")

# In the signature, these have a form of their own.
_SHOWN_OTHERWISE = ("beam", "nbest", "unnormalized", "lenpen", "min_len", "max_len_a", "max_len_b", "int8")
# Alignments change no text, and a list that may be filled shows as "filled".
_NOT_SHOWN = ("print_alignment", "no_fill_nbest")


def build_search(models: Any, tgt_dict: Any, settings: SearchSettings) -> tuple[BeamSearch, GeneratorSettings]:
    """The search, and the settings that hold for any search."""
    chosen, sampler, values, common = settings.chosen, settings.sampler, settings.explicit(), settings.generator
    keywords = chosen.keywords(values)
    if chosen.takes_penalty and settings.penalty.is_on:
        keywords["penalty"] = Penalty(**asdict(settings.penalty))
    if chosen.kind.draws:
        keywords["seed"] = settings.seed
    top_k = {"top_k": values[TOP_K]} if TOP_K in values else {}
    truncations = {**top_k, **sampler.keywords(values)} if sampler else {}
    if sampler and chosen.takes_sampler:
        keywords["sampler"] = sampler.kind(tgt_dict, **truncations, seed=settings.seed)
    search = chosen.kind(tgt_dict, **keywords)
    if sampler and not chosen.takes_sampler:
        search = sampler.kind(tgt_dict, **truncations, penalty=search.penalty, seed=settings.seed)
    alpha = chosen.settings.get("repetition_penalty")
    if alpha and not settings.explicit(alpha.name) and any(hasattr(model, "encoder") for model in models):
        logger.warning(
            f"the default --repetition-penalty {alpha.default} suits open-ended text, and is usually "
            "too strong for an encoder-decoder model: try 1.05"
        )
    if common.unnormalized and common.len_penalty != 1:
        logger.warning(f"--lenpen {common.len_penalty:g} has no effect with --unnormalized")
    if settings.explicit("repetition_penalty"):
        common = replace(common, keeps_stored_penalty=False)
    return search, common if settings.replace_unk is None else replace(common, print_alignment="hard")


def build_rules(tgt_dict: Any, settings: RuleSettings) -> list[Rule]:
    values = settings.keywords.explicit()
    return [RULES[name].kind(tgt_dict, **RULES[name].keywords(values)) for name in settings.rule]


def check_models(models: Any, settings: SearchSettings) -> None:
    for model in models:
        name, tokens = type(model).__name__, SpecialTokens.of(model)
        tokens.check()
        if settings.search is None and tokens.sources_are_prompts:
            raise SettingsError("stock search would ignore the prompts in this data: add --search beam")
        if hasattr(model, "encoder"):
            refuse_without("a language model", settings.explicit("penalty_skips_prompt"))
        if settings.search is not None and isinstance(model, FairseqNATModel):
            raise SettingsError(f"--search {settings.search} needs an autoregressive model, and {name} is not one")
        if settings.generator.force_bos and BOS in tokens.absent:
            raise SettingsError(f"--force-bos needs a model that has <s>, and {name} does not")
    if settings.generator.no_stored_rules and not any(SpecialTokens.of(model).rules for model in models):
        raise SettingsError("--no-stored-rules needs a model that stores some")


def labels_of(values: dict[str, Any]) -> dict[str, Any]:
    """Settings as the signature shows them. It names the rules by itself, and a file goes without its folder."""
    shown = {name: os.path.basename(value) if name in WORD_LISTS else value for name, value in values.items()}
    return {name.replace("_", "-"): value for name, value in shown.items() if name != "rule"}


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
