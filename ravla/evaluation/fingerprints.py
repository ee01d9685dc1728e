"""What a saved trial's result depends on, so that it is not reused once any of that has changed."""

import hashlib
import json
import sys
from contextlib import closing
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import numpy as np

from ravla.sim import make_simulator

_PACKAGE = Path(__file__).parents[1]
_UNUSED = {"cli", "motion", "planner", "serving", "training"}  # the layers of imports keep these out of a trial
_SOURCES = {".py", ".xml", ".mjcf", ".urdf", ".bddl", ".yaml", ".yml", ".toml", ".obj", ".stl"}


def digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def software(*also: str) -> str:
    """The version of every installed package, simulators among them; and ravla's own code, with the parts `also`."""
    return digest([sorted({f"{package.name} {package.version}" for package in distributions()}), _code(_PACKAGE, also)])


@cache
def _code(package: Path, also: tuple[str, ...]) -> list[str]:
    files = sorted(package.rglob("*.py"))
    return [_hash(file) for file in files if file.relative_to(package).parts[0] not in _UNUSED.difference(also)]


def own_environment(env: str) -> list[str]:
    """For `module:function`: the files of its package or beside its module, and how its first episode begins."""
    if ":" not in env:
        return []
    with closing(make_simulator(env)) as simulator:
        simulator.reset(0)
        seen = simulator.observe()
        begins = b"".join(np.asarray(part).tobytes() for part in (seen.state, *seen.images.values()))
        found = [hashlib.sha256(begins).hexdigest(), seen.instruction, f"{simulator.fps} {simulator.max_steps}"]
    top = sys.modules[env.partition(":")[0].partition(".")[0]]
    files = [file for folder in getattr(top, "__path__", ()) for file in Path(folder).rglob("*")]
    beside = Path(top.__file__).parent.iterdir() if top.__file__ and not files else files
    return found + [_hash(file) for file in sorted(beside) if file.suffix.lower() in _SOURCES and file.is_file()]


def _hash(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
