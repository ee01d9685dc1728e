"""`ravla train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ravla.cli.console import print_trained
from ravla.cli.options import Device, split_settings, with_device, words
from ravla.config import load_config
from ravla.core.errors import ConfigError


def train(
    arguments: Annotated[list[str], words("BUFFER... [key=value]...", "Buffers of any robots, and settings.")],
    output: Annotated[Path, Option("-o", "--output", help="The new checkpoint's folder.")],
    config: Annotated[str, Option(help="A preset's name or a YAML file.")] = "default",
    device: Device = None,
) -> None:
    """Train the retriever, the comparer and the expert. After a kill, the same command resumes."""
    buffers, settings = split_settings(arguments)
    if not buffers:
        raise ConfigError("Got no buffer to train on; name one that `ravla index` made.")
    chosen = load_config(config, with_device(settings, device))
    from ravla.training.run import train

    train(buffers, output, chosen)
    print_trained(output, f"ravla eval --buffer {buffers[0]} --checkpoint {output}")
