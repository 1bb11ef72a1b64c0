"""One call on a document, or on a folder of them. Their distinct segments are decoded as the lines of one input."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack
from pathlib import Path

from ..corpus.writer import Writer, with_places
from ..documents.document import Document
from ..documents.kinds import documents_in
from ..errors import NucleusError, SettingsError, writing
from ..files.line_breaks import json_line
from ..files.lines import Line
from ..files.output_file import CHUNKS, OutputFile, output_file, write_lines
from ..files.scratch import scratch_beside
from ..files.text import STANDARD_STREAM, TextFile
from ..settings.jobs import CorpusSettings
from ..settings.option import refuse_without
from ..settings.text import DocumentSettings
from ..text.pipeline import Pipeline
from ..text.tasks import languages_for
from .run import FileName, check_outputs, decode_lines

logger = logging.getLogger("fairseq_nucleus")

_LISTED = 10


def run_documents(
    pipeline: Pipeline,
    input: FileName,
    output: FileName | None,
    sharing: CorpusSettings,
    asked: DocumentSettings,
    kind: str,
) -> str | None:
    settings, language = pipeline.settings, languages_for(pipeline.conventions, pipeline.settings, "")[1] or ""
    stray = {**settings.explicit("field", "keep_fields", "column"), **sharing.explicit("num_shards", "resume_from")}
    if settings.output.output_format == "jsonl":
        stray["output_format"] = "jsonl"
    if kind in ("table", "folder") and asked.columns:
        stray = {name: value for name, value in stray.items() if name not in ("keep_fields", "column")}
    refuse_without("--input-format lines, since a document is written back as a document", stray)
    files, outputs = [(Path(input), kind)], [output]
    if kind == "folder":
        if output is None or output == STANDARD_STREAM or os.path.isfile(output):
            raise SettingsError(f"{input} is a folder, so the output must be one too: name it with -o")
        files = documents_in(Path(input), Path(output), asked)
        outputs = [Path(output, path.relative_to(input)) for path, _ in files]
    check_outputs(pipeline, outputs, [os.fspath(path) for path, _ in files], sharing)
    documents = [Document(path, its_kind, settings, asked.columns, language) for path, its_kind in files]
    with ExitStack() as stack:
        if output is not None and kind == "folder":
            scratch = stack.enter_context(scratch_beside(Path(output).resolve(), CHUNKS))
            file: OutputFile | None = OutputFile(os.fspath(output), None, scratch)
        else:
            file = None if output is None else stack.enter_context(output_file(os.fspath(output)))
        translations = _translations(pipeline, documents, file, sharing)
        for document, name in zip(documents, outputs):
            data = document.written(translations)
            with ExitStack() as each:
                own = each.enter_context(output_file(str(name))) if kind == "folder" else file
                if own is not None:
                    with writing(own.name):
                        own.stream.write(data)
    if places := [place for document in documents for place in document.untranslated]:
        logger.warning(
            f"{len(places):,} segments are left untranslated, since their translations were empty, or lost or made up "
            f"a tag or a placeholder: {'; '.join(places[:_LISTED])}{' and more' if len(places) > _LISTED else ''}"
        )
    return data.decode(document.marked_encoding or "utf-8") if output is None else None


def _translations(
    pipeline: Pipeline, documents: list[Document], file: OutputFile | None, sharing: CorpusSettings
) -> dict[str, str]:
    first_places: dict[str, str] = {}
    for document in documents:
        first_places.update({line: place for line, place in document.places.items() if line not in first_places})
    logger.info(f"{len(first_places):,} distinct segments, in {len(documents):,} file(s)")
    places, trace_file = list(first_places.values()), pipeline.settings.searching.generator.trace
    lines: TextFile | list[Line] = [Line(text) for text in first_places]
    if file is not None and file.scratch is not None and sharing.workers.explicit():  # Workers read a file.
        write_lines(file.scratch / "segments", (json_line({"text": text}) for text in first_places))
        lines = TextFile(file.scratch / "segments", field="text").streamed()
    with ExitStack() as stack:
        writer = Writer(pipeline.settings, None, stack.enter_context(output_file(trace_file)) if trace_file else None)
        writer.summary.places = places
        try:
            decode_lines(pipeline, lines, file, sharing, writer)
        except NucleusError as error:
            raise type(error)(with_places(str(error), places)) from None
    writer.summary.log()
    return dict(zip(first_places, writer.results))
