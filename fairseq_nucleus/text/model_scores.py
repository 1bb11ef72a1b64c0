"""A model as one of a reranker's scores: its log-probability of a candidate, or of the source given that."""

from __future__ import annotations

import argparse
import logging
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NoReturn

from ..backports import zip
from ..errors import InputError, NucleusError, SettingsError
from ..files.lines import Line
from ..languages import Pair, are_different
from ..model import Model
from ..settings.decode import DecodeSettings
from ..settings.flags import add_flags, parsed
from ..settings.option import as_words
from ..settings.rerank import MODEL_FLAGS, model_flags
from .overrides import with_absolute_paths
from .rescoring import Rescorer, SourceAndTarget, Target, target_ids
from .sources import SourceEncoder
from .tasks import language_code
from .text_defaults import with_text_defaults

logger = logging.getLogger("fairseq_nucleus")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(message)


def model_and_flags(text: str, folder: Path | None) -> tuple[str, dict[str, Any]]:
    """From a model's name with any flags of its own. A model that lies in the `folder` is found there."""
    name, *flags = re.split(r"\s+(?=--?[a-z])", text.strip(), maxsplit=1) if not os.path.exists(text) else [text]
    parser = _Parser(add_help=False, allow_abbrev=False)
    add_flags(parser, model_flags())
    try:
        values = parsed(parser.parse_args(shlex.split("".join(flags))), MODEL_FLAGS)
    except ValueError as error:  # shlex's, for an open quotation mark
        raise SettingsError(str(error)) from None
    return str(folder / name) if folder is not None and (folder / name).exists() else name, values


class ModelScore:
    """It opens the model at once, and loads the weights on first use.

    Args:
        name: of the score, such as reverse or forward2, which says how the model is used.
        text: the model's name, with any flags of its own.
        shared: keywords of `decode` for it, which its own flags overrule.
        folder: that of the weights file, if the file named it.
        peers: other models of the run. It shares the weights of one that has the same checkpoints.
    """

    def __init__(
        self, name: str, text: str, shared: dict[str, Any], folder: Path | None, peers: Sequence[Model]
    ) -> None:
        self.name, self.kind, self._is_from_file = name, name.rstrip("0123456789"), folder is not None
        self._label = f"the weights file's {name} model" if self._is_from_file else f"--{self.kind}"
        with self._named_in_errors():
            origin, own = model_and_flags(text, folder)
            self._values = {**shared, **own}
            asked = DecodeSettings.read({**self._values, "raw": True})
            self.model = Model(origin, asked, chats=self.kind != "lm")
            self._settings = with_text_defaults(asked, self.model.folder)
            if self.kind == "lm" and not self.model.conventions.continues:
                raise SettingsError(f"{origin} is not a language model: give it as --forward")
        self._origin = os.path.abspath(origin) if os.path.exists(origin) else origin
        self._peer = next((peer for peer in peers if _networks_of(peer) == _networks_of(self.model)), None)
        self._counts: Counter[str] = Counter()  # of pairs

    def portable_text(self) -> str:
        """For the weights file: it names the same model, in the same direction, from any folder."""
        values = {name: value for name, value in self._values.items() if name in MODEL_FLAGS}
        return " ".join([self._origin, *map(shlex.quote, as_words(with_absolute_paths(values, self.model.folder)))])

    def check_languages(self, languages: Pair) -> None:
        """Refuse a model that would read the run's sources and candidates as text of other languages."""
        model = self.model.conventions
        own, expected = (model.source.language, model.target.language), languages
        if self.kind == "reverse":
            expected = languages[1], languages[0]
        if model.translates and any(map(_is_other_language, own, expected)):
            raise SettingsError(
                f"{self._label} translates from {own[0]} to {own[1]}, but this run needs one "
                f"from {expected[0] or 'its language'} to {expected[1] or 'its language'}"
            )

    def __call__(self, sources: Sequence[str], candidates: Sequence[str]) -> list[tuple[float, int] | None]:
        """Each pair's log-probability, with the number of tokens in it. A pair that is too long gets None."""
        given, written = (candidates, sources) if self.kind == "reverse" else (sources, candidates)
        if self.kind == "lm":
            given = [""] * len(written)
        with self._named_in_errors():
            pairs = self._pairs(given, written)
            found = iter(self._rescorer.lprobs([pair for pair in pairs if pair]))
        self._counts.update(all=len(pairs), long=pairs.count(None), unknown=sum(map(self._has_unknown, pairs)))
        each = (next(found)[pair[1].forced :] if pair else None for pair in pairs)
        return [None if lprobs is None else (sum(lprobs), len(lprobs)) for lprobs in each]

    def _has_unknown(self, pair: SourceAndTarget | None) -> bool:
        source, target = self.model.conventions.source.dictionary, self.model.conventions.target.dictionary
        return pair is not None and (source.unk() in pair[0] or target.unk() in pair[1].tokens)

    def log_counts(self) -> None:
        total, long, unknown = (self._counts[kind] for kind in ("all", "long", "unknown"))
        if long:
            logger.warning(
                f"{long:,} of {total:,} pairs are too long for the {self.name} model, so they lack its score and come "
                "last. To cut what it reads, add --truncate inside the quotes around its name"
            )
        if unknown:
            logger.warning(
                f"{unknown:,} of {total:,} pairs have text that the {self.name} model lacks, which is scored as <unk>"
            )

    def _pairs(self, given: Sequence[str], written: Sequence[str]) -> list[SourceAndTarget | None]:
        model, force_bos = self.model.conventions, self._settings.searching.generator.force_bos
        encoder = SourceEncoder(model, self._settings, needs_task=True)
        keeps_spaces = model.is_open_ended and self.kind != "lm"  # They say how a continuation joins its prompt.

        @lru_cache(None)
        def source_of(text: str) -> list[int] | None:
            try:
                return encoder(Line(text if keeps_spaces else text.strip())).tokens
            except InputError:
                return None

        @lru_cache(None)
        def target_of(text: str) -> Target:
            return Target.of(model, target_ids(model, text if keeps_spaces else text.strip()), force_bos)

        pairs = zip(map(source_of, given), map(target_of, written), strict=True)
        return [None if one is None or self._rescorer.problem(one, other) else (one, other) for one, other in pairs]

    @cached_property
    def _rescorer(self) -> Rescorer:
        model = self.model
        if self._peer is not None:
            model.networks = self._peer.load().networks
        sides = model.conventions.source.language, model.conventions.target.language
        direction = f", from {sides[0]} to {sides[1]}" if model.conventions.translates else ""
        logger.info(f"scoring {self.name} with {self._origin}{direction}")
        return Rescorer(model.load(), int8=self._settings.searching.generator.int8)

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except NucleusError as error:
            text = f"{self._label}: {error}"
            if self._is_from_file and "--trust-checkpoint" in text:
                text += f", and name the model yourself with rerank's --{self.kind}"
            raise type(error)(text) from None


def _networks_of(model: Model) -> list[Any]:
    """All that decides which networks it loads."""
    folder = model.folder
    return [*(path.resolve() for path in folder.checkpoints), *(one.dictionary for one in folder.vocabularies)]


def _is_other_language(one: str | None, other: str | None) -> bool:
    """Models spell a language in their own ways, as es and spa_Latn."""
    return are_different(one, other) and (language_code(one) or one) != (language_code(other) or other)
