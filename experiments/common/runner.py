"""The one way in which a script chooses its rows, resumes and saves. It loads no torch, whose memory would count."""

import json
import platform
import re
import subprocess
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

from ravla.cli.console import reporting
from ravla.core.errors import ConfigError, RavlaError
from ravla.core.files import once, suggest, write_atomically
from ravla.core.processes import cores, quiet_libraries

RUNS, RESULTS = Path("runs"), Path(__file__).parents[1] / "results"
RAVLA = [sys.executable, "-m", "ravla"]
PACKAGES = ("torch", "transformers", "onnxruntime", "mujoco", "metaworld", "robosuite", "lerobot")
Result = dict[str, Any]


class Option(NamedTuple):
    """A script's own `--name`."""

    help: str
    type: Callable[[str], Any] = str
    default: Any = None
    nargs: str | None = None
    protocol: bool = True  # with another value than the default, a run is not the published measurement


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def run(rows: Mapping[str, Callable[..., Result]], on_request: Collection[str] = (), **options: Option) -> None:
    """Measure the rows that the command line names, and save each in `results/SCRIPT.json` as it finishes.

    The rows `on_request` run only if named. With `options`, each row is called with the parsed command line.
    A row whose result says that it is a "rehearsal" is never saved.
    """
    published = RESULTS / f"{Path(sys.argv[0]).stem}.json"
    listed = "".join(f"\n  {row}{' (only if named)' * (row in on_request)}" for row in rows)
    parser = _parser(epilog=f"rows:{listed}")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a row, or the part before its / or comma; default: all")
    parser.add_argument("-o", "--output", type=Path, help=f"the file to save in, in place of results/{published.name}")
    for name, option in options.items():
        settings = {"type": option.type, "default": option.default, "nargs": option.nargs, "help": option.help}
        parser.add_argument(f"--{name}", **settings)  # type: ignore[arg-type]
    with command(parser) as asked:
        asked.rows = choose(rows, asked.rows) or [row for row in rows if row not in on_request]
        changed = [name for name, o in options.items() if o.protocol and getattr(asked, name) != o.default]
        if not (file := asked.output or (None if changed else published)):
            print(f"--{changed[0]} changes the protocol, so nothing is saved without --output.", file=sys.stderr)
        for row in asked.rows:
            result = rows[row](asked) if options else rows[row]()
            print(row, json.dumps(result), flush=True)
            if file and not result.get("rehearsal"):
                saved = once(file, dict) | {row: result | {"machine": machine()}}
                write_atomically(file, (json.dumps(saved, indent=1) + "\n").encode())


def choose(rows: Collection[str], names: Sequence[str]) -> list[str]:
    """The rows that have these `names`, or are in tables that do."""
    chosen = []
    for name in names:
        if not (found := [row for row in rows if name in (row, re.split("[/,]", row)[0])]):
            raise ConfigError(f"There is no row {name!r}. {suggest(name, list(rows))}")
        chosen += found
    return list(dict.fromkeys(chosen))


@contextmanager
def command(parser: ArgumentParser | None = None) -> Iterator[Namespace]:
    """A script's body, with `--help`, progress and error messages as `ravla` has them."""
    parser = parser or _parser()
    asked = parser.parse_intermixed_args()
    quiet_libraries()
    try:
        with reporting():
            yield asked
    except RavlaError as error:
        parser.exit(2, f"Error: {error}\n")


def _parser(**settings: Any) -> ArgumentParser:
    description = sys.modules["__main__"].__doc__
    return ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter, **settings)


def machine() -> Result:
    info = Path("/proc/cpuinfo")
    cpu = re.findall(r"model name\s*: (.*)", info.read_text() if info.exists() else "") or [platform.machine()]
    found = {"system": platform.system(), "cpu": cpu[0], "cores": cores()}
    if torch := sys.modules.get("torch"):
        from ravla.core.devices import fast_dtype

        found |= {"threads": torch.get_num_threads(), "bfloat16": fast_dtype(torch.device("cpu")) == torch.bfloat16}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def ravla(*arguments: object) -> str:
    """Run a command in a process of its own, and return what it prints."""
    done = subprocess.run([*RAVLA, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RavlaError(f"`ravla {' '.join(map(str, arguments))}` failed.")
    return done.stdout
