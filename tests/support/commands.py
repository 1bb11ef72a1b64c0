"""Runs real commands: in this process for speed, or in a new one where start-up is the point."""

import contextlib
import importlib
import io
import logging
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

from fairseq_nucleus.backports import zip
from fairseq_nucleus.version import USER_DIR

ROOT = USER_DIR.parent


@dataclass
class Printed:
    status: int
    text: str  # standard output, standard error and the log, in order

    @property
    def last_line(self):
        return self.text.strip().splitlines()[-1]

    def lines(self, kind):
        """Each sentence's lines of one kind, such as H, as lists of their fields."""
        found = {}
        for sentence, rest in re.findall(rf"^{kind}-(\d+)\t(.*)$", self.text, re.MULTILINE):
            found.setdefault(int(sentence), []).append(rest.split("\t"))
        return dict(sorted(found.items()))

    def texts(self, kind="H"):
        assert self.status == 0, self.text[-2000:]
        return {sentence: [line[-1] for line in lines] for sentence, lines in self.lines(kind).items()}

    def table(self):
        """The rows of the last Markdown table, by their first cells."""
        assert self.status == 0, self.text[-2000:]
        return markdown_table(self.text)

    def refusal(self):
        assert self.status != 0
        assert "Traceback" not in self.text
        return self.last_line


def markdown_table(text):
    lines = re.findall(r"(?m)(?:^\|.*\n)+", text)[-1].splitlines()
    titles, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:]] for line in lines)
    return {cells[0]: dict(zip(titles, cells, strict=True)) for cells in rows}


def words(arguments):
    """Strings are split as a shell would; paths stay whole."""
    return [w for part in arguments for w in (shlex.split(part) if isinstance(part, str) else [str(part)])]


def call(module, function, *arguments):
    stream, root = io.StringIO(), logging.getLogger()
    main = getattr(importlib.import_module(module), function)
    level, status = root.level, 0
    as_typed = mock.patch.object(sys, "argv", [module, *words(arguments)])
    logged = mock.patch.object(root, "handlers", [logging.StreamHandler(stream)])
    with as_typed, logged, contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
        root.setLevel(logging.INFO)
        try:
            main()
        except SystemExit as stop:
            status = 1 if isinstance(stop.code, str) else stop.code or 0
            stream.write(stop.code if isinstance(stop.code, str) else "")
        finally:
            root.setLevel(level)
    return Printed(status, stream.getvalue())


def generate(*arguments):
    return call("fairseq_cli.generate", "cli_main", *arguments, "--num-workers 0 --cpu --user-dir", USER_DIR)


def interactive(*arguments):
    return call("fairseq_cli.interactive", "cli_main", *arguments, "--cpu --user-dir", USER_DIR)


def nucleus(*arguments):
    return call("fairseq_nucleus.cli.main", "main", *arguments)


def run(*arguments, env=None, **options):
    environment = {**{name: value for name, value in os.environ.items() if name != "PYTHONPATH"}, **(env or {})}
    done = subprocess.run(
        words(arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        check=False,
        **options,
    )
    return Printed(done.returncode, done.stdout.decode())


def start_nucleus(*arguments, **options):
    """A new process, whose output and log stay apart."""
    command = [sys.executable, "-m", "fairseq_nucleus", *words(arguments)]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen(command, cwd=ROOT, **streams)


def python(*arguments, **options):
    return run(shlex.quote(sys.executable), *arguments, **options)
