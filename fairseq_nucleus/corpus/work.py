"""The one loop in which a process goes through chunks of work, and the claims by which workers share those out."""

from __future__ import annotations

import copy
import os
import shutil
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from .. import devices
from ..errors import InputError, NucleusError, SettingsError, WriteError, cause_in_words, writing
from ..files.scratch import locked


class Work(ABC):
    """Numbered chunks: the lines of a corpus, a sweep's shards, or its cells to score. Each worker gets a copy."""

    fatal: ClassVar[tuple[type[Exception], ...]] = (InputError, SettingsError)  # These would fail every chunk.
    most_failures_in_a_row: ClassVar[int] = sys.maxsize

    @abstractmethod
    def begin(self) -> Iterable[Any]:
        """Loads what all the chunks need, and returns them in order."""

    @abstractmethod
    def is_finished(self, number: int) -> bool: ...

    @abstractmethod
    def finish(self, number: int, chunk: Any) -> None: ...

    @abstractmethod
    def give_up(self, chunk: Any, cause: str) -> None:
        """Called when a chunk has failed, before the next one."""

    def run(self, chunks: Iterable[tuple[int, Any]]) -> dict[int, str]:
        """Finishes these chunks. Returns why each one that failed did, by its number."""
        failures, in_a_row = {}, 0
        for number, chunk in chunks:
            try:
                self.finish(number, chunk)
                in_a_row = 0
            except self.fatal:
                raise
            except Exception as error:  # A user's own model or search can raise anything.
                if not isinstance(error, NucleusError):
                    traceback.print_exc()
                failures[number], in_a_row = cause_in_words(error) or f"{type(error).__name__}: {error}", in_a_row + 1
                self.give_up(chunk, failures[number])
                if in_a_row == self.most_failures_in_a_row:
                    break
        return failures


@dataclass
class WorkerErrors:
    fatal: NucleusError | None = None  # It would stop any worker, on any try.
    by_chunk: dict[int, str] = field(default_factory=dict)


@dataclass
class Worker:
    """What one local process or one Slurm job runs: each chunk of the `work` that no other worker has claimed.

    A claim is a file, and needs no locks, which some clusters' disks lack. A chunk stays claimed if it fails or its
    worker is killed, and is then left for the next set of workers.
    """

    work: Work
    claims: Path  # the folder that its set of workers shares
    number: int  # within that set
    tether: Path | None = None  # A local worker ends once the command lets go of this folder's lock, as at kill -9.
    needs_gpu: bool = False

    def __call__(self) -> WorkerErrors:
        if self.tether is not None:
            threading.Thread(target=_end_with_the_command, args=[self.tether], daemon=True).start()
        if self.needs_gpu and devices.choose(cpu=False).type == "cpu":
            raise NucleusError(f"a worker cannot use GPU {os.environ['CUDA_VISIBLE_DEVICES']}")
        work = copy.copy(self.work)  # A requeued job is pickled again, which a loaded model cannot be.
        try:
            return WorkerErrors(by_chunk=work.run(self._claimed(work.begin())))
        except (InputError, SettingsError) as error:
            return WorkerErrors(fatal=error)

    def checkpoint(self) -> Any:
        """What submitit requeues at a job's time limit. A worker skips finished work by itself."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _claimed(self, chunks: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        is_finished = self.work.is_finished
        for number, chunk in enumerate(chunks):
            if not is_finished(number) and self._claim(claim := self.claims / str(number)):
                if not is_finished(number):  # Another worker may have finished and released it just now.
                    yield number, chunk
                if is_finished(number):
                    claim.unlink()

    def _claim(self, claim: Path) -> bool:
        """A worker that Slurm has requeued gets its own claim back."""
        with writing(claim):
            with suppress(FileExistsError), claim.open("x") as file:
                file.write(str(self.number))
            with suppress(FileNotFoundError):
                return claim.read_text() == str(self.number)
        return False


def _end_with_the_command(tether: Path) -> None:
    # The first to get the lock removes the folder, under the others.
    with suppress(WriteError), locked(tether, tether, wait=True):
        shutil.rmtree(tether, ignore_errors=True)
    os._exit(1)
