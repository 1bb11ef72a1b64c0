"""What a run's results depend on, whether a command may go on with an unfinished run, and what it gets back."""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ..backports import zip
from ..errors import InputError, UnfinishedError, WriteError
from ..files.output_file import CHUNKS, RESUME_FILE, OutputFile, read_manifest
from ..files.scratch import SUFFIX
from ..settings.decode import DecodeSettings, TextDefaults
from ..settings.jobs import CorpusSettings
from ..settings.option import FILE, Changes, flag
from ..settings.text import WHOLE_LINE
from ..text.pipeline import Pipeline
from ..text.records import Record
from ..text.sources import SourceLine
from ..version import USER_DIR
from .slurm import cancel_earlier_jobs
from .store import FORMAT, LOGS, MANIFEST, ChunkStore, SavedSource, intact_lines

logger = logging.getLogger("fairseq_nucleus")

FOR_TEXT = "text_defaults"  # A manifest's key for whether the defaults for text apply. Older ones lack it.


def identity(pipeline: Pipeline, shard: tuple[int, int], with_inputs: bool = True) -> dict[str, Any]:
    """What the results depend on, as JSON. `with_inputs` adds the settings that only shape tokens and records."""
    settings = pipeline.settings
    values, names, declared = settings.in_effect(), settings.decisive(), settings.declared()
    if with_inputs:
        shaping = (name for name in settings.changing(Changes.INPUTS) if name != "user_dir")
        names += [name for name in shaping if declared[name].option.metavar not in (FILE, "FOLDER")]
        names += ["translates", "keep_fields"]
    deciding = {**{name: values[name] for name in names}, **settings.by_default.as_flags()}
    if deciding.get("column") == WHOLE_LINE and not deciding["keep_fields"]:  # It reads what no column would.
        deciding["column"] = None
    deciding.update(shard_id=shard[0] if shard[1] > 1 else None, num_shards=shard[1] if shard[1] > 1 else None)
    lists = settings.searching.rules.lists_in_memory()  # They count as their files would.
    found = {
        "model": " ".join([pipeline.files.digest(), *(f"{name}={one}" for name, one in lists.items())]),
        "code": pipeline.model.code,
        "has_controls": bool(settings.controls()),
        "settings": deciding,
    }
    return json.loads(json.dumps({**found, FOR_TEXT: settings.by_default.apply}))


def difference(stored: dict[str, Any], now: dict[str, Any], defaults: dict[str, Any]) -> str:
    """What the `stored` run had, in words, if it differs. A setting that it does not name was at its default."""
    if stored["model"] != now["model"]:
        return "another model, glossary or ban list" if now["has_controls"] else "another model"
    before = {**json.loads(json.dumps(defaults)), **TextDefaults().as_flags(), **stored["settings"]}
    for name, value in now["settings"].items():
        if before.get(name) != value:
            return f"{flag(name)} {_in_words(before.get(name))}, not {_in_words(value)}"
    return ""


def check_resumes(stored: dict[str, Any], now: dict[str, Any], settings: DecodeSettings, output: str) -> None:
    what = difference(stored, now, settings.defaults())
    if what.startswith(("--shard-id", "--num-shards")):
        raise InputError(
            f"the unfinished run for {output} had {what}: name another output, and add --resume-from {output} "
            "to use its work, or add --restart to discard it"
        )
    if what:
        raise changed(output, what)
    if has_new_code(stored, now, settings):
        raise InputError(
            f"the code in --user-dir has changed since the unfinished run for {output}: "
            "add --restart to discard that run, or --resume-with-new-code if its results still hold"
        )


def has_new_code(stored: dict[str, Any], now: dict[str, Any], settings: DecodeSettings) -> bool:
    is_ours = os.path.basename(settings.running.user_dir or "") == USER_DIR.name  # An upgrade changes that code.
    return stored.get("code", now["code"]) != now["code"] and not (settings.output.resume_with_new_code or is_ours)


def changed(output: str, what: str) -> InputError:
    return InputError(f"the unfinished run for {output} had {what}: go back to that, or add --restart to discard it")


def _in_words(value: Any) -> str:
    if value is None or value is False or value in ("", (), []):
        return "unset"
    return "set" if value is True else str(value)


def unfinished_run(output: str | os.PathLike[str] | None, restart: bool | None) -> dict[str, Any]:
    """The manifest of the run that a command goes on with. It is empty if there are no results to go on from."""
    if output is None or restart or not os.path.isdir(scratch := Path(os.path.realpath(output) + SUFFIX)):
        return {}
    head = list(islice(intact_lines(scratch / RESUME_FILE), 2))  # its manifest, and its first batch
    if len(head) == 2 and "format" in head[0]:
        return head[0]
    manifest = read_manifest(scratch / CHUNKS, MANIFEST, FORMAT)
    return {} if ChunkStore(scratch / CHUNKS).is_empty() else manifest


