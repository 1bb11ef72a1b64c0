"""The process in which chat templates run, in Jinja's sandbox and with the helpers that transformers gives them.

A template is a program from whoever published the model. The sandbox keeps it from files and modules, but only a
process can be held to a time and a size. This file runs as a script, and imports nothing of the package's, so that it
starts quickly. It answers each line of JSON on its standard input with one on its standard output.
"""

from __future__ import annotations

import json
import resource
import signal
import sys
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

# For one prompt. The characters are those beyond what quoting the messages can take.
MAX_MEGABYTES, MAX_ADDED_CHARACTERS = 500, 1_000_000
_MAX_ERROR_CHARACTERS = 300


def _raise(message: str) -> None:
    raise ValueError(message)


def _environment() -> Any:
    """Jinja is imported only now, since --user-dir must need nothing that fairseq does not."""
    from jinja2 import ext, sandbox

    class Generation(ext.Extension):
        """The tag marks an assistant's text for training, and changes none of it."""

        tags = {"generation"}  # noqa: RUF012  (Jinja declares it so.)

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    extensions = [Generation, ext.loopcontrols]
    jinja = sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    jinja.globals.update(raise_exception=_raise, strftime_now=lambda pattern: datetime.now().strftime(pattern))
    return jinja


@lru_cache(maxsize=8)
def _compiled(template: str) -> Any:
    return _environment().from_string(template)


def _answer(request: str) -> dict[str, Any]:
    """The template's text. A request without variables asks for the names of those that it reads."""
    from jinja2 import meta

    try:
        template, variables, seconds = json.loads(request)
        # The timer counts CPU time, and its signal ends the process even in the middle of one long operation.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        if variables is None:
            return {"names": sorted(meta.find_undeclared_variables(_environment().parse(template)))}
        text = _compiled(template).render(variables)
    except MemoryError:
        return {"error": f"takes more than its limit of {MAX_MEGABYTES} MB"}
    except Exception as error:  # A template can raise anything.
        return {"error": f"fails: {' '.join(str(error)[:_MAX_ERROR_CHARACTERS].split())}"}
    if len(text) > 2 * len(request) + MAX_ADDED_CHARACTERS:
        return {"error": f"adds more than its limit of {MAX_ADDED_CHARACTERS:,} characters"}
    return {"text": text}


def _serve() -> None:
    with suppress(ValueError):  # A lower limit may be in force, and macOS takes none.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEGABYTES << 20, MAX_MEGABYTES << 20))
    for request in sys.stdin:
        print(json.dumps(_answer(request)), flush=True)


if __name__ == "__main__":
    _serve()
