"""Text in, text out: one output for each input line. `fairseq-nucleus decode` is this, with flags for keywords."""

from __future__ import annotations

import os
import random
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

from ..corpus.resuming import takes_text_defaults
from ..documents.kinds import asks_for_lines, kind_of
from ..errors import InputError, SettingsError
from ..model import Model
from ..settings.decode import DecodeSettings
from ..settings.jobs import CorpusSettings
from ..settings.model import ModelSettings
from ..settings.option import flag, refuse_without
from ..settings.text import DocumentSettings
from ..text.decoding import Decoding, Window
from ..text.overrides import giving_way, with_absolute_paths
from ..text.pipeline import Pipeline
from ..text.text_defaults import is_named_json_lines, with_switches
from .awaiting import awaited_pieces, awaited_results
from .documents import run_documents
from .one_text import one_window, pieces, submitted
from .quiet import quietly
from .run import FileName, listed_lines, only_line, run

_NEED_RELOADING = ("path", "data_bin", "trust_checkpoint", "lm_path", "user_dir", "cpu", "fp16", "bf16")
_AS_LINES = "records or rows, and not a document: for a table, add --input-format lines"
_KEPT = 32  # A decoder keeps this many of its calls' pipelines, and of their ways to open the model.


def decode(model: FileName, input: FileName | Iterable[str], output: FileName | None = None, **settings: Any) -> Any:
    """Decode a file, a folder of documents, or a list of strings.

    See `TextDecoder`, which loads the model once for many calls.
    """
    drafts, sharing = settings.pop("draft", None), CorpusSettings.pick(settings)
    documents, settings = DocumentSettings.split_off(settings)
    settings = {name: value for name, value in settings.items() if name not in sharing.declared()}
    for_text = takes_text_defaults(output, settings)
    if for_text and not sharing.num_shards:  # A part's name says nothing of what `merge` is to write.
        settings = _with_format_of(output, settings, {})
    with quietly(settings.get("quiet")):
        return _run(Pipeline.open(model, settings, for_text), input, output, sharing, documents, drafts)


def _run(
    pipeline: Pipeline,
    input: Any,
    output: FileName | None,
    sharing: CorpusSettings,
    documents: DocumentSettings,
    drafts: Any,
) -> Any:
    """A file's name counts neither for prompts, nor in a run that an earlier release began on the file's lines."""
    is_for_lines = pipeline.conventions.is_open_ended or not pipeline.settings.by_default.apply
    kind = kind_of(input, output, documents, is_for_lines or asks_for_lines(pipeline.settings.explicit()))
    if drafts is not None and isinstance(input, (str, os.PathLike)):
        raise SettingsError("draft needs a list of texts: a file's drafts are in the key or column of --draft-field")
    if kind == "lines":
        return run(pipeline, input, output, sharing, drafts)
    refuse_without(_AS_LINES, pipeline.settings.explicit("draft_field"))
    if documents.columns and (template := pipeline.conventions.template) and template.fields:
        raise SettingsError(f"{{{template.fields[0]}}} in --prompt-template needs {_AS_LINES}")
    return run_documents(pipeline, input, output, sharing, documents, kind)


def _with_format_of(output: FileName | None, settings: dict[str, Any], decoders: dict[str, Any]) -> dict[str, Any]:
    """--keep-fields has the input's format, whatever the output's name."""
    values = {**decoders, **settings}
    if is_named_json_lines(output) and not (values.get("output_format") or values.get("keep_fields")):
        return {**settings, "output_format": "jsonl"}
    return settings


