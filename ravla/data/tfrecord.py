"""TFRecord files of `Example` messages, read without TensorFlow.

A record is a whole episode, images included, and protobuf can only parse a message whole. So the outer levels are
stepped through by their lengths, and protobuf gets just the features that are asked for.
"""

import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
from google.protobuf import descriptor_pb2, message_factory

from ravla.data.reader import MAX_METADATA_BYTES, require_content

_HEADER = struct.Struct("<QI")  # the payload's length, and that length's checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum


class Span(NamedTuple):
    """A range of bytes in a file."""

    start: int
    end: int

    def read(self, file: BinaryIO) -> bytes:
        if self.end - self.start > MAX_METADATA_BYTES:
            raise ValueError(f"it has a value larger than the limit of {MAX_METADATA_BYTES >> 20} MB")
        file.seek(self.start)
        return file.read(self.end - self.start)


def records(path: Path) -> Iterator[Span]:
    """Where each whole record's payload is. A cut file raises after the last of them."""
    size, position = path.stat().st_size, 0
    with require_content(path).open("rb") as file:
        while position < size:
            start = position + _HEADER.size
            length = _HEADER.unpack(Span(position, start).read(file))[0] if start <= size else 0
            if (position := start + length + _FOOTER.size) > size:
                raise ValueError("it ends in the middle of an episode")
            yield Span(start, start + length)


def verify(file: BinaryIO, record: Span) -> None:
    """Compare a record with its checksum, unless the writer left that at zero."""
    checksum = 0
    for start in range(record.start, record.end, 1 << 20):
        checksum = google_crc32c.extend(checksum, Span(start, min(start + (1 << 20), record.end)).read(file))
    masked = ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF
    if _FOOTER.unpack(Span(record.end, record.end + _FOOTER.size).read(file))[0] not in (0, masked):
        raise ValueError("its bytes do not match their checksum")


def features(file: BinaryIO, record: Span) -> dict[str, Span]:
    """Where each feature of a record is."""
    found = {}
    for _, table in _fields(file, record):
        for _, entry in _fields(file, table):
            parts = dict(_fields(file, entry))
            found[parts[1].read(file).decode()] = parts.get(2, Span(0, 0))
    return found


def values(file: BinaryIO, feature: Span) -> list[Any]:
    """A feature's byte strings, floats or integers."""
    message = _feature_class().FromString(feature.read(file))
    return [value for _, kind in message.ListFields() for value in kind.value]


def byte_strings(file: BinaryIO, feature: Span) -> list[Span]:
    """Where each of a feature's byte strings is."""
    return [string for _, strings in _fields(file, feature) for _, string in _fields(file, strings)]


def _fields(file: BinaryIO, message: Span) -> Iterator[tuple[int, Span]]:
    position = message.start
    while position < message.end:
        file.seek(position)
        tag, length = _varint(file), _varint(file)
        start = file.tell()
        if tag & 7 != 2 or (position := start + length) > message.end:
            raise ValueError(f"the bytes before {start} are not part of a TensorFlow Example")
        yield tag >> 3, Span(start, position)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value


@cache
def _feature_class() -> Any:
    """TensorFlow's Feature message: a list of byte strings, of floats or of integers."""
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="feature.proto", syntax="proto3")
    feature = schema.message_type.add(name="Feature")
    for number, kind in enumerate((field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64), 1):
        listing = schema.message_type.add(name=f"List{number}")
        listing.field.add(name="value", number=1, type=kind, label=field.LABEL_REPEATED)
        feature.field.add(name=f"list{number}", number=number, type=field.TYPE_MESSAGE, type_name=f".List{number}")
    return message_factory.GetMessages([schema])["Feature"]
