"""What `decode`, `TextDecoder` and `explain` do without being asked, and when each of those defaults steps aside.

They are for text. fairseq's commands, the hub interface and `sweep` measure a search, and get none of this.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..errors import NucleusError, SettingsError
from ..models.folders.model_folder import ModelFolder
from ..settings.decode import DEFAULT_SEARCH, DecodeSettings, TextDefaults
from ..settings.generator import PAPERS_ALPHA
from ..settings.option import refuse_with
from ..settings.registry import REGISTRY
from .defaults import for_retrying, with_defaults
from .splitting import SentenceSplitter
from .tasks import ASKS_TO_TRANSLATE, task_with_settings

logger = logging.getLogger("fairseq_nucleus")

MAX_ANSWER_TOKENS = 4096  # A chat's answer runs to the end of its turn. This only ends one that never would.
MILD_ALPHA = 1.05  # It costs a translation or a summary nothing: see docs/results.md.

SWITCHES = ("split_sentences", "keep_placeholders", "retry_loops", "chat", "sampling", "penalty_skips_prompt")
_JSON_LINES = (".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz")
_CHOOSING_A_SEARCH = (
    "search",
    "rerank",
    "sampling",
    "beam",
    "lenpen",
    "unnormalized",
    "diverse_beam_groups",
    "diversity_rate",
)
# With these, a user works on the model's own symbols, which must then reach it as they were given.
_OF_SYMBOLS = ("special_tokens", "post_process", "match_source_len")
_LIMITS = ("max_new_tokens", "max_len_a", "max_len_b", "max_total_len", "match_source_len")
_FAITHFUL_TASK = re.compile(f"{ASKS_TO_TRANSLATE.pattern}|summar", re.IGNORECASE)


def with_switches(values: Mapping[str, Any]) -> dict[str, Any]:
    """In Python, `chat=False` is --no-chat. Either of such a pair of settings puts None in the other's place.

    `template_arg` may be a dictionary there.
    """
    found = dict(values)
    for name in SWITCHES:
        if values.get(name) is False:
            found.update({name: None, f"no_{name}": True})
        elif name in values or values.get(f"no_{name}"):
            found = {name: None, f"no_{name}": None, **found}
    if isinstance(switches := values.get("template_arg"), Mapping):
        found["template_arg"] = tuple(f"{name}={json.dumps(value, default=str)}" for name, value in switches.items())
    if (found.get("system") is not None or found.get("template_arg")) and not found.get("no_chat"):
        found.update(chat=True, no_chat=None)
    return found


def is_named_json_lines(output: object) -> bool:
    return str(output).lower().endswith(_JSON_LINES)


def with_text_defaults(asked: DecodeSettings, model: ModelFolder) -> DecodeSettings:
    conventions = model.conventions
    for name in SWITCHES:
        if asked.explicit(f"no_{name}"):
            refuse_with(f"no_{name}", asked.explicit(name))
    if asked.opting_out.no_stored_settings:
        refuse_with("no_stored_settings", asked.explicit("preset"))
    if conventions.template is not None and conventions.template.is_chat:
        asked = DecodeSettings.read({**asked.explicit(), "chat": True})
    prefix = asked.sources.source_prefix or asked.model.prompt_template or ""
    settings = _for_task(asked, model, task_with_settings(conventions, prefix))
    if prefix or asked.opting_out.no_stored_settings:
        return settings
    by_task = {task: _for_task(asked, model, task) for task in conventions.task_settings}
    return replace(settings, by_default=replace(settings.by_default, by_task=by_task))


def _for_task(asked: DecodeSettings, model: ModelFolder, task: str) -> DecodeSettings:
    """Stored settings that do not go with the user's step aside, as a beam of 4 does for --nbest 5."""
    conventions, takes_stored = model.conventions, not asked.opting_out.no_stored_settings
    base = dict(conventions.defaults) if takes_stored else {}
    leaves_the_search = not asked.explicit(*_CHOOSING_A_SEARCH) and asked.searching.generator.nbest == 1
    if conventions.continues and leaves_the_search:
        base.setdefault("beam", 1)
    if asked.model.chat:
        base.setdefault("max_len_b", MAX_ANSWER_TOKENS)
    base.update(_penalty(asked, model))
    stored = dict(conventions.task_settings.get(task, {}))
    if conventions.continues and leaves_the_search and not (asked.opting_out.no_sampling or conventions.translates):
        stored.update(conventions.sampling)
    settings = None
    if stored and takes_stored:
        with suppress(SettingsError):
            settings = with_defaults(asked, model, {**base, **stored})
    settings = settings or with_defaults(asked, model, base)
    return replace(settings, by_default=_treatments(asked, settings, model))


