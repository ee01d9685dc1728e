"""Arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

from ravla.policy.methods import METHODS

Buffer = Annotated[str, Option("--buffer", help="The buffer of demonstrations.")]
Checkpoint = Annotated[
    str | None, Option("--checkpoint", help="A checkpoint's folder, a π0, or none; by default the bundled one.")
]
Method = Annotated[str | None, Option("--method", help=f"One of {', '.join(METHODS)}; by default the best.")]
Device = Annotated[str | None, Option("--device", help="cpu, cuda or mps; by default a GPU if there is one.")]
Workers = Annotated[
    int | None, Option("--workers", min=1, help="Processes, up to one a core; by default that, or one on a GPU.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]


def words(metavar: str, text: str) -> object:
    """Any number of names and `key=value` settings, which `split_settings` tells apart."""
    return Argument(metavar=metavar, help=text, show_default=False)


def split_settings(arguments: list[str] | None) -> tuple[list[str], list[str]]:
    """The names, and the `key=value` settings. A path that exists is a name, even if it holds an equals sign."""
    from os.path import lexists

    settings = [word for word in arguments or () if "=" in word and "/" not in word.split("=")[0] and not lexists(word)]
    return [word for word in arguments or () if word not in settings], settings


def with_device(settings: list[str] | None, device: str | None) -> list[str]:
    """For training, where --device is short for a setting."""
    return [*(settings or ()), *([f"train.device={device}"] if device else ())]
