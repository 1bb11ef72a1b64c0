"""Text in, text out: one output for each input line. `fairseq-nucleus decode` is this, with flags for keywords."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from ..errors import InputError, SettingsError
from ..settings.jobs import CorpusSettings
from .one_text import stream_text, submit_text
from .quiet import quietly
from .run import FileName, run
from .setups import Setup, Setups


def decode(model: FileName, input: FileName | Iterable[str], output: FileName | None = None, **settings: Any) -> Any:
    """Decode a file, or a list of strings. See `TextDecoder`, which loads the model once for many calls."""
    sharing = CorpusSettings.pick(settings)
    settings = {name: value for name, value in settings.items() if name not in sharing.declared()}
    with quietly(settings.get("quiet")):
        return run(Setups(model, settings).default, input, output, sharing)


class TextDecoder:
    """`model` is a Hugging Face name or a model folder. The settings are the flags of `fairseq-nucleus decode`.

    A call's own settings overrule these. Threads may share one decoder, and their lines then share its steps.
    """

    def __init__(self, model: FileName, **settings: Any) -> None:
        with quietly(settings.get("quiet")):
            self._setups = Setups(model, settings)
            self._setups.default.pipeline()
        self._digest = self._setups.default.files.digest()  # The files may be gone by the time that it is needed.

    def __call__(self, input: FileName | Iterable[str], output: FileName | None = None, **settings: Any) -> Any:
        """Without an `output`, return a string for each input, or a dictionary if the format is jsonl."""
        setup = self._setup(settings)
        with quietly(setup.settings.running.quiet):
            return run(setup, input, output)

    def submit(self, text: str, **settings: Any) -> Future[Any]:
        """Decode one text in the background. The future can be cancelled until it has its result."""
        return submit_text(self._setup(settings), text)

    def stream(self, text: str, **settings: Any) -> Iterator[str]:
        """The output for one text, in pieces as they become final. Closing the iterator stops the work."""
        if settings.get("output_format") == "jsonl":
            raise SettingsError("stream gives text: --output-format jsonl needs a plain call, or submit")
        return stream_text(self._setup(settings), text)

    def _setup(self, settings: dict[str, Any]) -> Setup:
        with quietly(settings.get("quiet", self._setups.default.settings.running.quiet)):
            setup = self._setups.of(settings)
            setup.pipeline()
        return setup

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads the model's files for itself."""
        return _load_again, (type(self), self._setups.path, self._setups.values, self._digest)


def _load_again(kind: type[TextDecoder], path: FileName, settings: dict[str, Any], digest: str) -> TextDecoder:
    decoder = kind.__new__(kind)
    TextDecoder.__init__(decoder, path, **settings)
    if decoder._digest != digest:
        raise InputError(f"the files of {path} have changed since the pickled TextDecoder loaded them")
    return decoder
