"""What `decode --num-shards` writes, and how `merge` joins that or the shards that `fairseq-generate` printed.

A part is JSON Lines: a header, the records of every N-th input line, and a footer, which shows that it is whole.
"""

from __future__ import annotations

import gzip
import json
import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, takewhile, zip_longest
from typing import Any

from ..backports import zip
from ..engine.summary import Notes
from ..errors import DamagedError, InputError
from ..files.arrivals import in_groups
from ..files.hypotheses import in_order, printed_hypotheses
from ..files.input_file import unpacked
from ..files.line_breaks import json_line, text_line
from ..files.output_file import OutputFile, output_file, refuse_overwriting
from ..files.text import TextFile
from ..settings.decode import DEFAULT_SEARCH, DecodeSettings, TextDefaults
from ..settings.option import refuse_without
from ..text.pipeline import Pipeline
from ..text.records import Record
from ..text.text_defaults import is_named_json_lines
from .resuming import FOR_TEXT, difference, identity
from .writer import WRITING, Writer

logger = logging.getLogger("fairseq_nucleus")

FORMAT = 1
_KEY = "fairseq_nucleus_part"
_RECORDS_AT_ONCE = 2000
# fairseq logs its whole config. These parts of it must be the same in all shards.
_SHARD = re.compile(r"'num_shards': (\d+), 'shard_id': (\d+)")
_DECIDING = re.compile(
    r"'(path|data|gen_subset|source_lang|target_lang|post_process|fp16|bf16)': ('[^']*'|\w+)"
    r"|'(generation|bpe|tokenizer)': (\{.*?\})"
)
_OWN_FILES = re.compile(r"'search_trace': '[^']*'")


def header(pipeline: Pipeline, shard: tuple[int, int]) -> str:
    run, values = identity(pipeline, (0, 1)), pipeline.settings.in_effect()
    run["settings"].update({name: values[name] for name in WRITING})
    escapes = pipeline.settings.by_default.escapes_breaks
    return json.dumps({_KEY: FORMAT, "shard": shard, **run, "escapes_breaks": escapes})


def footer(source: TextFile, notes: Notes) -> str:
    return json.dumps({"input": source.digest, "lines": source.count, "notes": vars(notes)})


def merge(names: Sequence[str], output: str, trace: str | None) -> None:
    refuse_overwriting([output, trace], names)
    printed = [name for name in names if not is_part(name)]
    if 0 < len(printed) < len(names):
        raise InputError(f"{printed[0]} is not a part that decode --num-shards wrote, unlike the others")
    with ExitStack() as stack:
        file = stack.enter_context(output_file(output))
        if not printed:
            _merge_parts(names, file, stack.enter_context(output_file(trace)) if trace else None)
            return
        refuse_without("the parts of decode", {"search_trace": trace} if trace else {})
        for texts in in_groups(_printed_texts(names), _RECORDS_AT_ONCE, may_pause=False):
            file.write(json_line({"text": text}) if is_named_json_lines(output) else text_line(text) for text in texts)


def is_part(name: str) -> bool:
    return next(_lines(name), b"").startswith(b'{"%s"' % _KEY.encode())


def _lines(name: str) -> Iterator[bytes]:
    with open(name, "rb") as file:
        try:
            yield from unpacked(file)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DamagedError(f"{name} is cut short or damaged: {error}") from None


class Part:
    def __init__(self, name: str) -> None:
        self.name, self._lines = name, _lines(name)
        self.header = self._next()
        self.footer: dict[str, Any] = {}
        if self.header[_KEY] > FORMAT:
            raise InputError(f"{name} has format {self.header[_KEY]}, and this version reads {FORMAT}: upgrade")

    def _next(self) -> dict[str, Any]:
        try:
            return dict(json.loads(next(self._lines, b"")))
        except (ValueError, TypeError):
            raise DamagedError(f"{self.name} is cut short or damaged: decode that shard again") from None

    def records(self) -> Iterator[Record]:
        while "text" in (entry := self._next()):
            yield Record.from_json(entry)
        self.footer = entry
        if "input" not in entry or next(self._lines, b"").strip():
            raise DamagedError(f"{self.name} is not one whole part: give merge each part as a file of its own")

    def check_count(self, records: int) -> None:
        shard, shards = self.header["shard"]
        if records != len(range(shard, self.footer["lines"], shards)):
            raise DamagedError(f"{self.name} has lost or gained lines: decode that shard again")


