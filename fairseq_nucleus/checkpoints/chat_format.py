"""A model's chat template, rendered in Jinja's sandbox as transformers does it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..backports import cache
from ..errors import InputError
from ..extras import import_extra


@dataclass(frozen=True)
class ChatFormat:
    template: str
    variables: dict[str, str]  # such as bos_token
    markers: Sequence[str]  # the whole tokens that the template can write

    def render(self, messages: Sequence[Mapping[str, str]], opens_answer: bool = True) -> str:
        given = {"messages": messages, "add_generation_prompt": opens_answer, "tools": None, "documents": None}
        try:
            return _compiled(self.template).render(**self.variables, **given)
        except Exception as error:  # A template is a program, and can raise anything.
            raise InputError(f"the model's chat template fails: {error}") from None


def _raise(message: str) -> None:
    raise ValueError(message)


@cache
def _compiled(template: str) -> Any:
    """Jinja is imported only now, since --user-dir must need nothing that fairseq does not."""
    ext, sandbox = (import_extra(f"jinja2.{module}", "--chat") for module in ("ext", "sandbox"))

    class Generation(ext.Extension):  # type: ignore[name-defined]
        """The tag marks an assistant's text for training, and changes none of it."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    extensions = [Generation, ext.loopcontrols]
    jinja = sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    jinja.globals.update(raise_exception=_raise, strftime_now=lambda pattern: datetime.now().strftime(pattern))
    return jinja.from_string(template)
