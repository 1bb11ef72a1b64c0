"""Puts questions to a judge, such as a model on our own engine. Each answer is saved, so none is paid for twice."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Protocol

from ...errors import DecodingError, InputError, NucleusError, UnfinishedError, WriteError, writing
from ...files.digests import digest
from ...files.lines import Line
from ...files.progress_bar import progress_bar
from ...settings.decode import DecodeSettings
from ...settings.judge import LOCAL_ANSWER_TOKENS, JudgeSettings
from ..sweep.grid import even_sample
from .folder import JudgeFolder, JudgeResult
from .pairs import Outputs
from .questions import QuestionTemplate, questions_of, verdict_of
from .tally import judgement_of, verdicts_of

logger = logging.getLogger("fairseq_nucleus")

Ask = Callable[[str], str]  # Several threads may call it at once.

_TRIAL_QUESTIONS = 5


class QuestionError(NucleusError):
    """The judge cannot answer this question, but may answer others."""


class Judge(Protocol):
    identity: Any  # all that decides its answers, beside the question
    parallel: int

    def started(self) -> AbstractContextManager[Ask]:
        """Load or reach the model, to ask it. This is not called if every answer is cached."""


class LocalJudge:
    """It decodes greedily, under the model's chat template if there is one."""

    parallel = 16

    def __init__(self, name: str, settings: JudgeSettings) -> None:
        from ...model import Model
        from ...text.pipeline import Pipeline

        length = {"min_len": 1, "max_new_tokens": settings.max_new_tokens or LOCAL_ANSWER_TOKENS}
        asked = DecodeSettings.read({"beam": 1, **length, **settings.device.explicit()})
        model = Model(name, asked, chats=True, is_earlier_run=True)
        self._pipeline = Pipeline.of(model, asked, for_text=False)
        self.identity = self._pipeline.files.digest(), model.code, length, settings.explicit("fp16", "bf16")

    @contextmanager
    def started(self) -> Iterator[Ask]:
        self._pipeline.load()
        yield self._ask

    def _ask(self, question: str) -> str:
        from ...text.decoding import Decoding

        with Decoding(self._pipeline) as decoding:
            try:
                window = decoding.encode([Line(question)])
            except InputError:  # Its advice is to truncate, which would cut an output off.
                limit = self._pipeline.conventions.max_source_tokens
                raise QuestionError(f"the question is longer than the judge's limit of {limit:,} tokens") from None
            try:
                return decoding.finish(decoding.start(window))[0].text
            except DecodingError as error:
                raise QuestionError(str(error)) from None


class AnswerCache:
    """JSON Lines, which are only ever added. A line that a killed run left unfinished is passed over."""

    def __init__(self, path: Path, judge: Judge) -> None:
        self._path, self._identity, self._lock = path, judge.identity, threading.Lock()
        self._answers: dict[str, str] = {}
        stored = path.read_bytes() if path.exists() else b""
        for line in stored.splitlines():
            with suppress(ValueError, LookupError, TypeError):
                record = json.loads(line)
                self._answers[record["question"]] = str(record["answer"])
        self._append("" if stored[-1:] in b"\n" else "\n")  # This also shows early if the file cannot be written.

    def get(self, question: str) -> str | None:
        return self._answers.get(digest(self._identity, question))

    def add(self, question: str, answer: str) -> None:
        name = digest(self._identity, question)
        self._append(json.dumps({"question": name, "answer": answer}) + "\n")
        self._answers[name] = answer

    def _append(self, text: str) -> None:
        with self._lock, writing(self._path), self._path.open("a", encoding="ascii") as file:
            file.write(text)


def by_model(
    kind: Callable[[str, JudgeSettings], Judge],
    outputs: Outputs,
    template: QuestionTemplate,
    settings: JudgeSettings,
    folder: JudgeFolder,
) -> tuple[JudgeResult, list[str]]:
    """The result, and why the model refused each question that it did."""
    comparisons = outputs.comparisons(settings.pairs)
    template.check(comparisons)
    asked = {one: template.filled(one.texts(comparisons)) for one in questions_of(comparisons, settings.pairs)}
    judge = kind(str(settings.judge), settings)
    with folder.writing():
        cache = AnswerCache(folder.answers, judge)
        refused = _ask_all(judge, list(asked.values()), cache, settings.quiet)
        answers = {question: cache.get(text) for question, text in asked.items()}
        if invalid := [answer for answer in answers.values() if answer is not None and verdict_of(answer) is None]:
            logger.warning(f"{len(invalid):,} of {len(answers):,} answers are no verdict, such as {invalid[0][:80]!r}")
        outcomes = {question: question.outcome(answer or "") for question, answer in answers.items()}
        name = str(settings.judge) + (f", asked by {Path(settings.judge_prompt).name}" if settings.judge_prompt else "")
        result = JudgeResult([judgement_of(name, comparisons, verdicts_of(outcomes), is_rater=False)])
        folder.add_result(result, judge.identity, template.text, list(outputs.systems))
    causes = []
    for question, text in asked.items():
        if text in refused:
            comparison = comparisons[question.comparison]
            causes.append(f"line {comparison.pairs[question.pair].id + 1:,}, {comparison.rival}: {refused[text]}")
    return result, causes


def _ask_all(judge: Judge, questions: Sequence[str], cache: AnswerCache, quiet: bool) -> dict[str, str]:
    """Fill the cache. Returns why the judge refused each question that it still lacks."""
    distinct = list(dict.fromkeys(questions))
    missing = [question for question in distinct if cache.get(question) is None]
    if not missing:
        return {}
    done = len(distinct) - len(missing)
    with judge.started() as ask, progress_bar(quiet, total=len(distinct), initial=done, unit="question") as bar:
        if not done:
            missing.remove(_first_answered(ask, missing, cache))
            bar.update()
        try:
            return _ask_together(ask, missing, judge.parallel, cache, bar.update)
        except WriteError:
            raise
        except NucleusError as error:
            kept = sum(cache.get(question) is not None for question in distinct)
            raise UnfinishedError(
                f"{error}\n{kept:,} of {len(distinct):,} answers are kept, and the same command goes on from there"
            ) from None


def _first_answered(ask: Ask, questions: list[str], cache: AnswerCache) -> str:
    """A judge that refuses the shortest question and several others has a wrong setting, and would refuse all."""
    refusals = []
    for question in even_sample(sorted(questions, key=len), _TRIAL_QUESTIONS):
        try:
            cache.add(question, ask(question))
            return question
        except QuestionError as error:
            refusals.append(error)
    raise refusals[0]


def _ask_together(
    ask: Ask, questions: list[str], parallel: int, cache: AnswerCache, on_answer: Callable[[], object]
) -> dict[str, str]:
    """After an error or Ctrl-C, no more are sent. Those under way are paid for, so they are awaited and saved."""
    refused, stopped = {}, threading.Event()

    def ask_one(question: str) -> None:
        if stopped.is_set():
            return
        try:
            cache.add(question, ask(question))
        except QuestionError as error:
            refused[question] = str(error)
        except BaseException:
            stopped.set()
            raise

    with ThreadPoolExecutor(parallel) as pool:
        try:
            for _ in pool.map(ask_one, questions):
                on_answer()
        finally:
            stopped.set()
    return refused
