"""The user's settings over the model's own, checked as a whole."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .. import devices
from ..errors import InputError, SettingsError
from ..files.weights import Weights
from ..models.folders.model_folder import ModelFolder
from ..settings.decode import DEFAULT_SEARCH, MAX_TOKENS, DecodeSettings, TextDefaults, TextSearchSettings
from ..settings.option import flag, refuse_with, refuse_without
from ..settings.registry import REGISTRY
from ..settings.search import WORD_LISTS, ListInMemory

RETRY_PENALTY = 1.3
RETRY_TOKENS_PER_SOURCE_TOKEN = 3
_ASKING_FOR_TERMS = ("glossary", "terms_field", "keep_placeholders", "keep")


def with_defaults(asked: DecodeSettings, model: ModelFolder, base: Mapping[str, Any] | None = None) -> DecodeSettings:
    """The settings that were `asked` for, over a `base`, which is by default what the model stores."""
    conventions, running = model.conventions, asked.running
    conventions.tokens.check()
    if conventions.continues:
        refuse_without(
            "a model with a source", asked.explicit("force_bos", "print_alignment", "replace_unk", "match_source_len")
        )
    else:
        refuse_without("a language model", asked.explicit("max_total_len", "min_total_len", "penalty_skips_prompt"))
    if conventions.is_open_ended:
        of_tasks = asked.explicit("split_sentences", "translates", *_ASKING_FOR_TERMS)
        refuse_without("a model with a source, or else --chat or --prompt-template", of_tasks)
    ours = {"search": DEFAULT_SEARCH, "seed": 1, "buffer_size": max(asked.output.buffer_size, running.batch_size or 0)}
    if asked.output.words:
        ours["output_format"] = "jsonl"
    if not running.batch_size:
        ours["max_tokens"] = MAX_TOKENS
    of_the_model = own_defaults(
        conventions.defaults if base is None else base, asked.searching.search or DEFAULT_SEARCH
    )
    values = {**ours, **TextSearchSettings.read(of_the_model).explicit(), **asked.explicit()}
    _give_way(values, asked.searching)
    searching = TextSearchSettings.pick(values)
    if asked.output.reranking.rerank:
        values.update(_candidates(asked, searching))
    elif searching.samples:
        values.update({"beam": searching.samples, **asked.explicit("beam")})
    elif searching.draws:
        samples = asked.explicit().get("beam", asked.searching.generator.nbest)
        values.update({"beam": samples, "nbest": samples, **asked.explicit("nbest")})
    settings = DecodeSettings.read(values)
    _check(settings, len(model.checkpoints))
    return settings


def _candidates(asked: DecodeSettings, searching: TextSearchSettings) -> dict[str, int]:
    """--beam and --nbest under --rerank. By default there are as many candidates as its weights were tuned on."""
    named, usual = asked.explicit("beam", "nbest"), searching.samples or searching.generator.beam_size
    wanted = named.get("nbest") or Weights.read(str(asked.output.reranking.rerank)).nbest or usual
    beam = named.get("beam") or searching.samples or (wanted if searching.draws else max(wanted, usual))
    nbest = named.get("nbest") or (beam if searching.draws and not searching.samples else min(wanted, beam))
    if nbest < 2:
        raise SettingsError("--rerank needs candidates to choose from: give --beam and --nbest of at least 2")
    return {"beam": beam, "nbest": nbest}


def own_defaults(stored: Mapping[str, Any], search: str) -> dict[str, Any]:
    """A stored beam of 1 asks for greedy search. It would leave a search that prunes nothing to choose among."""
    prunes = REGISTRY[search].sampling == "refused"
    return {name: value for name, value in stored.items() if not (prunes and (name, value) == ("beam", 1))}


def _give_way(values: dict[str, Any], asked: TextSearchSettings) -> None:
    """Change those of the model's own settings in `values` that stand against the user's."""
    if asked.no_force_bos:
        refuse_with("no_force_bos", asked.explicit("force_bos"))
        values.pop("force_bos", None)
    for total, others in (
        ("max_total_len", ("max_new_tokens", "max_len_a", "max_len_b")),
        ("min_total_len", ("min_len",)),
    ):
        if asked.explicit(*others) and not asked.explicit(total):
            values.pop(total, None)
    if asked.explicit("max_total_len") and not asked.explicit("max_len_b"):
        values["max_len_b"] = values["max_total_len"]
    if asked.generator.match_source_len:
        refuse_with("match_source_len", asked.explicit("max_new_tokens", "max_len_a", "max_len_b", "min_len"))
    if asked.max_new_tokens:
        refuse_with("max_new_tokens", asked.explicit("max_len_a", "max_len_b"))
        values.update(max_len_a=0, max_len_b=asked.max_new_tokens + values.get("force_bos", False))
        if asked.generator.min_len > values["max_len_b"]:
            raise SettingsError(
                f"--min-len must be at most --max-new-tokens ({asked.max_new_tokens}), got {asked.generator.min_len}"
            )
    if not asked.explicit("min_len") and not values.get("max_len_a") and {"min_len", "max_len_b"} <= values.keys():
        values["min_len"] = max(0, min(values["min_len"], values["max_len_b"]))
    if asked.generator.unnormalized and not asked.explicit("lenpen"):
        values.pop("lenpen", None)


def _check(settings: DecodeSettings, models: int) -> None:
    searching, running = settings.searching, settings.running
    searching.check()
    searching.check_run(models, devices.choose(running.cpu).type == "cpu", running.is_half)
    searching.check_terms(settings.explicit(*_ASKING_FOR_TERMS))
    if settings.reading.field is None:
        refuse_without("JSON Lines, with --field", settings.explicit("terms_field", "target_prefix_field"))
    if not settings.output.keep_fields:
        refuse_without("--keep-fields", settings.explicit("output_field"))
    elif not settings.explicit("field", "column"):
        raise SettingsError("--keep-fields needs records or rows, with --field or --column")
    elif settings.reading.column is not None and settings.output.output_format == "jsonl":
        raise SettingsError("--keep-fields writes a table as a table, which has no place for --output-format jsonl")
    if settings.output.retry_loops:
        for_retrying(settings).searching.check()
    if settings.output.output_format != "jsonl":
        lists = searching.generator.nbest > 1 and not settings.output.reranking.rerank
        unprinted = searching.explicit("nbest" if lists else "print_alignment")
        unprinted.update(settings.explicit("words"))
        refuse_without("--output-format jsonl, since text has one output a line and no more", unprinted)
    for name, path in named_files(settings).items():
        if not os.path.isfile(path):
            raise InputError(f"{flag(name)} must be a file, got {path!r}")


def for_retrying(settings: DecodeSettings) -> DecodeSettings:
    """The same search, with a penalty that is stronger by `RETRY_PENALTY`."""
    chosen, values = settings.searching.chosen, settings.explicit()
    if not (chosen.takes_penalty or "repetition_penalty" in chosen.settings):
        raise SettingsError(f"--retry-loops needs a search whose constructor takes **common, unlike {chosen.name}")
    alpha = settings.in_effect()["repetition_penalty"]
    values["repetition_penalty"] = round(alpha * RETRY_PENALTY, 6)
    if settings.by_default.spares_prompt and (chosen.takes_penalty or "penalty_skips_prompt" in chosen.settings):
        values["penalty_skips_prompt"] = True
    return replace(DecodeSettings.read(values), by_default=TextDefaults(ends_loops=settings.by_default.ends_loops))


def with_higher_limit(settings: DecodeSettings) -> DecodeSettings:
    return DecodeSettings.read({**settings.explicit(), "max_len_a": RETRY_TOKENS_PER_SOURCE_TOKEN})


def named_files(settings: DecodeSettings) -> dict[str, str]:
    """By their settings, the files that decide the results along with the model's."""
    named = settings.explicit("lm_path", "replace_unk", "rerank", *WORD_LISTS)
    return {name: path for name, path in named.items() if path and not isinstance(path, ListInMemory)}
