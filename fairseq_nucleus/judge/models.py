"""The two kinds of model that judge: one on our own engine, and one on an OpenAI-compatible server."""

from __future__ import annotations

import os
from typing import Any, Callable, Protocol

from ..errors import DecodingError, InputError, NucleusError, SettingsError
from ..extras import import_extra
from ..files.output_file import visible
from ..settings.judge import KEY_VARIABLE, LOCAL_ANSWER_TOKENS, JudgeSettings

Ask = Callable[[str], str]  # Several threads may call it at once.

_OF_ONE_QUESTION = (400, 413, 422)  # These statuses mean a text that is too long, or that a filter stopped.
_SHORTEST_SECRET = 8  # A shorter key is a placeholder, and may be a part of any word.
_QUOTED_CHARACTERS = 300


class QuestionError(NucleusError):
    """The judge cannot answer this question, but may answer others."""


class Judge(Protocol):
    identity: Any  # all that decides its answers, beside the question
    parallel: int

    def start(self) -> Ask:
        """This is not called if every answer is cached."""


class LocalJudge:
    """It decodes greedily, under the model's chat template if there is one."""

    parallel = 16

    def __init__(self, name: str, settings: JudgeSettings) -> None:
        from ..checkpoints.model_folder import ModelFolder
        from ..importers import locate_model
        from ..pipeline.setups import Setups
        from ..pipeline.user_dir import import_user_dir

        import_user_dir(settings.device.user_dir)
        is_chat = ModelFolder(locate_model(name)).conventions.can_chat
        length = {"min_len": 1, "max_new_tokens": settings.max_new_tokens or LOCAL_ANSWER_TOKENS}
        self._setup = Setups(name, {"chat": is_chat, "beam": 1, **length, **settings.device.explicit()}).default
        self.identity = self._setup.files.digest(), self._setup.code, length, settings.explicit("fp16", "bf16")

    def start(self) -> Ask:
        from ..pipeline.job import Job

        setup, pipeline = self._setup, self._setup.pipeline()

        def ask(question: str) -> str:
            try:
                sources = setup.sources(setup.encoder(), question)
            except InputError:  # Its advice is to truncate, which would cut an output off.
                limit = setup.folder.conventions.max_source_tokens
                raise QuestionError(f"the question is longer than the judge's limit of {limit:,} tokens") from None
            try:
                with Job(pipeline, sources) as job:
                    return job.wait_for(sources)[0]["text"]
            except DecodingError as error:
                raise QuestionError(str(error)) from None

        return ask


class ServedJudge:
    """The official client waits and tries again after a rate limit, a timeout or a server's error."""

    def __init__(self, name: str, settings: JudgeSettings) -> None:
        self._server, self.parallel = settings.server, settings.server.parallel
        self._address, self._key = str(settings.server.base_url).rstrip("/"), os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise SettingsError(f"{KEY_VARIABLE} holds a line break, or a character that no key has")
        self._request: dict[str, Any] = {"model": name, "temperature": float(settings.server.temperature)}
        if settings.max_new_tokens:
            self._request["max_tokens"] = settings.max_new_tokens
        self.identity = self._address, self._request

    def start(self) -> Ask:
        openai, server = import_extra("openai", "--base-url"), self._server
        # The client insists on a key, which a server of one's own may not need.
        client = openai.OpenAI(
            api_key=self._key or "none", base_url=self._address, max_retries=server.retries, timeout=server.timeout
        )

        def ask(question: str) -> str:
            try:
                reply = client.chat.completions.create(
                    messages=[{"role": "user", "content": question}], **self._request
                )
                return self._without_key(reply.choices[0].message.content or "")
            except openai.APIStatusError as error:
                raise self._refusal(error.status_code, error.response.text) from None
            except openai.APIConnectionError as error:
                cause = self._quoted(str(error.__cause__ or "") or str(error))
                raise NucleusError(f"no answer from {self._address}: {cause}") from None
            except (openai.APIError, ValueError, AttributeError, LookupError, TypeError):
                raise NucleusError(f"{self._address} sent something else than a chat completion") from None

        return ask

    def _refusal(self, status: int, body: str) -> NucleusError:
        advice = {
            401: f"Check {KEY_VARIABLE}" if self._key else f"{KEY_VARIABLE} is not set",
            404: "Check --judge, and whether --base-url needs /v1",
            429: "Wait, or lower --parallel",
        }
        message = f"{self._address} answered {status}: {self._quoted(body)}"
        if status in _OF_ONE_QUESTION:
            return QuestionError(message)
        return NucleusError(f"{message}. {advice[status]}" if status in advice else message)

    def _quoted(self, text: str) -> str:
        return visible(" ".join(self._without_key(text).split())[:_QUOTED_CHARACTERS])

    def _without_key(self, text: str) -> str:
        """Some servers repeat the key that they were sent."""
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text


def open_judge(settings: JudgeSettings) -> Judge:
    name = str(settings.judge)
    return LocalJudge(name, settings) if settings.server.base_url is None else ServedJudge(name, settings)
