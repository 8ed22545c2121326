"""The `noisydt` command, and how it reports failures."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from datasets_spec.errors import explain
from noisydt.commands import stages, stores, studies

COMMANDS = {str(c.name): c for c in (*stages.COMMANDS, *stores.COMMANDS, *studies.COMMANDS)}


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo("\nInterrupted. Nothing is harmed: run the same command again.", err=True)
        os._exit(130)  # Beam's threads cannot be stopped; every write is safe against a kill
    except Exception as error:
        if not (message := explain(error)):
            raise
        click.echo(f"Error: {message}", err=True)
        sys.exit(1)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        with reporting():
            return super().invoke(context)


@click.group(
    cls=_Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="noisydt")
def main() -> None:
    """Offline RL on noise-augmented Atari data: dataset, then train, then eval."""
