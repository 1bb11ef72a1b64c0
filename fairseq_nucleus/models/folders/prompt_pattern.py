"""The text of --prompt-template, with a source, the languages' names and a record's fields in place of its braces."""

from __future__ import annotations

import re
from collections.abc import Callable

from ...conventions import FieldReader
from ...errors import InputError, SettingsError
from ...extras import import_extra
from ...settings.model import SOURCE_FIELD, ModelSettings
from ...settings.option import flag

# The groups are a backslash that makes the braces plain text, and the name. Double braces are plain text too.
_BRACES = re.compile(r"\{source\}|(\\?)(?<!\{)\{(?!source\})(\w[\w .-]*)\}")
# The setting that each of these names stands for.
_LANGUAGES = {f"{role}_{word}": f"{role}_lang" for role in ("source", "target") for word in ("lang", "language")}


def names_languages(settings: ModelSettings) -> bool:
    return any(name in _LANGUAGES for escape, name in _BRACES.findall(settings.prompt_template or "") if not escape)


class PromptPattern:
    """`marked` tells the markers in the pattern's own text from the same characters in what is filled in."""

    def __init__(self, settings: ModelSettings, marked: Callable[[str], str]) -> None:
        text, self._braces = settings.prompt_template or SOURCE_FIELD, _BRACES
        if settings.is_earlier_run:
            self._braces = re.compile(r"\{source\}()()")
        else:
            text = _with_line_breaks(text)
        self.text, self._marked_text = text, marked(text)
        names = [name for escape, name in self._braces.findall(text) if name and not escape]
        codes = {name: getattr(settings, _LANGUAGES[name]) for name in names if name in _LANGUAGES}
        self._languages = {name: _language_name(code) for name, code in codes.items() if code}
        self.fields = [name for name in names if name not in self._languages]

    def filled(self, source: str, read_field: FieldReader | None) -> str:
        """It takes one pass, so braces in the source and in the fields are only text."""

        def value(found: re.Match[str]) -> str:
            escape, name = found.groups()
            if not name:
                return source
            if escape:
                return found[0][1:]
            text = self._languages.get(name) or (_field(name, read_field) if read_field else None)
            return found[0] if text is None else text

        return self._braces.sub(value, self._marked_text)


def _field(name: str, read_field: FieldReader) -> str | None:
    """None if the line is no record, so that the braces are plain text."""
    remedy = f"add {flag(_LANGUAGES[name])}" if name in _LANGUAGES else f"if the braces are text, write \\{{{name}}}"
    try:
        text = read_field(name)
    except InputError as error:
        raise InputError(f"{error}: {remedy}") from None
    if text is None and name in _LANGUAGES:
        raise SettingsError(f"--prompt-template has {{{name}}}: {remedy}")
    return text


def _language_name(code: str) -> str:
    """In English, such as "Portuguese (Brazil)" for pt-BR. What is no code is a name already."""
    langcodes = import_extra("langcodes", "naming a language")
    if not (code[0].islower() and langcodes.tag_is_valid(code)):
        return code
    import_extra("language_data", "naming a language")
    return str(langcodes.Language.get(code).simplify_script().display_name())


def _with_line_breaks(pattern: str) -> str:
    r"""A shell passes \n on as two characters. Whoever could write a real line break means those as they are."""
    if "\n" in pattern:
        return pattern
    return re.sub(r"(\\?)(\\n)", lambda found: found[2] if found[1] else "\n", pattern)
