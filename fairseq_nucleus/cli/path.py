"""Print the folder to give to fairseq's --user-dir."""

from __future__ import annotations

import argparse

from ..version import USER_DIR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(args: argparse.Namespace) -> None:
    print(USER_DIR)