class TextDecoder:
    """`model` is a Hugging Face name or a model folder. The settings are the flags of `fairseq-nucleus decode`.

    A call's own settings overrule these. Threads may share one decoder, and their lines then share its steps.
    """

    def __init__(self, model: FileName, **settings: Any) -> None:
        self._of_documents = {name: settings.get(name) for name in ("input_format", "column")}
        _, settings = DocumentSettings.split_off(settings)
        with quietly(settings.get("quiet")):
            self._pipeline = pipeline = Pipeline.open(model, settings, for_text=True).load()
        self._digest = pipeline.files.digest()  # The files may be gone by the time that it is needed.
        self._values = pipeline.portable_values()  # The process may change its folder before the next call.
        self._opened_with = pipeline.model.folder_settings(DecodeSettings.read(self._values), True, False)
        self._pipelines: dict[Any, Pipeline] = {}
        self._models: dict[ModelSettings, Model] = {}

    def __call__(self, input: FileName | Iterable[str], output: FileName | None = None, **settings: Any) -> Any:
        """Without an `output`, return a string for each input, or a dictionary if the format is jsonl.

        A document, such as subtitles or Markdown, is returned whole, as one string. For a list, `draft` may have
        a guess at each output, which only saves time.
        """
        drafts = settings.pop("draft", None)
        documents, _ = DocumentSettings.split_off({**self._of_documents, **settings})
        _, settings = DocumentSettings.split_off(settings)
        for_text = takes_text_defaults(output, {**self._values, **settings})
        if for_text:
            settings = _with_format_of(output, settings, self._values)
        pipeline = self._pipeline_for(settings, for_text)
        with quietly(pipeline.settings.running.quiet):
            return _run(pipeline, input, output, CorpusSettings(), documents, drafts)

    def submit(self, text: str, *, draft: str | None = None, **settings: Any) -> Future[Any]:
        """Decode one text in the background. The future can be cancelled until it has its result."""
        return submitted(*self._one_text(text, draft, settings))

    def stream(self, text: str, *, draft: str | None = None, **settings: Any) -> Iterator[str]:
        """The output for one text, in pieces as they become final. Closing the iterator stops the work."""
        _refuse_records(settings)
        return pieces(*self._one_text(text, draft, settings))

    async def acall(self, texts: Iterable[str], *, draft: Any = None, **settings: Any) -> list[Any]:
        """A call on a list, for asyncio. Cancelling its task stops the work."""
        if isinstance(texts, (str, os.PathLike)):
            raise InputError("acall takes a list of texts, and no file: to decode one text, pass it in a list")

        def encode() -> tuple[Decoding, Window]:
            decoding = Decoding(self._pipeline_for(settings))
            return decoding, one_window(decoding, listed_lines(decoding.pipeline, texts, draft))

        return await awaited_results(encode)

    def astream(self, text: str, *, draft: str | None = None, **settings: Any) -> AsyncIterator[str]:
        """`stream` for asyncio. Cancelling the task that reads it, or closing it, stops the work."""
        _refuse_records(settings)
        return awaited_pieces(partial(self._one_text, text, draft, settings))

    def _one_text(self, text: str, draft: str | None, settings: dict[str, Any]) -> tuple[Decoding, Window]:
        """A list's lines draw by their numbers. One text is always line 0, so without a seed it gets a random one."""
        pipeline = self._pipeline_for(settings)
        is_random = pipeline.settings.searching.sampling and pipeline.asked.searching.seed is None
        decoding = Decoding(pipeline, salt=random.getrandbits(62) if is_random else 0)
        return decoding, one_window(decoding, [only_line(pipeline, text, draft)])

    def _pipeline_for(self, overrides: dict[str, Any], for_text: bool = True) -> Pipeline:
        default = self._pipeline
        if for_text and not overrides:
            return default
        values = self._values_with(with_switches(overrides))
        key = frozenset(values.items()), for_text
        if (known := self._pipelines.get(key)) is not None:
            return known
        asked = DecodeSettings.read(values)
        with quietly(asked.running.quiet):
            model = self._model_for(default.model.folder_settings(asked, for_text, not for_text))
            return _keep(self._pipelines, key, Pipeline.of(model, asked, for_text, default.files).load())

    def _values_with(self, overrides: dict[str, Any]) -> dict[str, Any]:
        asked, at_first = DecodeSettings.read(overrides).explicit(), self._pipeline.asked.explicit()
        values = {**giving_way(self._values, overrides), **with_absolute_paths(asked, None)}
        for name in _NEED_RELOADING:
            if name in overrides and (asked.get(name) or None) != (at_first.get(name) or None):
                raise SettingsError(f"a call cannot change {flag(name)}, which needs a new TextDecoder")
            values[name] = self._values.get(name)
        return values

    def _model_for(self, settings: ModelSettings) -> Model:
        if settings == self._opened_with:
            return self._pipeline.model
        if (known := self._models.get(settings)) is not None:
            return known
        self._pipeline.files.check_unchanged()
        return _keep(self._models, settings, self._pipeline.model.reopened(settings))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads the model's files for itself."""
        return _load_again, (
            type(self),
            self._pipeline.model.path,
            {**self._values, **self._of_documents},
            self._digest,
        )


def _refuse_records(settings: dict[str, Any]) -> None:
    if settings.get("output_format") == "jsonl":
        raise SettingsError("stream gives text: --output-format jsonl needs a plain call, or submit")


def _keep(kept: dict[Any, Any], key: Any, value: Any) -> Any:
    """Threads that race here all get the first value, so that their requests share a call of the search."""
    for oldest in list(kept)[: 1 - _KEPT]:
        kept.pop(oldest, None)
    return kept.setdefault(key, value)


def _load_again(kind: type[TextDecoder], path: FileName, settings: dict[str, Any], digest: str) -> TextDecoder:
    decoder = kind.__new__(kind)
    TextDecoder.__init__(decoder, path, **settings)
    if decoder._digest != digest:
        raise InputError(f"the files of {path} have changed since the pickled TextDecoder loaded them")
    return decoder
