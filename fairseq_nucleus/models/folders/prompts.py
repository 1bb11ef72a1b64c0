"""--prompt-template and --chat: what stands around each source, and what that changes in a model's conventions."""

from __future__ import annotations

import difflib
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...backports import removesuffix
from ...conventions import MARK, Conventions, FieldReader, Message, ReasoningTags, text_in
from ...errors import InputError, SettingsError
from ...extras import import_extra
from ...settings.model import ModelSettings
from ...settings.option import flag
from . import chat_renderer
from .prompt_pattern import PromptPattern
from .subwords import CONTROL
from .tokenizers import Tokenizer, any_of

# A prompt's CPU time grows with its chat, since some real templates compare each message with every other.
_SECONDS, _MESSAGES_PER_EXTRA_SECOND = 2, 100

# These stand for a user's text and a model's, to see what a template writes around them.
_QUESTION, _ANSWER = "QUESTIONTEXT", "ANSWERTEXT"
# A model may reason if its template has the second tag of such a pair, and may put its answer in tags likewise.
_REASONING_TAGS, _ANSWER_TAGS = (("<think>", "</think>"), ("[THINK]", "[/THINK]")), ("<answer>", "</answer>")
_SET_BY_US = ("messages", "add_generation_prompt")


@dataclass(frozen=True)
class ChatFormat:
    template: str
    variables: dict[str, str]  # such as bos_token
    markers: Sequence[str]  # the whole tokens that the template can write

    @property
    def takes_languages(self) -> bool:
        """Whether a user's message must be a part with two languages' codes, as TranslateGemma's must."""
        return "source_lang_code" in self.template and "target_lang_code" in self.template

    @property
    def reasoning_tags(self) -> tuple[str, ...]:
        tags = next((pair for pair in _REASONING_TAGS if pair[1] in self.template), ())
        return (*tags, *_ANSWER_TAGS) if tags and _ANSWER_TAGS[1] in self.template else tags

    def is_imitated_by(self, pattern: str) -> bool:
        """Whether a user has written its markers by hand."""
        return any(marker in pattern for marker in (*self.markers, "[INST]"))

    def render(self, messages: Sequence[Message], opens_answer: bool = True, switches: Any = ()) -> str:
        chat = {"tools": None, "documents": None, **dict(switches), "messages": messages}
        seconds = _SECONDS + len(messages) // _MESSAGES_PER_EXTRA_SECOND
        return str(self._ask({**self.variables, **chat, "add_generation_prompt": opens_answer}, seconds)["text"])

    def refuse_unread(self, switches: dict[str, Any]) -> None:
        known = [name for name in self._ask(None, _SECONDS)["names"] if name not in _SET_BY_US]
        for name in switches.keys() - known:
            advice = "".join(f": did you mean {near}?" for near in difflib.get_close_matches(name, known, n=1))
            raise SettingsError(f"--template-arg {name} is no switch of the model's chat template{advice}")

    def _ask(self, variables: dict[str, Any] | None, seconds: int) -> dict[str, Any]:
        answer = _renderers.setdefault(os.getpid(), _Renderer()).ask(self.template, variables, seconds)
        if "error" in answer:
            raise InputError(f"the model's chat template {answer['error']}")
        return answer


