"""`--resume-from`: a run copies the results for its own lines from runs that have other outputs, such as shards."""

from __future__ import annotations

import copy
import heapq
import logging
import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from ..backports import removesuffix
from ..errors import InputError, SettingsError
from ..files.output_file import CHUNKS, refuse_overwriting
from ..files.scratch import SUFFIX
from ..files.text import TextFile
from ..text.pipeline import Pipeline
from .parts import Part, is_part
from .resuming import FOR_TEXT, difference, has_new_code, identity, unfinished_run
from .store import FORMAT, ChunkStore, SavedSource, records_of_sources

logger = logging.getLogger("fairseq_nucleus")


def take_over(names: Sequence[str], store: ChunkStore, pipeline: Pipeline, source: Any) -> None:
    """Adds their results to the `store`, each once it is checked against the input. The other runs keep theirs."""
    if not (isinstance(source, TextFile) and source.can_reread and source.file != 0):
        raise SettingsError("--resume-from needs a file as the input, and no pipe: name it with -i")
    outputs = list(dict.fromkeys(removesuffix(os.path.normpath(name), SUFFIX) for name in names))
    refuse_overwriting([store.output], outputs)
    others = _OtherRuns(pipeline, source)
    every = heapq.merge(*map(others.saved_by, outputs), key=lambda saved: saved.line)
    source, encoder, (shard, shards), count = copy.copy(source), pipeline.encoder(), source.shard, 0
    entries, of_this_shard = source.entries(), (saved for saved in every if saved.line % shards == shard)
    for number, of_chunk in groupby(of_this_shard, lambda saved: store.number_of(saved.line)):
        known, new = {saved[:3]: saved.record for saved in store.saved([number])}, {}
        for line, of_line in groupby(of_chunk, lambda saved: saved.line):
            entry = next((entry for entry in entries if entry.id == line), None)
            sources = encoder.sources_of(next(source.parsed([entry]))) if entry else []
            fingerprints = [store.fingerprint(one) for one in sources if not one.is_blank]
            for saved in of_line:
                fingerprint = saved[:3] if saved.digest else next(iter(fingerprints[saved.place :]), None)
                if fingerprint is None or fingerprint not in fingerprints:
                    raise InputError(f"a run of --resume-from had another input (line {line + 1:,} differs)")
                # A record with its line's text has the words of all that line's sentences, which the others then lack.
                if fingerprint not in known or (saved.record.source and not known[fingerprint].source):
                    known[fingerprint], new[fingerprint] = saved.record, SavedSource(*fingerprint, saved.record)
        store.add(new.values())
        count += len({line for line, _, _ in new})
    logger.info(f"took over {count:,} lines from other runs")


class _OtherRuns:
    """Reads what they have saved, and refuses one whose results would not be this run's."""

    def __init__(self, pipeline: Pipeline, source: TextFile) -> None:
        self._pipeline, self._source, self._has_digest = pipeline, copy.copy(source), False

    def saved_by(self, output: str) -> Iterator[SavedSource]:
        """In the input's order."""
        scratch = Path(os.path.realpath(output) + SUFFIX)
        if stored := unfinished_run(output, restart=False):
            store = ChunkStore(scratch / CHUNKS, size=stored.get("chunk_size", 0))
            self._check(output, stored, stored["format"] == FORMAT and not stored["by_id"], store.has_finished_chunks())
            return store.saved(store.numbers())
        if os.path.isfile(output) and is_part(output):
            return self._of_part(output)
        if not scratch.is_dir():
            raise InputError(f"--resume-from needs the output of an unfinished run, or a shard's part, got {output!r}")
        return iter(())  # It was stopped before its first result.

    def _of_part(self, name: str) -> Iterator[SavedSource]:
        """It has only the whole input's digest. So a source gets none, and its place counts no blank sentences."""
        part, source = Part(name), self._source
        self._check(name, part.header, is_current=True, with_inputs=True)
        (shard, shards), count = part.header["shard"], sum(1 for _ in part.records())
        if not self._has_digest:  # Reading the input as a shard gives it a digest.
            source.shard, self._has_digest = (shard, shards), True
            for _ in source.entries():
                pass
        if part.footer["input"] != source.digest:
            raise InputError(f"--resume-from {name} had another input")
        part.check_count(count)
        for number, record in enumerate(Part(name).records()):
            for place, one in enumerate(records_of_sources(record)):
                yield SavedSource(shard + number * shards, place, "", one)

    def _check(self, name: str, stored: dict[str, Any], is_current: bool, with_inputs: bool) -> None:
        if not (is_current and stored.get(FOR_TEXT)):
            raise InputError(f"--resume-from {name} was begun by an earlier release: finish it with its own command")
        settings, now = self._pipeline.settings, identity(self._pipeline, (0, 1), with_inputs)
        unsharded = {**stored, "settings": {**stored["settings"], "shard_id": None, "num_shards": None}}
        if what := difference(unsharded, now, settings.defaults()):
            raise InputError(f"--resume-from {name} had {what}")
        if has_new_code(stored, now, settings):
            raise InputError(
                f"the code in --user-dir has changed since the run for {name}: "
                "add --resume-with-new-code if its results still hold"
            )
