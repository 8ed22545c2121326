"""TFRecord files of tf.Example, read without TensorFlow."""

import functools
import struct
from collections.abc import Iterator
from typing import Any

from datasets_spec.support.places import Place
from noisydt.pipeline.sources.shards import blaming, inflated

CRC_BYTES = 4
HEADER_BYTES = 8 + CRC_BYTES


def examples(file: Place) -> Iterator[dict[str, Any]]:
    """Each record's features by name, once it has passed its CRC."""
    from google.protobuf.message import DecodeError

    with blaming(file), file.stream() as source:
        stream = inflated(source)
        if not stream.peek(1):
            raise ValueError("it is empty")
        while stream.peek(1):
            (length,) = struct.unpack("<Q", _checked(stream, 8))
            try:
                features = _example_class().FromString(_checked(stream, length)).features.feature
            except DecodeError:
                raise ValueError("a record is not a tf.Example") from None
            yield {entry.key.decode(): entry.value for entry in features}


def checksums(file: Place) -> list[str]:
    """Each record's CRC, hopping over the records of a file that is not compressed."""
    size, found, position = file.facts().size, [], 0
    header = file.read(0, HEADER_BYTES)
    while len(header) == HEADER_BYTES and _holds(header[:8], header[8:]):
        position += HEADER_BYTES + int.from_bytes(header[:8], "little") + CRC_BYTES
        joint = (
            file.read(position - CRC_BYTES, position + HEADER_BYTES) if position <= size else b""
        )
        found.append(joint[:CRC_BYTES].hex())
        header = joint[CRC_BYTES:]
    return [*found, str(size)]


def _holds(data: bytes, stored: bytes) -> bool:
    import google_crc32c

    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF == int.from_bytes(stored, "little")


def _checked(stream: Any, length: int) -> bytes:
    if length >= 1 << 31:
        raise ValueError("a record is longer than a tf.Example can be")
    data, stored = stream.read(length), stream.read(CRC_BYTES)
    if len(stored) < CRC_BYTES:
        raise ValueError("it ends in the middle of a record")
    if not _holds(data, stored):
        raise ValueError("a record fails its checksum")
    return data


@functools.cache
def _example_class() -> Any:
    """tf.Example's wire format, declared here so that TensorFlow need not be installed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    Field = descriptor_pb2.FieldDescriptorProto
    one, many = Field.LABEL_OPTIONAL, Field.LABEL_REPEATED
    messages = {
        "Bytes": [("value", many, Field.TYPE_BYTES)],
        "Floats": [("value", many, Field.TYPE_FLOAT)],
        "Ints": [("value", many, Field.TYPE_INT64)],
        "Lists": [
            ("bytes_list", one, "Bytes"),
            ("float_list", one, "Floats"),
            ("int64_list", one, "Ints"),
        ],
        "Entry": [("key", one, Field.TYPE_BYTES), ("value", one, "Lists")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    schema = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = schema.message_type.add(name=name)
        for number, (field, label, kind) in enumerate(fields, start=1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
