"""Gathers the commands."""

from __future__ import annotations

from typing import Annotated

import typer

import samediff
from samediff.cli import demo, evaluating, generating, models, running, training, tuning

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"samediff {samediff.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run, differentiate, train and convert model files. Try `samediff demo`."""


for _command in (
    models.inspect,
    running.run,
    running.grad,
    training.train,
    evaluating.evaluate,
    generating.generate,
    tuning.finetune,
    models.convert,
    running.profile,
    models.draw,
    demo.demo,
):
    app.command()(_command)
