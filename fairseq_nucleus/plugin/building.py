"""From fairseq's generation config to our search and generator."""

from __future__ import annotations

import logging
from dataclasses import asdict
from typing import Any

from fairseq.models.nat import FairseqNATModel

from .. import settings
from ..baselines import ContrastiveGenerator, ContrastiveSearch, EtaSampling, MirostatSampling, TypicalSampling
from ..errors import SettingsError
from ..generator import NucleusGenerator
from ..search import BeamSearch, DynamicBeamSearch, Penalty, PenaltySearch, PExactSearch, SamplingSearch
from . import commands

logger = logging.getLogger("fairseq_nucleus")

_TASK_OPTIONS = ("eos", "symbols_to_strip_from_output", "lm_model", "lm_weight")
_RIVALS: dict[str, Any] = {
    "sampling_typical": TypicalSampling,
    "sampling_eta": EtaSampling,
    "sampling_mirostat": MirostatSampling,
}


def check_models(models: Any, config: Any) -> None:
    given = settings.given_flags(config)
    if "search" not in given and not all(getattr(model, "has_start_symbol", True) for model in models or ()):
        logger.warning("stock search puts </s> before each prompt, which changes what GPT-2 writes: add --search beam")
    for model in models if given else ():
        name = type(model).__name__
        if "search" in given and isinstance(model, FairseqNATModel):
            raise SettingsError(f"--search {config.search} needs an autoregressive model, and {name} is not one")
        if "force_bos" in given and not getattr(model, "has_bos", True):
            raise SettingsError(f"--force-bos needs a model that has <s>, and {name} does not")


def build_generator(models: Any, tgt_dict: Any, config: Any, task_options: dict[str, Any]) -> NucleusGenerator:
    """`task_options` are what a task would pass to fairseq's `SequenceGenerator` beyond the config."""
    unknown = [name for name, value in task_options.items() if name not in _TASK_OPTIONS and value]
    if unknown:
        raise SettingsError(f"--search {config.search} does not work with this task's {', '.join(unknown)}")
    if getattr(config, "lm_path", None) and task_options.get("lm_model") is None:
        raise SettingsError(f"--lm-path {config.lm_path} is loaded by fairseq-generate only")
    options = asdict(settings.GeneratorSettings.from_config(config))
    options.update({name: task_options[name] for name in _TASK_OPTIONS if name in task_options})
    kind = ContrastiveGenerator if config.search == "contrastive" else NucleusGenerator
    generator = kind(models, tgt_dict, build_search(tgt_dict, config), **options)
    default_alpha = config.search == "penalty" and "repetition_penalty" not in settings.given_flags(config)
    if default_alpha and any(hasattr(model, "encoder") for model in models):
        logger.warning(
            f"the default --repetition-penalty {settings.DEFAULT_ALPHA} suits open-ended text, and is usually "
            "too strong for an encoder-decoder model: try 1.05"
        )
    if not options["normalize_scores"] and options["len_penalty"] != 1:
        logger.warning(f"--lenpen {options['len_penalty']:g} has no effect with --unnormalized")
    commands.report_at_end(generator)
    return generator


def build_search(tgt_dict: Any, config: Any) -> BeamSearch:
    given = settings.given_flags(config)
    name = given["search"]
    penalty = Penalty(
        given.get("repetition_penalty", settings.DEFAULT_ALPHA if name == "penalty" else 1.0),
        given.get("penalty_window", settings.DEFAULT_WINDOW),
        given.get("penalty_target_len"),
        given.get("penalty_space", settings.DEFAULT_SPACE),
    )
    is_on = name == "penalty" or "repetition_penalty" in given or "penalty_target_len" in given
    common: dict[str, Any] = {"penalty": penalty if is_on else None}
    p = given.get("search_p", settings.DEFAULT_P)
    if getattr(config, "sampling", False):
        common["seed"] = getattr(config, "seed", None)
        for flag in _RIVALS.keys() & given.keys():
            return _RIVALS[flag](tgt_dict, given[flag], **common)
        top_k, top_p = map(settings.truncation(config).get, ("sampling_topk", "sampling_topp"))
        return SamplingSearch(tgt_dict, top_k, top_p, **common)
    if name == "contrastive":
        return ContrastiveSearch(tgt_dict, given.get("contrastive_alpha", settings.DEFAULT_CONTRASTIVE_ALPHA), **common)
    if name == "p-exact":
        return PExactSearch(tgt_dict, p, given.get("search_scores", settings.DEFAULT_SCORES), **common)
    if name == "dynamic-beam":
        return DynamicBeamSearch(tgt_dict, p, **common)
    if name == "penalty":
        return PenaltySearch(tgt_dict, **asdict(penalty))
    return BeamSearch(tgt_dict, **common)
