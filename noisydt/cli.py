"""The `noisydt` command, and how it reports failures."""

import os
import re
from typing import Any

import click

from noisydt.commands import stages, stores, studies

TORCH_OUT_OF_MEMORY = "CUDA out of memory|can't allocate memory"  # both are RuntimeErrors


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Nothing is harmed: run the same command again.", err=True)
            os._exit(130)  # Beam's threads cannot be stopped; every write is safe against a kill
        except Exception as error:
            from datasets_spec.errors import NoisydtError, explain

            if isinstance(error, NoisydtError):
                raise click.ClickException(str(error)) from None
            if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
                raise click.ClickException(explain(error)) from None
            if isinstance(error, MemoryError) or re.search(TORCH_OUT_OF_MEMORY, str(error)):
                raise click.ClickException(
                    "Out of memory. Give the job more, or less to do."
                ) from None
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="noisydt")
def main() -> None:
    """Offline RL on noise-augmented Atari data: dataset, then train, then eval."""


for module in (stages, stores, studies):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            main.add_command(command)
