"""One call, from its input to its output: the checks, who decodes, the trace and the closing log."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from itertools import repeat
from typing import Any, Union

from ..backports import zip
from ..corpus import parts
from ..corpus.one_process import decode_here
from ..corpus.resuming import needs_workers
from ..corpus.workers import decode_by_workers
from ..corpus.writer import Writer
from ..errors import InputError, SettingsError
from ..files.lines import Line, clean_draft, clean_source
from ..files.output_file import OutputFile, output_file, refuse_overwriting
from ..files.text import STANDARD_STREAM, TextFile
from ..settings.jobs import CorpusSettings
from ..settings.option import refuse_without
from ..text.pipeline import Pipeline

FileName = Union[str, "os.PathLike[str]"]


def run(
    pipeline: Pipeline,
    input: FileName | Iterable[str],
    output: FileName | None,
    sharing: CorpusSettings | None = None,
    drafts: Any = None,
) -> Any:
    settings, sharing = pipeline.settings, sharing or CorpusSettings()
    lines, trace_file = _lines(pipeline, input, sharing, drafts), settings.searching.generator.trace
    check_outputs(pipeline, [output], [input if isinstance(lines, TextFile) else None], sharing)
    with ExitStack() as stack:
        file = None if output is None else stack.enter_context(output_file(os.fspath(output)))
        trace = stack.enter_context(output_file(trace_file)) if trace_file else None
        writer = Writer(settings, file, trace, sharing.shard)
        if file is not None and sharing.num_shards:
            file.write([parts.header(pipeline, sharing.shard)])
        decode_lines(pipeline, lines, file, sharing, writer)
        if isinstance(lines, TextFile):
            lines.check_unchanged()
            if file is not None and sharing.num_shards:
                file.write([parts.footer(lines, writer.summary.notes)])
    writer.summary.log()
    return writer.results if output is None else None


def check_outputs(
    pipeline: Pipeline, outputs: list[FileName | None], inputs: list[Any], sharing: CorpusSettings
) -> None:
    names = [os.fspath(name) for name in (*outputs, pipeline.settings.searching.generator.trace) if name is not None]
    if len({name if name == STANDARD_STREAM else os.path.realpath(name) for name in names}) < len(names):
        raise SettingsError(f"--search-trace must be another file than the output, got {names[0]!r}")
    if names:
        refuse_overwriting(names, [*inputs, *pipeline.protected])
    if None in outputs:
        refuse_without("an output file", sharing.explicit())


def decode_lines(
    pipeline: Pipeline,
    lines: TextFile | Iterable[Line],
    file: OutputFile | None,
    sharing: CorpusSettings,
    writer: Writer,
) -> None:
    """Finished work is kept beside the `file`, and the records go to the `writer`."""
    if sharing.workers.explicit() or (
        file and file.scratch and needs_workers(file.name, pipeline.settings.output.restart)
    ):
        decode_by_workers(pipeline, lines, file, sharing, writer)
    else:
        refuse_without("--jobs, --devices or --slurm", sharing.explicit("chunk_size"))
        decode_here(pipeline, lines, file, sharing, writer)


def _lines(
    pipeline: Pipeline, input: FileName | Iterable[str], sharing: CorpusSettings, drafts: Any
) -> TextFile | Iterable[Line]:
    if not isinstance(input, (str, os.PathLike)):
        refuse_without("a file as the input", sharing.explicit())
        return listed_lines(pipeline, input, drafts)
    if isinstance(input, str) and input != STANDARD_STREAM and not os.path.lexists(input):
        raise InputError(f"there is no file {input[:80]!r}: to decode a text itself, pass it in a list")
    settings = pipeline.settings
    file = TextFile.of_sources(input, settings.reading, pipeline.conventions.is_open_ended).streamed()
    file.skips_bad_lines, file.shard = settings.output.on_bad_line == "skip", sharing.shard
    file.kept_as = settings.output.output_field if settings.output.keep_fields else None
    return file


def listed_lines(pipeline: Pipeline, texts: Iterable[Any], drafts: Any) -> Iterable[Line]:
    """Texts from Python. Unless they are in a collection or have drafts, they are read only as they are needed."""
    _refuse_flags_of_files(pipeline)
    if drafts is not None:
        texts = list(texts)
        if not isinstance(drafts, Collection) or isinstance(drafts, (str, Mapping)) or len(drafts) != len(texts):
            raise SettingsError(f"draft must be a list with a string or None for each of the {len(texts):,} texts")

    def cleaned(number: int, text: object, draft: object) -> Line:
        try:
            return _given_line(pipeline, text, f"line {number:,}", draft)
        except InputError as error:
            if pipeline.settings.output.on_bad_line != "skip":
                raise
            return Line(fault=str(error))

    pairs = zip(texts, repeat(None) if drafts is None else drafts, strict=False)
    lines = (cleaned(number, text, draft) for number, (text, draft) in enumerate(pairs, 1))
    return list(lines) if isinstance(texts, Collection) else lines


def only_line(pipeline: Pipeline, text: object, draft: object) -> Line:
    _refuse_flags_of_files(pipeline)
    return _given_line(pipeline, text, "the text", draft)


def _refuse_flags_of_files(pipeline: Pipeline) -> None:
    refuse_without("a file as the input", pipeline.settings.explicit("encoding", "column", "keep_fields"))


def _given_line(pipeline: Pipeline, text: object, place: str, draft: object) -> Line:
    """A string, a list of messages, or under `field` a dictionary, which is read as a line of JSON is."""
    field, are_prompts = pipeline.settings.reading.field, pipeline.conventions.is_open_ended
    if field is None:
        line = clean_source(text, place, are_prompts)
    elif isinstance(text, Mapping):
        line = Line(place=place, record=dict(text), has_fields=True)
        line.take_text(field, "--field", clean_source, are_prompts)
    else:
        raise SettingsError(f"--field {field} needs a file as the input, or dictionaries in place of the texts")
    line.draft = clean_draft(draft, f"the draft of {place}")
    return line
