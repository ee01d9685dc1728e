"""Messages as openpi sends them: one msgpack map, in which a NumPy value is a map with binary keys."""

import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import msgpack
import numpy as np

from ravla.core.errors import MessageError

MAX_BYTES = 16 << 20
MAX_ENTRIES = 1024  # in one list or map
MAX_VALUES = 20_000  # in all of them: a byte on the wire can become a Python object
MAX_AXES = 8
_NUMERIC = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")


def encode(message: Mapping[str, Any]) -> bytes:
    return msgpack.packb(message, default=_from_numpy)


def decode(content: bytes | str) -> dict[str, Any]:
    """The map in `content`, whose arrays are read-only. It holds plain values and numeric arrays, and nothing else."""
    if isinstance(content, str):
        raise MessageError("Got a text message; expected a binary one that holds a msgpack map.")
    values = 0

    def finish(container: Any) -> Any:
        nonlocal values
        values += 1 + len(container)
        if values > MAX_VALUES:
            raise MessageError(f"The message holds over {MAX_VALUES} values. Send images as NumPy arrays, not lists.")
        return _to_numpy(container) if isinstance(container, dict) else container

    try:
        message = msgpack.unpackb(
            content,
            object_hook=finish,
            list_hook=finish,
            ext_hook=_refuse_extension,
            max_array_len=MAX_ENTRIES,
            max_map_len=MAX_ENTRIES,
            max_ext_len=0,
        )
    except (ValueError, TypeError, ArithmeticError, msgpack.UnpackException) as error:
        reason = str(error) or type(error).__name__
        raise MessageError(f"The message cannot be read ({reason:.200}); expected one msgpack map.") from error
    if not isinstance(message, dict):
        raise MessageError(f"The message is a {type(message).__name__}; expected a msgpack map.")
    return message


def _from_numpy(value: Any) -> Any:
    if not (isinstance(value, np.ndarray | np.generic) and _NUMERIC.fullmatch(value.dtype.str)):
        raise MessageError(f"Cannot send a {type(value).__name__}; expected plain values and numeric NumPy arrays.")
    if isinstance(value, np.generic):
        return value.item()
    return {b"__ndarray__": True, b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}


def _to_numpy(entries: dict) -> Any:
    if b"__ndarray__" not in entries and b"__npgeneric__" not in entries:
        return entries
    name, data, shape = (entries.get(key) for key in (b"dtype", b"data", b"shape"))
    if not (isinstance(name, str) and _NUMERIC.fullmatch(name)):
        raise MessageError(f"An array has the dtype {name!r:.40}; expected numbers, such as '|u1' or '<f4'.")
    dtype = np.dtype(name)
    if b"__ndarray__" not in entries:
        if not isinstance(data, int | float):
            raise MessageError(f"A NumPy scalar holds a {type(data).__name__}; expected a number.")
        return data
    if not (isinstance(shape, list) and len(shape) <= MAX_AXES and all(type(n) is int and n >= 0 for n in shape)):
        raise MessageError(f"An array has the shape {shape!r:.80}; expected up to {MAX_AXES} sizes from 0.")
    if not isinstance(data, bytes) or len(data) != math.prod(shape) * dtype.itemsize:
        found = f"{len(data)} bytes" if isinstance(data, bytes) else f"a {type(data).__name__}"
        raise MessageError(
            f"An array of {dtype} with shape {shape} holds {found}; expected {math.prod(shape) * dtype.itemsize} bytes."
        )
    return np.frombuffer(data, dtype).reshape(shape)


def _refuse_extension(code: int, data: bytes) -> NoReturn:
    raise MessageError(f"The message has the msgpack extension type {code}; expected plain values and arrays.")
