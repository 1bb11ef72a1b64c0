"""One caller's lines, on their way through an engine that other callers may be using too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, groupby
from typing import Any, cast

from ..alignment.links import WordAlignment
from ..backports import zip
from ..engine.request import Request
from ..engine.summary import Notes
from ..errors import InputError, is_interrupt
from ..files.lines import Line
from .mending import checks_outputs
from .pipeline import Pipeline
from .reasoning import after_reasoning
from .records import Record, line_record
from .sentence import judged, work_on
from .sources import SourceLine
from .work import Align, Choose, Decode, FailedTry, Reading, Work

_READ_TOGETHER = 64  # needs


@dataclass(eq=False)
class Window:
    """Lines that are sorted by length and decoded together. Its first error ends all of it, but no other window."""

    sources: list[SourceLine]
    notes: Notes = field(default_factory=Notes)
    batches: list[list[SourceLine]] = field(default_factory=list)  # of the sources that have to be decoded
    # These three go by the sources' ids.
    in_progress: dict[int, _Sentence] = field(default_factory=dict)
    to_read: dict[int, Reading | Choose] = field(default_factory=dict)  # These needs are answered many at a time.
    results: dict[int, Record] = field(default_factory=dict)
    error: BaseException | None = None
    is_cancelled: bool = False

    @property
    def unfinished(self) -> int:
        """How many of its sources are still being worked on."""
        return 0 if self.is_cancelled else len(self.in_progress)


@dataclass(eq=False)
class _Sentence:
    """The work on a source, as far as it has come."""

    source: SourceLine
    batch: set[int]  # The ids of those in its batch that wait for the engine.
    work: Work[Record]
    priority: int = 0
    request: Request | None = None  # while it waits for one
    decoded: SourceLine | None = None  # what that request reads
    rows: int = 0  # of all its searches so far
    forward_passes: int = 0  # likewise
    first_output: tuple[int, ...] = ()  # It is the draft of any later search.
    # Terms, omissions and tags may each ask for the alignment of one output.
    alignments: dict[Any, WordAlignment | None] = field(default_factory=dict)


class Decoding:
    """Further windows may start while earlier ones are in the pool. Leaving it as a context cancels the unfinished.

    A `salt` gives it random draws of its own.
    """

    def __init__(self, pipeline: Pipeline, salt: int = 0) -> None:
        self.pipeline, self.encoder, self._salt = pipeline, pipeline.encoder(), salt
        self._started: list[Window] = []
        self._has_warned_of_rows = False
        self.is_streamed = False  # The caller is given text before the work on it is over.
        # Whichever thread takes the steps may call these. The first is also told of a later try or reasoning.
        self.on_request: Callable[[Request, bool], None] | None = None
        self.on_end: Callable[[Window], None] | None = None

    def encode(self, lines: Iterable[Line]) -> Window:
        """This needs no weights, so a bad line can show before they load."""
        sources = [source for line in lines for source in self.encoder.sources_of(line)]
        if self._salt:
            sources = [source._replace(salt=self._salt) for source in sources]
        return Window(sources, self.encoder.notes())

    def start(self, window: Window, finished: Mapping[int, Record] | None = None) -> Window:
        """Queue it behind the earlier windows. `finished` has results that an earlier run left, by the sources' ids."""
        for source in window.sources:
            if finished and source.id in finished:  # An earlier release saved them without their warnings.
                window.results[source.id] = judged(source, finished[source.id])
        missing = [one for one in window.sources if not (one.is_blank or one.id in window.results)]
        window.batches = list(self.pipeline.batches(missing))
        self._started = [earlier for earlier in self._started if earlier.unfinished]
        # With priorities, another caller's short window need not wait for all of a long one.
        priorities, sentences, requests = count(sum(earlier.unfinished for earlier in self._started)), {}, []
        for batch in window.batches:
            waiting: set[int] = set()
            of_this_batch: dict[str, Any] = {}
            for source in batch:
                one = sentences[source.id] = _Sentence(source, waiting, self._work_on(source), next(priorities))
                requests.append(self._request(one, cast(Decode, next(one.work)), of_this_batch))
        window.in_progress = sentences
        self._started.append(window)
        self.pipeline.engine.add(requests, partial(self._listen, window))
        return window

    def wait(self, window: Window, or_until: Callable[[], bool] = lambda: False) -> None:
        """Take the engine's steps until the window has ended, or wait while another thread takes them."""
        if window.unfinished:
            self.pipeline.engine.run_until(lambda: not window.unfinished or or_until())
        if window.error is not None:
            raise window.error

    def batches(self, window: Window) -> Iterator[tuple[list[SourceLine], list[Record]]]:
        """For showing progress within a window: each batch with its sources' results, as soon as it is whole."""
        for batch in window.batches:
            self.wait(window, partial(_has_results, window, batch))
            yield batch, [window.results[source.id] for source in batch]

    def finish(self, window: Window) -> list[Record]:
        """One record for each of its lines, in the input's order."""
        self.wait(window)
        params = self.pipeline.params
        window.notes.proof_scope = params.search.proof_scope
        is_too_wide = bool(params.widths.widest_alone)
        params.widths.log_widest(None if self._has_warned_of_rows else params.settings.max_rows)
        self._has_warned_of_rows |= is_too_wide
        if not checks_outputs(self.pipeline.settings):
            window.results = {one.id: judged(one, window.results[one.id]) for one in window.sources if not one.is_blank}
        lines = groupby(window.sources, key=lambda source: source.line_id)
        return [line_record(list(sources), window.results, self.pipeline.settings.output) for _, sources in lines]

    def cancel(self, window: Window) -> None:
        if window.unfinished:
            window.is_cancelled = True
            self.pipeline.engine.cancel([one.request for one in list(window.in_progress.values()) if one.request])

    def __enter__(self) -> Decoding:
        return self

    def __exit__(self, *_: Any) -> None:
        for window in self._started:
            self.cancel(window)

    def _work_on(self, source: SourceLine) -> Work[Record]:
        return after_reasoning(self.pipeline, source, partial(work_on, self.pipeline, is_streamed=self.is_streamed))

    def _request(self, sentence: _Sentence, need: Decode, of_its_batch: dict[str, Any]) -> Request:
        if sentence.first_output:
            need = need._replace(source=need.source._replace(draft=sentence.first_output))
        request = sentence.request = self.pipeline.request(need, of_its_batch)
        request.priority, sentence.decoded = sentence.priority, need.source
        sentence.batch.add(request.id)
        if self.on_request is not None:
            self.on_request(request, bool(sentence.first_output) or need.source.is_reasoning)
        return request

    def _listen(self, window: Window, request: Request) -> None:
        sentence = window.in_progress.get(request.id)
        # After Ctrl-C in another thread, the engine may report a request a second time.
        if window.unfinished and sentence is not None and request is sentence.request:
            try:
                self._take_result(window, sentence, request)
            except BaseException as error:  # It belongs to this caller, and not to the thread that takes the steps.
                if is_interrupt(error):
                    self._start_again(window)
                    raise
                window.error = error.__cause__ if isinstance(error, FailedTry) else error
                self.cancel(window)
        if not window.unfinished and self.on_end is not None:
            self.on_end(window)

    def _take_result(self, window: Window, sentence: _Sentence, request: Request) -> None:
        assert sentence.decoded is not None
        if request.error is not None and not sentence.rows:
            raise request.error
        sentence.request, sentence.rows = None, sentence.rows + request.rows
        sentence.forward_passes += request.all_forward_passes
        sentence.batch.discard(request.id)
        if not (sentence.first_output or request.error or sentence.decoded.is_reasoning):
            sentence.first_output = request.hypotheses[0].tokens
        self._go_on(window, sentence, request.error or self.pipeline.record(sentence.decoded, request))
        # A batch that has left the engine should be saved soon.
        while window.to_read and (len(window.to_read) >= _READ_TOGETHER or not sentence.batch):
            needs, window.to_read = window.to_read, {}
            choices = {id: needs.pop(id) for id, need in list(needs.items()) if isinstance(need, Choose)}
            self._answer(window, choices, self.pipeline.chooser)
            self._answer(window, needs, self.pipeline.reader.answer)

    def _answer(self, window: Window, needs: dict[int, Any], answers_to: Any) -> None:
        answers = answers_to(list(needs.values())) if needs else []
        for (id, need), answer in zip(needs.items(), answers, strict=True):
            sentence = window.in_progress[id]
            if isinstance(need, Align):
                sentence.alignments[_what_is_aligned(need)] = answer
            self._go_on(window, sentence, answer)

    def _go_on(self, window: Window, sentence: _Sentence, answer: Any) -> None:
        """Take the work to its next need, or to its end. The `answer` may be the error of a later try."""
        id = sentence.source.id
        try:
            if isinstance(answer, BaseException):
                failure = FailedTry()
                failure.__cause__ = answer
                need = sentence.work.throw(failure)
            else:
                need = sentence.work.send(answer)
        except StopIteration as end:
            trace = {**end.value.trace, "rows": sentence.rows, "passes": sentence.forward_passes}
            window.results[id] = replace(end.value, trace=trace)
            del window.in_progress[id]
            return
        if isinstance(need, Align) and (key := _what_is_aligned(need)) in sentence.alignments:
            self._go_on(window, sentence, sentence.alignments[key])
            return
        if not isinstance(need, Decode):
            window.to_read[id] = need
            return
        try:
            request = self._request(sentence, need, {})
        except InputError as error:
            self._go_on(window, sentence, error)
        else:
            self.pipeline.engine.add([request], partial(self._listen, window))
            if window.is_cancelled:  # Another thread did that meanwhile, and could not see this request.
                self.pipeline.engine.cancel([request])

    def _start_again(self, window: Window) -> None:
        """Ctrl-C in another caller's thread may have stopped any work that was not waiting for the engine."""
        window.to_read = {}
        for sentence in list(window.in_progress.values()):
            if sentence.request is None:
                sentence.work, sentence.first_output = self._work_on(sentence.source), ()
                sentence.rows = sentence.forward_passes = 0
                self._go_on(window, sentence, None)


def _what_is_aligned(need: Align) -> tuple[Any, ...]:
    return need.source.input.text, tuple(need.source.tokens), need.text, tuple(need.token_ids or ())


def _has_results(window: Window, sources: list[SourceLine]) -> bool:
    return all(source.id in window.results for source in sources)
