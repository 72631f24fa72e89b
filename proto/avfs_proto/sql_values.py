"""SQLite's values as the protocol carries them."""

from collections.abc import Iterable

from avfs_proto.v1.audit_pb2 import SqlRow, SqlValue

Value = int | float | str | bytes | None


def row(values: Iterable[Value]) -> SqlRow:
    message = SqlRow()
    add = message.values.add
    for value in values:
        if isinstance(value, str):
            add().text = value
        elif isinstance(value, int):
            add().integer = int(value)
        elif isinstance(value, float):
            add().real = value
        elif value is None:
            add()
        else:
            add().blob = value
    return message


def values(messages: Iterable[SqlValue]) -> tuple[Value, ...]:
    return tuple(getattr(message, kind) if (kind := message.WhichOneof("value")) else None for message in messages)
