"""Names of a package that load on first use, so that importing it loads neither torch nor an optional extra."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_names(package: str, modules: Mapping[str, str], check: Callable[[], None] = lambda: None) -> Any:
    """A `__getattr__` for `package`, which calls `check` and then takes each name from its module below it."""

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        check()
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return load
