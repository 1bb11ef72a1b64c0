"""A model under one call's settings: tokenized lines become requests, and their results become records."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils

from ..engine.alignment import replace_unknowns
from ..engine.building import build_rules, build_search, check_models, labels_of
from ..engine.params import SearchParams
from ..engine.request import Hypothesis, Request
from ..engine.shared import SharedEngine
from ..errors import InputError
from ..files.digests import Snapshot
from ..metrics.phrases import Phrases
from ..model import Model, special_tokens
from ..plugin.user_dirs import import_user_dir
from ..rules.requirements import Requirements
from ..rules.stops import Stops
from ..rules.word_lists import load_bans
from ..runner.interface import Source
from ..settings.decode import DecodeSettings
from .choosing import Chooser
from .defaults import for_retrying, named_files, with_defaults, with_higher_limit
from .overrides import for_reasoning, with_absolute_paths
from .placeholders import restore, with_stand_ins
from .reading import OutputReader
from .reasoning_tags import ReasoningReader
from .records import NbestEntry, Record
from .rescoring import Target, target_ids
from .second_tries import EndsWhenStuck, Remedy
from .source_line import SourceLine
from .sources import SourceEncoder
from .splitting import SentenceSplitter
from .tasks import languages_for
from .text_defaults import log_treatments, with_switches, with_text_defaults
from .work import Decode, FailedTry


class Pipeline:
    """The `settings` are complete, with all defaults. Files that the `earlier` snapshot has keep its stamps."""

    def __init__(self, model: Model, settings: DecodeSettings, earlier: Snapshot | None = None) -> None:
        self.model, self.conventions, self.settings = model, model.conventions, settings
        self.asked = settings  # what the user set, where `of` has added the defaults
        self.chooser = Chooser(model, settings) if settings.output.reranking.rerank else None
        of_chooser = self.chooser.files if self.chooser else []
        self.files = Snapshot([*model.files, *map(Path, named_files(settings).values()), *of_chooser], earlier)
        if (language := settings.output.split_language) or settings.output.split_sentences:
            SentenceSplitter(language)  # An unknown language or a missing library shows at once.
        self._params: dict[tuple[str, Remedy | None], SearchParams] = {}  # by a line's task, and its second try

    @classmethod
    def open(cls, name: str | os.PathLike[str], values: dict[str, Any], for_text: bool = False) -> Pipeline:
        """From a model's name, and keywords as `decode` takes them. It loads no weights yet."""
        import_user_dir(values.get("user_dir"))  # Its searches and rules have settings of their own.
        asked = DecodeSettings.read(with_switches(values))
        return cls.of(Model(name, asked, chats=for_text, is_earlier_run=not for_text), asked, for_text)

    @classmethod
    def of(cls, model: Model, asked: DecodeSettings, for_text: bool, earlier: Snapshot | None = None) -> Pipeline:
        """With the model's own settings, and only if it is `for_text` with the defaults of `text_defaults.py`."""
        settings = with_text_defaults(asked, model.folder) if for_text else with_defaults(asked, model.folder)
        pipeline = cls(model, settings, earlier)
        pipeline.asked = asked
        return pipeline

    @property
    def protected(self) -> list[Path]:
        """The files that no output may replace: the model's, and those that the settings name."""
        return [*self.files.paths, *self.model.parts(), *(self.chooser.protected if self.chooser else ())]

    def portable_values(self) -> dict[str, Any]:
        """With `model.path`, these keywords open the same pipeline from any folder."""
        return with_absolute_paths(self.asked.explicit(), self.model.folder)

    def encoder(self) -> SourceEncoder:
        return SourceEncoder(self.conventions, self.settings, needs_task=self.settings.by_default.apply)

    def load(self) -> Pipeline:
        """Load the weights and build the search, unless that is done."""
        if not self.model.networks:
            self.model.load(self.settings)
            self.files.check_unchanged()
        if not self._params:
            self._engine = self.model.engine_for(self.settings.searching.generator)
            self._replacements = _load_replacements(self.settings.searching.replace_unk)
            self._engine.compute(lambda: self._params_for("", None))
            log_treatments(self.settings.by_default)
        return self

    @property
    def engine(self) -> SharedEngine:
        return self.load()._engine

    @property
    def params(self) -> SearchParams:
        return self.load()._params["", None]

    def settings_for(self, task: str) -> DecodeSettings:
        """A line that begins with a task gets the settings that the model stores for it."""
        return self.settings.by_default.by_task.get(task, self.settings)

    def _params_for(self, task: str, remedy: Remedy | None) -> SearchParams:
        key = task if task in self.settings.by_default.by_task else "", remedy
        if key in self._params:
            return self._params[key]
        settings = self.settings_for(task)
        if remedy is not None:
            settings = for_retrying(settings) if remedy is Remedy.PENALTY else with_higher_limit(settings)
        return self._params.setdefault(key, self._new_params(settings))

    @cached_property
    def _reasoning_params(self) -> SearchParams:
        return self._new_params(for_reasoning(self.settings), writes="reasoning")

    @cached_property
    def reasoning_reader(self) -> ReasoningReader:
        return ReasoningReader(self.conventions)

    def _new_params(self, settings: DecodeSettings, **labels: str) -> SearchParams:
        searching, networks, words = settings.searching, self.model.networks, self.conventions.target.dictionary
        check_models(networks, searching)
        search, common = build_search(networks, words, searching)
        return SearchParams(
            networks,
            words,
            search,
            replace(common, trace=None),  # The trace is written with the output, in the input's order.
            special_tokens(networks[0], self.conventions),
            self.model.fused,
            self.conventions.text_of,
            build_rules(words, searching.rules),
            {**labels_of({**searching.rules.explicit(), **settings.control.explicit()}), **labels},
        )

    def batches(self, sources: list[SourceLine]) -> Iterator[list[SourceLine]]:
        """Long sources come first, so that a lack of memory shows early, and short ones fill the pool at the end."""
        running = self.settings.running
        ordered, start = sorted(sources, key=lambda source: -len(source.tokens)), 0
        while start < len(ordered):
            size = running.batch_size or len(ordered)
            if running.max_tokens:
                size = max(1, min(size, running.max_tokens // max(1, len(ordered[start].tokens))))
            yield ordered[start : start + size]
            start += size

    @property
    def bans(self) -> Phrases | None:
        return load_bans(self.settings.searching.rules.ban)

    def request(self, need: Decode, of_its_batch: dict[str, Any]) -> Request:
        """The requests of one batch get the same empty dictionary."""
        line, usual, bans = need.source, self.params, None if need.source.is_reasoning else self.bans
        loop_rules = [EndsWhenStuck(line.input, usual.text_of_tokens)] if self.settings.by_default.ends_loops else []
        required = line.constraints.required
        params = self._reasoning_params if line.is_reasoning else self._params_for(line.task, need.remedy)
        request = params.request(
            line.id,
            f"line {line.line_id + 1:,}",
            Source(usual.tokens.tagged(line.tokens), of_its_batch, encodings=line.encodings),
            len(line.tokens),
            prompt=line.tokens if self.conventions.continues else None,
            forced=line.constraints.forced,
            requirements=Requirements(required, bans) if bans or required else None,
            own_rules=[*loop_rules, *need.rules],
            stops=self._stops(line),
            source_text=line.input.text,
            seed=line.seed,
            draft=line.draft,
        )
        if line.most_tokens is not None:
            request.limit = min(request.limit, line.most_tokens)
        if line.origin is not None and line.origin.beginning:  # The limit counts only the tokens that follow it.
            positions = min(network.max_decoder_positions() for network in self.model.networks)
            request.limit = min(request.limit + len(request.forced), positions - request.prefill)
        if need.least:
            request.least = max(request.least, need.least + request.params.tags)
        return request

    def _stops(self, source: SourceLine) -> Stops:
        return Stops(() if source.is_reasoning else self.settings.control.stop, len(source.constraints.beginning))

    def record(self, source: SourceLine, request: Request) -> Record:
        nbest = [self._output(source, request.params, hypothesis) for hypothesis in request.hypotheses]
        return Record(text=nbest[0].text, score=nbest[0].score, nbest=nbest, trace=request.trace)

    def _output(self, source: SourceLine, params: SearchParams, hypothesis: Hypothesis) -> NbestEntry:
        conventions, tokens, extras = self.conventions, hypothesis.tokens, hypothesis.extras
        words = conventions.target.dictionary
        source_symbols = [conventions.source.dictionary[i] for i in conventions.source.before] + source.symbols
        if self._replacements is None:
            symbols = params.symbols_of(tokens)
        else:
            symbols = replace_unknowns(
                torch.tensor(tokens), source_symbols, extras["alignment"], self._replacements, words, params.hidden
            )
        text = self._stops(source).cut(conventions.text_of(symbols))
        if not conventions.is_open_ended:
            text = restore(text.rstrip(), source.constraints.placeholders)
        output = NbestEntry(text, float(np.float32(hypothesis.score)), list(tokens), agreement=extras.get("agreement"))
        output.model_score = float(np.float32(hypothesis.model_score))
        if kind := self.settings.searching.generator.print_alignment:
            number = int if kind == "hard" else float
            output.source_symbols, output.symbols = source_symbols, [words[i] for i in tokens[:-1]]
            output.alignment = [list(map(number, row)) for row in extras["alignment"]]
        return output

    def tokens_of_output(self, source: SourceLine, text: str) -> list[int]:
        """For a text that no search wrote. As a hypothesis's tokens do, they have the end, and no language's tag."""
        ids = target_ids(self.conventions, with_stand_ins(text, source.constraints.placeholders))
        target = Target.of(self.conventions, ids, force_bos=False)
        return target.tokens[target.forced :]

    def entry_of(self, text: str, tokens: list[int], lprobs: list[float]) -> NbestEntry:
        """Such a text, with the score that the search would have given it."""
        score = sum(lprobs) / (len(tokens) + self.params.tags) ** self.params.length_power
        return NbestEntry(text, score, tokens, model_score=sum(lprobs))

    def settled_text(self, source: SourceLine, tokens: tuple[int, ...]) -> str:
        """What the record's text begins with, if its best hypothesis begins with `tokens`."""
        # A second try or --rerank may replace all of it, and placeholders and terms are put in only at the end.
        if self.settings.output.retry_loops or self.chooser or source.constraints.placeholders or source.input.terms:
            return ""
        replaces_unknown = self._replacements is not None or self.settings.by_default.mends
        if replaces_unknown and (unk := self.conventions.target.dictionary.unk()) in tokens:
            tokens = tokens[: tokens.index(unk)]  # Its replacement waits for the whole output.
        return self._stops(source).settled(self.conventions.settled_text_of(self.params.symbols_of(tokens)))

    @cached_property
    def _own_encoder(self) -> SourceEncoder:
        """For texts that are no lines of the input, and so are not counted."""
        return SourceEncoder(self.conventions, self.settings)

    @cached_property
    def reader(self) -> OutputReader:
        return OutputReader(self.model, self.settings, self._own_encoder)

    def reworded(self, source: SourceLine, text: str) -> SourceLine:
        try:
            return self._own_encoder.reworded(source, text)
        except InputError as error:
            raise FailedTry from error

    def beginning_with(self, source: SourceLine, text: str) -> SourceLine | None:
        """The source, with an output that is forced to begin with this text. None if the model cannot write that."""
        with suppress(InputError):
            finder = self._own_encoder.finder_of_beginnings
            beginning, forced = finder.beginning_with(with_stand_ins(text, source.constraints.placeholders))
            return source._replace(constraints=source.constraints._replace(beginning=beginning, forced=forced))
        return None

    def languages(self, source: SourceLine) -> tuple[str | None, str | None]:
        return languages_for(self.conventions, self.settings, source.lead)

    def penalty_under(self, source: SourceLine, remedy: Remedy | None) -> float:
        penalty = self._params_for(source.task, remedy).search.penalty
        return penalty.alpha if penalty else 1.0


def _load_replacements(path: str | None) -> dict[str, str] | None:
    try:
        return utils.load_align_dict(path)
    except (IndexError, UnicodeError):
        raise InputError(f"--replace-unk needs two words of text on each line, which {path} does not have") from None
