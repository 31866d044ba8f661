"""`irgraph runtime install`."""

from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer(help="Set up the runtimes that pip cannot install.", no_args_is_help=True)


class Runtime(StrEnum):
    CAFFE2 = "caffe2"


class Engine(StrEnum):
    DEFAULT = "default"
    IDEEP = "ideep"


@app.command()
def install(
    runtime: Annotated[Runtime, typer.Argument(help="The runtime to set up.")],
    engine: Annotated[
        Engine, typer.Option(help="ideep sets up the larger build that runs --engine ideep nets.")
    ] = Engine.DEFAULT,
) -> None:
    """Set up Caffe2 in the user's cache folder, unless it is already there."""
    from irgraph.backends.caffe2.runtime import builds, install

    install.install(builds.IDEEP if engine is Engine.IDEEP else builds.STANDARD, typer.echo)
