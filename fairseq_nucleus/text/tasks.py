"""The task at the start of a source, which tells a model such as T5 what to do with the rest."""

from __future__ import annotations

import locale
import re
from contextlib import suppress
from functools import lru_cache

from ..conventions import Conventions
from ..errors import NucleusError
from ..extras import import_extra
from ..languages import Pair, languages_of, source_language
from ..settings.decode import DecodeSettings

ASKS_TO_TRANSLATE = re.compile("translat|\u7ffb\u8bd1", re.IGNORECASE)  # Hunyuan-MT is also asked in Chinese.
_LANGUAGE_TAG = r">>\w+<<|<2\w+>|__\w+__"
_ANY_TRANSLATION = r"translate(?:\s+[\w-]+){0,3}\s+(?:in)?to(?:\s+[\w-]+){1,2}\s*:"
# T5's config lists only some of its tasks. The others look like "cola sentence:" and "question:".
_UNLISTED_TASK = re.compile(r"[a-z][a-z0-9 _-]{0,40}:")


class Tasks:
    def __init__(self, model: Conventions) -> None:
        tasks = [_in_any_spelling(prefix) for prefix in model.prefixes]
        if not (model.translates or model.continues):
            tasks.append(_ANY_TRANSLATION)
        self._tasks = re.compile(rf"(?:{'|'.join([*tasks, _LANGUAGE_TAG])})\s*", re.IGNORECASE)

    def at_start_of(self, text: str) -> str:
        """One of the model's prefixes however it is spelt, another translation, or the tag of a target language."""
        found = self._tasks.match(text)
        return found[0] if found else ""

    def is_named_by(self, text: str) -> bool:
        return bool(self.at_start_of(text) or _UNLISTED_TASK.match(text))


def _in_any_spelling(prefix: str) -> str:
    return r"\s*".join(map(re.escape, re.findall(r"\w+|\S", prefix)))


def task_with_settings(model: Conventions, text: str) -> str:
    """The prefix that `text` begins with, of those for which the model stores settings."""
    found = (task for task in model.task_settings if re.match(_in_any_spelling(task), text, re.IGNORECASE))
    return next(found, "")


def languages_for(model: Conventions, settings: DecodeSettings, task: str) -> Pair:
    """The codes of the source's language and the target's, where the `task`, a template or the model names them."""
    told = (model.template.instruction if model.template else "") + settings.sources.source_prefix + task
    source, target = (name and locale.normalize(name) for name in languages_of(told, None, None))
    with suppress(NucleusError):  # A library is missing.
        own_target = source_language((model.target.language, None), None)
        return language_code(model.written_in or source), language_code(target or own_target)
    return None, None


@lru_cache(256)
def language_code(name: str | None) -> str | None:
    """Such as de, for a language that is spelt as any model or file does: de, deu_Latn, de_DE or de-AT."""
    if not name:
        return None
    langcodes, tag = import_extra("langcodes", "telling languages apart"), re.split("[-_.@]", name)[0]
    return langcodes.Language.get(tag).prefer_macrolanguage().language if langcodes.tag_is_valid(tag) else None
