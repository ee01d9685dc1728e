"""`ravla index`, `ravla inspect`, `ravla alias` and `ravla remove`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from ravla.cli.console import print_json, print_table, stdout
from ravla.cli.options import Device, Json, split_settings, words
from ravla.core.errors import ConfigError, DataError, StoreError

if TYPE_CHECKING:
    from ravla.policy.settings import Settings

LISTED_EPISODES = 100
Models = Annotated[
    str | None, Option("--checkpoint", help="A checkpoint's folder, or none; by default the bundled one.")
]
Robot = Annotated[str | None, Option(metavar="NAME_OR_FILE", help="The robot's name, or a YAML file of its spec.")]
Instruction = Annotated[str | None, Option(help="The task in words, for every episode.")]
Fps = Annotated[float | None, Option(help="Steps a second, where the data stores no rate.")]
Episodes = Annotated[str | None, Option(metavar="LIST", help="The source's episode numbers, such as 0,3,5-9.")]
PerTask = Annotated[int | None, Option(help="Only the first so many episodes of each task.")]
SOURCES = "Data sets; with none, build the buffer's caches. Then any data.*, robot.* and backbone.* settings."


def _read(arguments: list[str] | None, context: Context) -> tuple[list[str], "Settings"]:
    """The paths among `arguments`; and the settings among them, with the flags that `index` and `inspect` share."""
    from ravla.policy.settings import Settings

    paths, overrides = split_settings(arguments)
    flags = ("checkpoint", "device", "robot", "episodes", "instruction", "fps", "per_task")
    return paths, Settings.parse(overrides, **{name: context.params.get(name) for name in flags})


def index(
    context: Context,
    output: Annotated[str, Option("-o", "--output", metavar="BUFFER", help="The buffer to create or add to.")],
    arguments: Annotated[list[str] | None, words("[SOURCE]... [key=value]...", SOURCES)] = None,
    checkpoint: Models = None,
    robot: Robot = None,
    instruction: Instruction = None,
    fps: Fps = None,
    episodes: Episodes = None,
    per_task: PerTask = None,
    replace: Annotated[bool, Option("--replace", help="Remove earlier versions of episodes that changed.")] = False,
    clear: Annotated[bool, Option("--clear-caches", help="Delete the caches of all other checkpoints.")] = False,
    device: Device = None,
    json: Json = False,
) -> None:
    """Add demonstrations to a buffer. After a kill, the same command completes it."""
    from ravla.buffer.store import Store

    sources, settings = _read(arguments, context)
    store = Store(output, create=bool(sources))
    from ravla.policy.indexing import index

    new = not store.exists
    if (done := index(sources, store, settings, replace=replace, clear=clear)) is None:
        return
    if json:
        print_json(asdict(done))
    elif sources:
        if new and store.exists:
            print_table(f"The robot {store.spec.name!r}:", ["dimension", "meaning", "unit"], store.spec.table())
        stdout(f"Added {len(done.added)} episode(s) to {output}; {len(done.present)} were there already.")
        if done.outdated:
            fate = "were removed" if replace else "are kept, and can be retrieved; add --replace to remove them"
            stdout(f"{len(done.outdated)} earlier version(s) of changed episodes {fate}.")
    else:
        stdout(f"The caches of {len(done.present)} episode(s) in {output} are ready.")
    if done.damaged:
        raise DataError(f"{len(done.damaged)} episode(s), named above, were left out. Any others are indexed.")


def inspect(
    context: Context,
    arguments: Annotated[list[str], words("PATH [key=value]...", "A data set, a buffer or a checkpoint.")],
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a page with pictures and plots.")] = None,
    quick: Annotated[bool, Option("--quick", help="Read only metadata, and look for no damage in the rest.")] = False,
    checkpoint: Models = None,
    robot: Robot = None,
    instruction: Instruction = None,
    fps: Fps = None,
    episodes: Episodes = None,
    per_task: PerTask = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Show what a data set, a buffer or a checkpoint holds, and what is wrong with it."""
    from ravla.inspection.report import inspect, overview

    paths, settings = _read(arguments, context)
    if len(paths) != 1:
        raise ConfigError(f"Got the paths {paths}; expected one.")
    if html:
        from ravla.inspection.page import inspect_to_page

        report = inspect_to_page(paths[0], settings, html, quick=quick)
    else:
        report = inspect(paths[0], settings.reading, quick=quick)
    if json:
        print_json(report.to_dict())
    else:
        stdout(f"The {report.kind} {report.path}")
        for name, value in overview(report).items():
            stdout(f"  {name + ':':<12}{value}")
        if contents := report.facts.get("contents"):
            title = f"The first {LISTED_EPISODES} episodes (--json lists all):" * (len(contents) > LISTED_EPISODES)
            print_table(title, list(contents[0]), [list(row.values()) for row in contents[:LISTED_EPISODES]])
        for problem in report.problems:
            stdout(f"Note: {problem}")
        if html:
            stdout(f"The page is {html}.")
    if report.damaged:
        raise StoreError(
            "\n".join([f"{len(report.damaged)} part(s) of {report.path} cannot be used.", *report.damaged])
        )


def alias(
    buffer: Annotated[str, Argument(help="The buffer.")],
    task: Annotated[str, Argument(help="The task, as it was taught.")],
    wording: Annotated[str, Argument(help="Another wording, which is to run the same demonstrations.")],
) -> None:
    """Give a taught task another wording. Only taught wordings and their aliases run."""
    from ravla.buffer.store import Store

    Store(buffer, create=False).alias(task, wording)
    stdout(f"{wording!r} now runs {task!r}.")


def remove(
    buffer: Annotated[str, Argument(help="The buffer.")],
    task: Annotated[str | None, Option(metavar="TEXT", help="Every episode with this instruction.")] = None,
    episode: Annotated[list[str] | None, Option(metavar="ID", help="An episode's id; may be repeated.")] = None,
    alias: Annotated[str | None, Option(metavar="TEXT", help="An alias; its task stays.")] = None,
) -> None:
    """Delete episodes from a buffer, with their caches; or an alias."""
    from ravla.buffer.store import Store

    if (task is not None) + bool(episode) + (alias is not None) != 1:
        raise ConfigError("Say what to remove with either --task, --episode or --alias; `ravla inspect` lists them.")
    store = Store(buffer, create=False)
    if alias is not None:
        store.remove_alias(alias)
        stdout(f"Removed the alias {alias!r} from {buffer}.")
        return
    ids = set(episode or store.ids_of_task(task or ""))
    store.remove(ids)
    stdout(f"Removed {len(ids)} episode(s) from {buffer}; {len(store.ids())} remain.")
