"""Text in fairseq's commands, which have only tokens: what they will print, and --glossary and --ban on that."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from fairseq.data import data_utils, encoders

from ..backports import cache, removeprefix, removesuffix
from ..errors import SettingsError
from ..languages import languages_of
from ..metrics.suspects import TRANSLATION_TASK
from ..models.folders.manifest import ModelManifest
from ..rules.requirements import GOES_ON, WORD_START, Required, Speller
from ..rules.word_lists import load_bans, load_glossary, unused_glossary
from ..settings.option import refuse_without
from ..settings.search import WORD_LISTS, RuleSettings
from .patching import assigned

logger = logging.getLogger("fairseq_nucleus")


_SYMBOLS_TRIED = 1000


class Printer(NamedTuple):
    """Between a text and its symbols, which have spaces between them."""

    text_of: Callable[[str], str] = str
    symbols_of: Callable[[str], str] = str  # It is the source's tokenizer, and so only a guess for the target.


_printer: ContextVar[Printer] = ContextVar("printer", default=Printer())  # noqa: B039  (It cannot change.)
current_printer = _printer.get


def printed_by(printer: Printer) -> AbstractContextManager[None]:
    return assigned(_printer, printer)


def command_printer(cfg: Any) -> Printer:
    """The text as fairseq-generate and fairseq-interactive print it on their D- lines."""
    coders = cache(lambda: list(filter(None, [encoders.build_bpe(cfg.bpe), encoders.build_tokenizer(cfg.tokenizer)])))

    def text_of(symbols: str) -> str:
        text = data_utils.post_process(symbols, cfg.common_eval.post_process)
        for coder in coders():
            text = coder.decode(text)
        return text

    def symbols_of(text: str) -> str:
        for coder in reversed(coders()):
            text = coder.encode(text)
        return text

    return Printer(text_of, symbols_of)


def hub_printer(hub: Any) -> Printer:
    return Printer(
        lambda symbols: hub.detokenize(hub.remove_bpe(symbols)), lambda text: hub.apply_bpe(hub.tokenize(text))
    )


class WordLists:
    def __init__(self, settings: RuleSettings, task: Any, printer: Printer) -> None:
        words, config = task.target_dictionary, getattr(task, "cfg", None) or getattr(task, "args", None)
        pair = (getattr(config, name, None) for name in ("source_lang", "target_lang"))
        languages = languages_of(ModelManifest.of_data(getattr(task, "cfg", None)).source_prefix, *pair)
        self._glossary, self._has_term = load_glossary(settings.glossary, languages), False
        self.settings, self.bans = settings, load_bans(settings.ban)
        symbols = [words[token] for token in range(words.nspecial, min(len(words), _SYMBOLS_TRIED))]
        printed = printer.text_of(" ".join(symbols))
        if (
            WORD_START in printed
            or f"{GOES_ON} " in printed
            or (len(symbols) > 100 and re.fullmatch(r"[\d ]+", printed))
        ):
            refuse_without("whole words: add --post-process or --bpe", settings.explicit(*WORD_LISTS))
        self._spell = Speller(
            lambda text: list(map(words.index, printer.symbols_of(text).split())),
            lambda tokens: printer.text_of(words.string(tokens)),
            words,
        )

    def required_by(self, source: str) -> list[Required]:
        terms = self._glossary.terms_in(source)
        self._has_term |= bool(terms)
        return [Required.of(term, self._spell) for term in terms]

    def log_if_unused(self) -> None:
        if self.settings.glossary and not self._has_term:
            logger.warning(unused_glossary(self.settings.glossary))


def source_reader(task: Any, printer: Printer) -> Callable[[Sequence[int]], str]:
    """From a source's tokens to its text, without its template, or the task that T5 is told before it."""
    words = task.source_dictionary
    if words is None:
        raise SettingsError(
            f"a glossary, or a utility that takes the source, needs text, and {type(task).__name__} has none"
        )
    manifest = ModelManifest.of_data(getattr(task, "cfg", None))
    tasks = [prefix.strip() for prefix in (manifest.source_prefix, *manifest.prefixes)]
    before, after = manifest.around_source

    def read(tokens: Sequence[int]) -> str:
        text = removesuffix(removeprefix(printer.text_of(words.string(tokens)).strip(), before), after).strip()
        found = TRANSLATION_TASK.match(text)
        return text[max([found.end() if found else 0, *(len(one) for one in tasks if text.startswith(one))]) :].strip()

    return read