def _merge_parts(names: Sequence[str], file: OutputFile, trace: OutputFile | None) -> None:
    parts = sorted(map(Part, names), key=lambda part: part.header["shard"])
    # A setting that an earlier release's part does not name was at its default.
    first, defaults = parts[0], DecodeSettings.read({"search": DEFAULT_SEARCH}).defaults()
    for part in parts[1:]:
        if what := difference(part.header, first.header, defaults) or difference(first.header, part.header, defaults):
            raise InputError(f"{part.name} and {first.name} are of different runs: one had {what}")
        if part.header["code"] != first.header["code"]:
            raise InputError(f"{part.name} and {first.name} are of different runs: the code of --user-dir differs")
    _check_complete([(part.name, part.header["shard"][0], part.header["shard"][1]) for part in parts])
    writer = Writer(_writing_settings(first.header, file.name), file, trace)
    for records in in_groups(_in_turn(parts), _RECORDS_AT_ONCE, may_pause=False):
        writer.add(records)
    for part in parts:
        writer.summary.notes.add(Notes.from_json(part.footer["notes"]))
    writer.summary.log()


def _writing_settings(header: dict[str, Any], output: str) -> DecodeSettings:
    stored = header["settings"]
    values = {name: stored[name] for name in WRITING}
    if header.get(FOR_TEXT) and is_named_json_lines(output) and not stored["keep_fields"]:
        values["output_format"] = "jsonl"
    splits, escapes = not stored.get("no_split_sentences", True), header.get("escapes_breaks", False)
    return replace(DecodeSettings.read(values), by_default=TextDefaults(splits=splits, escapes_breaks=escapes))


def _in_turn(parts: list[Part]) -> Iterator[Record]:
    counts = [0] * len(parts)
    for turn in zip_longest(*(part.records() for part in parts)):
        counts = [count + (record is not None) for count, record in zip(counts, turn, strict=True)]
        yield from filter(None, turn)
    for part, count in zip(parts, counts, strict=True):
        if part.footer["input"] != parts[0].footer["input"]:
            raise InputError(f"{part.name} and {parts[0].name} are of different runs: they had different inputs")
        part.check_count(count)


def _check_complete(shards: Sequence[tuple[str, int, int]]) -> None:
    """Each has its file's name, its id, and the number of shards in its run."""
    count = shards[0][2]
    names: dict[int, str] = {}
    for name, shard, of in shards:
        if of != count:
            raise InputError(f"{name} is one of {of} shards, and {shards[0][0]} one of {count}")
        if shard in names:
            raise InputError(f"{names[shard]} and {name} are both shard {shard}")
        names[shard] = name
    if missing := [str(shard) for shard in range(count) if shard not in names]:
        more = " and more" if len(missing) > 20 else ""
        raise InputError(f"of {count} shards, these are missing: {', '.join(missing[:20])}{more}")


def _printed_texts(names: Sequence[str]) -> Iterator[str]:
    """Each sentence's best text, in the order of the ids."""
    files = [TextFile(name).streamed() for name in names]
    is_logged = _check_configs(files)
    printed = (best for file in files for best in printed_hypotheses(_finished(file, is_logged)))
    if (first := next(printed, None)) is None:
        raise InputError(f"{names[0]} is neither a part that decode wrote, nor the output of fairseq-generate")
    return in_order(chain([first], printed), "the set of shards")


def _finished(file: TextFile, is_logged: bool) -> Iterator[str]:
    has_ended = False
    for line in file:
        has_ended |= "NOTE: hypothesis and token scores" in line
        if not has_ended:
            yield line
    if is_logged and not has_ended:
        raise InputError(f"{file.name} lacks fairseq's closing lines, so its run did not finish")


def _check_configs(files: list[TextFile]) -> bool:
    """Returns whether they have fairseq's log."""
    heads = (takewhile(lambda line: not re.match(r"[SHD]-\d+\t", line), file) for file in files)
    configs = [next(filter(_SHARD.search, head), "") for head in heads]
    if not all(configs):
        name = files[configs.index("")].name
        logger.warning(f"{name} lacks fairseq's log, so nothing shows that these are all the shards of one run")
        return False
    parts = [{found[0] for found in _DECIDING.finditer(_OWN_FILES.sub("", config))} for config in configs]
    for file, deciding in zip(files, parts, strict=True):
        if differing := set(", ".join(deciding).split(", ")) - set(", ".join(parts[0]).split(", ")):
            raise InputError(f"{file.name} and {files[0].name} are of different runs: one had {min(differing)}")
    numbers = (_SHARD.findall(config)[0] for config in configs)
    _check_complete([(file.name, int(shard), int(count)) for file, (count, shard) in zip(files, numbers, strict=True)])
    return True
