"""However a command fails or is stopped, it ends with one line and a fitting status."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from ..errors import NucleusError, UnfinishedError, cause_in_words, writing

_UNFINISHED = 3
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports those signals


@contextmanager
def ending_in_one_line() -> Iterator[None]:
    try:
        with _interruptible_imports(), _checked_output():
            yield
    except UnfinishedError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_UNFINISHED)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        sys.exit(_PIPE_CLOSED)
    except Exception as error:
        if (cause := cause_in_words(error)) is not None:
            sys.exit(f"error: {cause}")
        if isinstance(error, OSError) and error.strerror:
            sys.exit(f"error: {error.strerror}" + (f": {error.filename}" if error.filename else ""))
        raise


@contextmanager
def _interruptible_imports() -> Iterator[None]:
    """Within an import, libraries swallow a KeyboardInterrupt, or turn it into errors of their own."""

    def interrupt(number: int, frame: Any) -> None:
        if any("importlib._bootstrap" in outer.f_code.co_filename for outer, _ in traceback.walk_stack(frame)):
            os.write(2, b"interrupted\n")
            os._exit(_INTERRUPTED)
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class _NamedOutput:
    """Standard output, whose failures name it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with writing("standard output"):
            return self._stream.write(text)

    def flush(self) -> None:
        with writing("standard output"):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _checked_output() -> Iterator[None]:
    stream: Any = sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8", errors="surrogateescape")  # a file's name is printed as its own bytes
    output: Any = _NamedOutput(stream)
    with redirect_stdout(output):
        try:
            yield
        finally:
            try:
                output.flush()
            except (NucleusError, BrokenPipeError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python's last flush complains
                raise