class _Renderer:
    """Our end of `chat_renderer`. That starts at the first request, and ends when its standard input closes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None

    def ask(self, template: str, variables: dict[str, Any] | None, seconds: int) -> dict[str, Any]:
        request = json.dumps([template, variables, seconds])
        with self._lock:
            # It is put back only after a whole answer, so that an interrupted call leaves none for the next to read.
            process, self._process = self._process, None
            if process is None or process.poll() is not None:
                process = _start()
            with suppress(BrokenPipeError):
                print(request, file=process.stdin, flush=True)
            if (answer := process.stdout.readline()).endswith("\n"):
                self._process = process
                return json.loads(answer)
        process.communicate()
        if process.returncode == -signal.SIGPROF:
            return {"error": f"runs for more than its limit of {seconds} seconds"}
        return {"error": f"ended its process with status {process.returncode}"}


def _start() -> subprocess.Popen[str]:
    import_extra("jinja2", "a chat template")
    return subprocess.Popen(
        [sys.executable, chat_renderer.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,  # Ctrl-C is for the caller.
    )


_renderers: dict[int, _Renderer] = {}  # by process id, since a forked child must not use its parent's pipes


class PromptTemplate:
    """From a source to the text that the tokenizer reads. In that, only the template's own markers are tokens."""

    def __init__(self, settings: ModelSettings, chat: ChatFormat | None, tokenizer: Tokenizer) -> None:
        controls = [] if tokenizer.reads_specials else any_of(tokenizer.subwords.controls)
        self._markers = re.compile(f"({MARK}?)({'|'.join(controls)})") if controls else None
        self._pattern, self._chat = PromptPattern(settings, self.toggled), chat
        self._system = [] if settings.system is None else [{"role": "system", "content": settings.system}]
        self._switches, self._languages = self._plain(settings.template_values), {}
        self.is_chat, self.instruction = chat is not None, f"{settings.system or ''} {self._pattern.text}"
        self.wraps = settings.prompt_template is not None
        self.fields: Sequence[str] = self._pattern.fields
        if not (controls or tokenizer.reads_specials) and (found := CONTROL.search(self._pattern.text)):
            raise SettingsError(f"this model reads {found[0]} in --prompt-template only with --special-tokens")
        if chat is not None and self._switches:
            chat.refuse_unread(self._switches)
        if chat is not None and chat.takes_languages:
            self._languages = {"source_lang_code": settings.source_lang, "target_lang_code": settings.target_lang}
            self._check_languages(settings)
        self.example = self(_QUESTION)
        if self._system and self.example == self._rendered(self._asking(_QUESTION, [], None)):
            raise SettingsError("--system would have no effect, since the model's chat template leaves it out")

    def _check_languages(self, settings: ModelSettings) -> None:
        try:
            self._rendered(self._asking(_QUESTION, [], None))
        except InputError as error:
            raise SettingsError(
                f"--source-lang {settings.source_lang} and --target-lang {settings.target_lang} must be codes that "
                f"the model knows, such as en and pt-BR, and with these {error}"
            ) from None

    def __call__(self, source: str, messages: Sequence[Message] = (), read_field: FieldReader | None = None) -> str:
        if self._system and any(message["role"] == "system" for message in messages):
            raise InputError("there is a system message already, beside --system")
        if not messages or messages[-1]["role"] == "user":
            return self._rendered([*self._given(self._system), *self._asking(source, messages, read_field)])
        opening, has_answer, _ = self.answered(source, messages[:-1], read_field).rpartition(_ANSWER)
        if not has_answer:
            raise InputError("the model's chat template leaves out a last assistant's message")
        return opening if self.example.endswith(" ") else removesuffix(opening, " ")  # That space is the output's.

    def answered(self, source: str, messages: Sequence[Message] = (), read_field: FieldReader | None = None) -> str:
        """A prompt with its answer, as a chat model saw both in training."""
        asking, answer = self._asking(source, messages, read_field), {"role": "assistant", "content": _ANSWER}
        return self._rendered([*self._given(self._system), *asking, answer], opens_answer=False)

    def _asking(self, source: str, messages: Sequence[Message], read_field: FieldReader | None) -> list[Message]:
        """The last message keeps its parts only if its text stays as it is."""
        *earlier, last = messages or [{"role": "user", "content": source}]
        if (text := self._pattern.filled(source, read_field)) != text_in(last):
            content = text if isinstance(last["content"], str) else [{**last["content"][0], "text": text}]
            last = {**last, "content": content}
        return self._given([*earlier, last])

    def _given(self, messages: Sequence[Message]) -> list[Message]:
        """As the chat template gets them."""
        return [{**message, "content": self._plain(self._content(message))} for message in messages]

    def _content(self, message: Message) -> Any:
        content = message["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if self._languages and message["role"] == "user":
            return [{**self._languages, **part} for part in parts]
        for key in (key for part in parts for key in part if key not in ("type", "text")):
            raise InputError(f"the model's chat template takes no {key} in a part of a {message['role']}'s message")
        # A template that joins the parts could make a marker of two halves.
        joined = "".join(part["text"].strip() for part in parts)
        return parts if parts[1:] and self._takes_parts and self.toggled(joined) == joined else text_in(message)

    @cached_property
    def _takes_parts(self) -> bool:
        contents: list[Any] = [_QUESTION + _ANSWER, [{"type": "text", "text": text} for text in (_QUESTION, _ANSWER)]]
        with suppress(InputError):
            whole, in_parts = (self._rendered([{"role": "user", "content": content}]) for content in contents)
            return "".join(whole.split()) == "".join(in_parts.split())
        return False

    def _plain(self, value: Any) -> Any:
        """A user's text, or a JSON value that has some."""
        if isinstance(value, dict):
            return {self._plain(key): self._plain(one) for key, one in value.items()}
        if isinstance(value, list):
            return list(map(self._plain, value))
        return self.toggled(value) if isinstance(value, str) else value

    def _rendered(self, messages: Sequence[Message], opens_answer: bool = True) -> str:
        if self._chat is None:
            return self.toggled(messages[-1]["content"])
        return self.toggled(self._chat.render(messages, opens_answer, self._switches))

    def toggled(self, text: str) -> str:
        """The tokenizer takes a marker for a token only after `MARK`. This adds that to each marker, or takes it away.

        A user's text comes through here twice, and so ends up as it was. The chat template's own comes through once,
        and that of --prompt-template three times.
        """
        if self._markers is None:
            return text
        return self._markers.sub(lambda found: found[2] if found[1] else MARK + found[2], text)


def with_template(
    model: Conventions, settings: ModelSettings, own_chat: ChatFormat | None, tokenizer: Tokenizer
) -> Conventions:
    """`own_chat` is the model's, whether or not it is to be applied. `tokenizer` is the source's."""
    chat = own_chat if settings.chat else None
    if chat is not None and chat.takes_languages:
        if lacking := [flag(name) for name in ("source_lang", "target_lang") if not getattr(settings, name)]:
            missing = f"this model needs {' and '.join(lacking)}: it takes codes such as en and pt-BR"
            return replace(model, tokens=replace(model.tokens, missing=missing))
        model = replace(model, translates=settings.source_lang != settings.target_lang)
    template = PromptTemplate(settings, chat, tokenizer)
    source = replace(model.source, has_markers=bool(tokenizer.subwords.controls))
    prompt = template.example
    written = source.tokenizer.decode(source.dictionary.string(source.tokens_of(prompt)))
    before, _, after = written.partition(_QUESTION)
    model = replace(model, source=source, template=template, around_source=(before.strip(), after.strip()))
    if not model.continues:
        return model
    is_in_turns = own_chat and (settings.chat or own_chat.is_imitated_by(template.instruction))
    if own_chat and own_chat.reasoning_tags and is_in_turns and not settings.is_earlier_run:
        model = replace(model, reasoning=ReasoningTags(*map(template.toggled, own_chat.reasoning_tags)))
    tokens, ends = model.tokens, model.tokens.ends or (model.tokens.end,)
    marker_ids = set(source.index(tokenizer.subwords.control_symbols()))
    if chat is None:
        is_closed = prompt[-1].isspace() or source.tokens_of(prompt)[-1] in marker_ids
        gap = _gap(model, prompt, prompt) if is_closed else " "
    else:
        answered = template.answered(_QUESTION)
        opening, _, closing = answered.partition(_ANSWER)
        gap = _gap(model, prompt, opening)
        end_of_turn = [token for token in source.tokens_of(closing) if token in marker_ids][:1]
        ends, prompt = tuple(dict.fromkeys([*end_of_turn, *ends])), prompt + answered
        hidden = tuple(dict.fromkeys([*tokens.hidden, *end_of_turn]))
        # The template writes the start symbol itself, if the model has one.
        model = replace(model, max_source_tokens=model.max_source_tokens + tokens.reads_start)
        tokens = replace(tokens, start=tokens.start_symbol, reads_start=False, ends=ends, hidden=hidden)
    markers = sorted({*ends, *marker_ids.intersection(source.tokens_of(prompt))})
    return replace(model, tokens=replace(tokens, markers=tuple(markers)), gap=gap)


def _gap(model: Conventions, prompt: str, opening: str) -> str:
    """A space, if an answer after `opening` begins with one that `prompt` lacks.

    The template may write it, or the tokenizer may put it after a marker. The two texts may differ earlier too:
    Mistral's template has the system message only in a chat that a user's message ends.
    """
    spaced = model.target.tokens_of(" " + _ANSWER)
    is_spaced = model.source.tokens_of(opening + _ANSWER)[-len(spaced) :] == spaced
    return " " if is_spaced and not prompt.endswith(" ") else ""