def takes_text_defaults(output: str | os.PathLike[str] | None, settings: Mapping[str, Any]) -> bool:
    """An unfinished run goes on as it began, also if that was before `decode` had its defaults for text."""
    stored = unfinished_run(output, settings.get("restart"))
    return stored.get(FOR_TEXT, not stored)


def needs_workers(output: str | os.PathLike[str] | None, restart: bool) -> bool:
    """The chunks of format 1 lack the fingerprints by which one process checks its input."""
    stored = unfinished_run(output, restart)
    return "chunk_size" in stored and stored["format"] == 1


@contextmanager
def open_store(file: OutputFile, pipeline: Pipeline, sharing: CorpusSettings) -> Iterator[ChunkStore]:
    """The store of the unfinished run for this output, or else a new one. A run that differs is refused."""
    assert file.scratch is not None
    store, settings = ChunkStore(file.scratch / CHUNKS, file.name, shards=sharing.shard[1]), pipeline.settings
    if (store.path / LOGS).exists():
        cancel_earlier_jobs(store.path / LOGS)
    if stored := unfinished_run(file.name, settings.output.restart):
        # A batch is checked by its tokens. A finished chunk is not, so the settings that shape them must stay too.
        check_resumes(stored, identity(pipeline, sharing.shard, store.has_finished_chunks()), settings, file.name)
    else:
        shutil.rmtree(store.path, ignore_errors=True)
    if "chunk_size" in stored:
        store.size, store.by_id = stored["chunk_size"], stored.get("by_id", False)
    else:
        if stored:
            _convert(file.scratch / RESUME_FILE, store, settings)
        store.begin(identity(pipeline, sharing.shard), store.size)
        (file.scratch / RESUME_FILE).unlink(missing_ok=True)
    try:
        yield store
    except BaseException as error:
        if store.is_empty() and not isinstance(error, UnfinishedError):  # That error points to the workers' logs.
            shutil.rmtree(store.path, ignore_errors=True)
        raise


def _convert(resume_file: Path, store: ChunkStore, settings: DecodeSettings) -> None:
    """In format 1, one process kept all of its batches in one file. It did not note the line of a sentence."""
    store.by_id = settings.may_split
    for batch in islice(intact_lines(resume_file), 1, None):
        rows = zip(batch["ids"], batch["sources"], batch["records"], strict=True)
        store.add(SavedSource(id, 0, digest, Record.from_json(record)) for id, digest, record in rows)


@contextmanager
def saying_how_to_resume(store: ChunkStore, progress: Callable[[], str] = str) -> Iterator[None]:
    """Gives that advice after Ctrl-C or a full disk, if anything is saved. `progress` may say how much that is."""
    try:
        yield
    except (WriteError, KeyboardInterrupt) as error:
        if store.is_empty():
            raise
        advice = "the same command will resume " + (f"after {done}" if (done := progress()) else "from the saved work")
        if isinstance(error, WriteError):
            raise WriteError(f"{error}; {advice}") from None
        logger.warning(advice)
        raise


class SavedResults:
    """Hands back the saved records of some chunks as the input is read, and refuses an input that has changed."""

    def __init__(self, store: ChunkStore, chunks: Iterable[int], settings: DecodeSettings) -> None:
        self._store, self._saved = store, store.saved(chunks)
        self._next = next(self._saved, None)
        self._counts_sentences = settings.output.split_sentences
        self.count = 0  # of the lines that it has gone through, or under --split-sentences of the sentences
        # An earlier release found sentences, terms and placeholders by other rules. So in a run that it began,
        # a source that differs is no sign of another input, and is simply decoded again.
        self._is_strict = settings.by_default.apply or not (settings.controls() or settings.may_split)

    @property
    def has_more(self) -> bool:
        return self._next is not None

    def recall(self, window: list[SourceLine]) -> dict[int, Record]:
        """The records for these sources, by id. Each call takes later lines than the call before."""
        records: dict[int, Record] = {}
        if not (self.has_more and window):
            return records
        sources = {self._store.fingerprint(source): source for source in window}
        last_line = max(sources)[0]
        while (saved := self._next) is not None and saved.line <= last_line:
            if source := sources.get(saved[:3]):
                records[source.id] = saved.record
            elif self._is_strict:
                raise changed(self._store.output, f"another input (line {saved.line + 1:,} differs)")
            self.count += self._counts_sentences or not saved.place
            self._next = next(self._saved, None)
        return records

    def check_all_recalled(self) -> None:
        if self.has_more and self._is_strict:
            raise changed(self._store.output, "a longer input")