def _penalty(asked: DecodeSettings, model: ModelFolder) -> dict[str, Any]:
    """An answer, a translation or a summary has to repeat words of its source, and often its own."""
    conventions, template = model.conventions, model.conventions.template
    search = REGISTRY[asked.searching.search or DEFAULT_SEARCH]
    alpha = search.settings.get("repetition_penalty")
    found: dict[str, Any] = {}
    is_told_to = template is not None and _FAITHFUL_TASK.search(template.instruction)
    is_faithful = not conventions.continues or conventions.translates or is_told_to
    if alpha is not None and alpha.default == PAPERS_ALPHA and is_faithful and not asked.opting_out.raw:
        found["repetition_penalty"] = MILD_ALPHA
    has_penalty = search.takes_penalty and asked.explicit("repetition_penalty")
    if (has_penalty or "penalty_skips_prompt" in search.settings) and _spares_the_prompt(asked, model):
        found["penalty_skips_prompt"] = True
    return found


def _spares_the_prompt(settings: DecodeSettings, model: ModelFolder) -> bool:
    conventions = model.conventions
    return conventions.continues and not (conventions.is_open_ended or settings.opting_out.no_penalty_skips_prompt)


def _treatments(asked: DecodeSettings, settings: DecodeSettings, model: ModelFolder) -> TextDefaults:
    """Which of splitting, protecting and mending apply. One that the user asks for is no default any more."""
    searching, conventions = settings.searching, model.conventions
    lists = searching.generator.nbest > 1 and not settings.output.reranking.rerank
    wants_details = lists or searching.generator.print_alignment

    def applies(name: str) -> bool:
        return not (settings.explicit("raw", name, f"no_{name}") or wants_details)

    reads_sentences = (conventions.translates or not conventions.continues) and not settings.explicit(*_OF_SYMBOLS)
    splits = applies("split_sentences") and reads_sentences and not settings.control.stop and _can_split()
    if settings.output.split_language and not (splits or settings.output.split_sentences):
        raise SettingsError(f"--split-language {settings.output.split_language} needs --split-sentences")
    found = TextDefaults(
        apply=True,
        splits=splits,
        protects=applies("keep_placeholders") and reads_sentences and _can_protect(settings),
        spares_prompt=_spares_the_prompt(settings, model),
        escapes_breaks=not settings.opting_out.raw,
    )
    may_mend = applies("mending") and not searching.draws
    retries = may_mend and applies("retry_loops") and _can_retry(replace(settings, by_default=found))
    return replace(
        found,
        retries=retries,
        mends=may_mend and searching.replace_unk is None and not settings.explicit(*_OF_SYMBOLS),
        finds_omissions=not (settings.opting_out.raw or wants_details or settings.control.stop),
        raises_limit=retries and not (conventions.continues or settings.explicit(*_LIMITS)),
        ends_loops=retries and settings.model.chat and not asked.explicit(*_LIMITS),
    )


def log_treatments(chosen: TextDefaults) -> None:
    """The signature describes only the search, so this says why a text may differ from that search's own."""
    named = {"splitting": chosen.splits, "protecting": chosen.protects, "mending": chosen.retries or chosen.mends}
    if used := [name for name, is_used in named.items() if is_used]:
        logger.info(f"where a line needs it: {', '.join(used)} (--raw turns this off)")


def _can_split() -> bool:
    with suppress(NucleusError):  # A library is missing.
        SentenceSplitter("en")
        return True
    return False


def _can_protect(settings: DecodeSettings) -> bool:
    """--replace-unk is another way to deal with what the model cannot read."""
    with suppress(SettingsError):
        settings.searching.check_terms({"keep_placeholders": True})
        return settings.searching.replace_unk is None
    return False


def _can_retry(settings: DecodeSettings) -> bool:
    with suppress(SettingsError):
        for_retrying(settings).searching.check()
        return True
    return False
