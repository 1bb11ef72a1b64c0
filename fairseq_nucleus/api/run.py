"""One call, from its input to its output: the checks, who decodes, the trace and the closing log."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from typing import Any, Union

from ..corpus import parts
from ..corpus.one_process import decode_here
from ..corpus.resuming import needs_workers
from ..corpus.workers import decode_by_workers
from ..corpus.writer import Writer
from ..errors import InputError, SettingsError
from ..files.lines import Line, clean_source
from ..files.output_file import OutputFile, output_file, refuse_overwriting
from ..files.text import STANDARD_STREAM, TextFile
from ..settings.jobs import CorpusSettings
from ..settings.option import refuse_without
from ..text.pipeline import Pipeline

FileName = Union[str, "os.PathLike[str]"]


def run(
    pipeline: Pipeline, input: FileName | Iterable[str], output: FileName | None, sharing: CorpusSettings | None = None
) -> Any:
    settings, sharing = pipeline.settings, sharing or CorpusSettings()
    lines, trace_file = _lines(pipeline, input, sharing), settings.searching.generator.trace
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


def _lines(pipeline: Pipeline, input: FileName | Iterable[str], sharing: CorpusSettings) -> TextFile | Iterable[Line]:
    reading, are_prompts = pipeline.settings.reading, pipeline.conventions.is_open_ended
    skips = pipeline.settings.output.on_bad_line == "skip"
    if isinstance(input, (str, os.PathLike)):
        if isinstance(input, str) and input != STANDARD_STREAM and not os.path.lexists(input):
            raise InputError(f"there is no file {input[:80]!r}: to decode a text itself, pass it in a list")
        file = TextFile.of_sources(input, reading, are_prompts).streamed()
        file.skips_bad_lines, file.shard = skips, sharing.shard
        file.kept_as = pipeline.settings.output.output_field if pipeline.settings.output.keep_fields else None
        return file
    refuse_without("a file as the input", {**reading.explicit(), **sharing.explicit()})

    def cleaned(number: int, text: object) -> Line:
        try:
            return clean_source(text, f"line {number:,}", are_prompts)
        except InputError as error:
            if not skips:
                raise
            return Line(fault=str(error))

    lines = (cleaned(number, text) for number, text in enumerate(input, 1))
    return list(lines) if isinstance(input, Collection) else lines
