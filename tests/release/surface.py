"""What the package offers to programs and to the command line, as plain data."""

import importlib
import inspect
import re
import sys

from fairseq_nucleus.backports import cache
from tests.support.commands import ROOT, generate, interactive, nucleus, run

COMMANDS = ("decode", "score", "rescore", "explain", "sweep", "report", "import", "prepare", "check", "path")
SCRIPTS = ("benchmark", "iwslt14", "webtext", "wmt14", "xsum")
IN_THE_DOCS = (
    "fairseq_nucleus.settings.generator.GeneratorSettings",
    "fairseq_nucleus.importers.transformer.Shape",
    "fairseq_nucleus.importers.transformer.convert",
    "fairseq_nucleus.importers.vocabulary.byte_level",
)


def parameters(function):
    """Each one's name, kind and default."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def members(kind):
    """The public ones that this package defines, with the parameters of those that can be called."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("fairseq_nucleus")]
    names = {name for base in ours for name in [*vars(base), *vars(base).get("__annotations__", ())]}
    found = {name: getattr(kind, name, None) for name in sorted(names) if name == "__call__" or name[0] != "_"}
    return {name: parameters(member) if inspect.isroutine(member) else None for name, member in found.items()}


def describe(path):
    module, _, name = path.rpartition(".")
    value = getattr(importlib.import_module(module), name)
    return {"parameters": parameters(value), "members": members(value) if inspect.isclass(value) else {}}


@cache
def offered_names():
    """Those in an `__all__`, and those that the docs import. The backports are Python's own, and differ with it."""
    files = [path for path in sorted((ROOT / "fairseq_nucleus").rglob("*.py")) if "\n__all__" in path.read_text()]
    parts = (path.relative_to(ROOT).with_suffix("").parts for path in files if path.stem != "backports")
    modules = [importlib.import_module(".".join(part for part in path if part != "__init__")) for path in parts]
    return [*(f"{module.__name__}.{name}" for module in modules for name in module.__all__), *IN_THE_DOCS]


def help_of(command):
    if command in COMMANDS:
        return nucleus(command, "--help").text
    if command in SCRIPTS:
        return run(ROOT / f"scripts/{command}.sh", "--help", env={"PYTHON": sys.executable}).text
    text = {"fairseq-generate": generate, "fairseq-interactive": interactive}[command]("--help").text
    return text.split("\nfairseq_nucleus:\n")[1].split("\n\n")[0]


@cache
def flags_of(command):
    """Those that begin an entry of its help."""
    entries = re.findall(r"(?m)^  (-.*?)(?:  |$)", help_of(command))
    return sorted({flag for entry in entries for flag in re.findall(r"(?<!\S)--?[a-z][\w-]*", entry)})
