"""Reads a sweep's folder as a user's script would, by the documented format."""

import json


def cell_folders(out):
    return {cell["name"]: out / cell["folder"] for cell in json.loads((out / "sweep.json").read_text())["cells"]}


def outputs(out):
    return {name: (folder / "output.txt").read_text().splitlines() for name, folder in cell_folders(out).items()}


def traces(out, name):
    return [json.loads(line) for line in (cell_folders(out)[name] / "trace.jsonl").read_text().splitlines()]


def summary(out, name):
    return json.loads((cell_folders(out)[name] / "cell.json").read_text())
