"""The `gpupipe` command."""

import argparse
from collections.abc import Sequence

from gpupipe.cli import doctor, stored


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpupipe")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    # Each command sets `run`: from the parsed arguments to an exit status.
    doctor.add_commands(commands)
    stored.add_commands(commands)
    parsed = parser.parse_args(arguments)
    return int(parsed.run(parsed))
