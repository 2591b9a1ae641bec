"""The `gpupipe` command."""

import argparse
import importlib
from collections.abc import Sequence

# Each module has `add_commands(commands)`, which sets `run`: from the parsed arguments to an exit status.
_COMMAND_MODULES = ("gpupipe.cli.doctor", "gpupipe.cli.stored")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpupipe")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMAND_MODULES:
        importlib.import_module(module).add_commands(commands)
    parsed = parser.parse_args(arguments)
    return int(parsed.run(parsed))
