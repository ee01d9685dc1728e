"""From LeRobot's `--robot.*` flags to its robot. LeRobot is imported only to make one."""

import pkgutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from ravla.core.errors import ConfigError
from ravla.core.files import suggest

PREFIX = "--robot."
PLUGIN = "discover_packages_path"


def split_flags(words: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """The values of `--robot.KEY=VALUE` and `--robot.KEY VALUE` by KEY, and the other words."""
    flags, others, remaining = {}, [], iter(words)
    for word in remaining:
        if not word.startswith(PREFIX):
            others.append(word)
            continue
        key, equals, value = word.removeprefix(PREFIX).partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise ConfigError(f"Got {word} with no value; expected {word}=VALUE.")
        flags[key] = value
    return flags, others


def make_robot(flags: Mapping[str, str]) -> Any:
    """The unconnected robot that `flags` describe, such as `{"type": "so101_follower", "port": "/dev/ttyACM0"}`."""
    try:
        import draccus
        from lerobot import cameras, robots
        from lerobot.configs.parser import load_plugin
        from lerobot.utils.import_utils import register_third_party_plugins
    except ImportError as error:
        raise ConfigError(
            f"LeRobot cannot be imported ({error}). In ravla's folder, on Python 3.13, run: pip install '.[lerobot]'"
        ) from error
    for package in (robots, cameras):  # a type is known once its package has been imported
        for module in pkgutil.iter_modules(package.__path__):
            with suppress(ImportError):
                import_module(f"{package.__name__}.{module.name}")
    register_third_party_plugins()
    flags = dict(flags)
    try:
        if PLUGIN in flags:
            load_plugin(flags.pop(PLUGIN))
        _check_names(flags, robots.RobotConfig.get_known_choices())
        # draccus.parse would do this, but its use of argparse fails on Python 3.14.
        values = draccus.utils.deflatten({key: _value(text) for key, text in flags.items()})
        return robots.make_robot_from_config(draccus.decode(robots.RobotConfig, values))
    except ConfigError:
        raise
    except Exception as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise ConfigError(
            f"LeRobot cannot make the robot: {error}{cause}. Give the --robot.* flags that lerobot-record had."
        ) from error


def _check_names(flags: Mapping[str, str], kinds: Mapping[str, Any]) -> None:
    if (kind := flags.get("type", "")) not in kinds:
        raise ConfigError(f"--robot.type is {kind!r}. {suggest(kind, sorted(kinds))}")
    known = ["type", *(field.name for field in fields(kinds[kind]))]
    for key in flags:
        if (name := key.partition(".")[0]) not in known:
            raise ConfigError(f"A {kind} has no {PREFIX}{name}. {suggest(name, known)}")


def _value(text: str) -> Any:
    """YAML, or `include FILE` for a file's."""
    from draccus import cfgparsing

    if text.startswith("include "):
        with Path(text.removeprefix("include ")).open(encoding="utf-8") as file:
            return cfgparsing.load_config(file)
    return cfgparsing.parse_string(text)
