"""Names for the dimensions of a state or an action."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_GENERIC = re.compile(r"(obs[./]|observations?[./])?(actions?|states?|qpos|proprio)")
_ATTRIBUTES = ("names", "joint_names", "columns")


def name_dimensions(key: str, width: int, stored: Sequence[str], joined: bool) -> list[str]:
    """Names for one column, which may be `joined` to others. Empty if they would say nothing."""
    generic = _GENERIC.fullmatch(key)
    if len(stored) != width or (joined and not generic and only_count(stored)):
        return after_key(key, width) if joined or not generic else []
    if generic or not joined:
        return list(stored)
    # A robot finds its motors by names such as elbow.pos. A name such as x means little without its column.
    return [name if name.endswith((".pos", ".vel")) else f"{key}.{name}" for name in stored]


def after_key(key: str, width: int) -> list[str]:
    return [f"{key}[{i}]" for i in range(width)] if width > 1 else [key]


def only_count(names: Sequence[str]) -> bool:
    """Whether the names are one word with a number, such as motor_0 and motor_1."""
    stems = {re.sub(r"[0-9]+$", "", name) for name in names}
    return len(stems) <= 1 and stems.isdisjoint(names)


def flatten(names: Any) -> list[str]:
    """Stored names, which may be nested in lists and dicts, or map to their positions."""
    names = names.tolist() if hasattr(names, "tolist") else names
    if isinstance(names, dict):
        if all(isinstance(position, int) for position in names.values()):
            return sorted(names, key=names.__getitem__)
        flat = flatten(list(names.values()))
        if len(set(flat)) == len(flat):
            return flat
        return [f"{group}.{name}" for group, part in names.items() for name in flatten(part)]
    if isinstance(names, list):
        return [name for part in names for name in flatten(part)]
    if isinstance(names, bytes):
        return [names.decode(errors="replace")]
    return [names] if isinstance(names, str) else []


def from_attributes(attributes: Mapping[str, Any]) -> list[str]:
    """The names that an HDF5 or zarr array carries."""
    return next((flatten(attributes[name]) for name in _ATTRIBUTES if name in attributes), [])


def from_modality(modality: Mapping[str, Any], column: str, width: int) -> list[str]:
    """The names that GR00T's modality.json gives to slices of `column`. Empty if it gives none."""
    names = (unnamed := after_key(column, width)).copy()
    for role, usual in (("state", "observation.state"), ("action", "action")):
        for key, part in modality.get(role, {}).items():
            if (part.get("original_key") or usual) == column:
                start, end = int(part["start"]), int(part["end"])
                if not 0 <= start < end <= width:
                    raise ValueError(f"{role}.{key} runs from {start} to {end}, but {column} has {width} dimensions")
                names[start:end] = after_key(key, end - start)
    return names if names != unnamed else []
