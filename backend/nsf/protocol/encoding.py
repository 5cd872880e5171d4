"""A message on the pipe: its header's length (four bytes, little-endian), a JSON header, and the arrays it lists."""

import json
import math
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import IO, Any, ClassVar, Generic, TypeVar, get_args, get_origin

import numpy as np

VERSION = 2
LONGEST_HEADER = 1 << 22  # Bytes, as is the next.
LARGEST_MESSAGE = 1 << 33
DTYPES = ("|b1", "|u1", "<i4", "<i8", "<f4", "<f8")


class ProtocolError(Exception):
    """The pipe carried something that is no message of this version. Nothing after it can be trusted."""


class Message:
    kinds: ClassVar[dict[str, type["Message"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Message.kinds[cls.__name__] = cls


Reply = TypeVar("Reply", bound=Message)


class Request(Message, Generic[Reply]):
    """A message to the backend, whose parameter is the type of the reply."""


def send(pipe: IO[bytes], message: Message) -> None:
    found: dict[int, tuple[int, np.ndarray]] = {}
    body = _encode(message, found)
    arrays = [array for _, array in found.values()]
    layout = [[array.dtype.str, array.shape] for array in arrays]
    header = json.dumps({"version": VERSION, "arrays": layout, "message": body}).encode()
    pipe.write(len(header).to_bytes(4, "little") + header)
    for array in arrays:
        pipe.write(array.ravel().data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Message:
    """The next message from a buffered `pipe`. Raises EOFError if the other side has gone."""
    length = int.from_bytes(_read(pipe, "|u1", [4]).data, "little")
    if length > LONGEST_HEADER:
        raise ProtocolError("something other than a message was written to the pipe")
    try:
        header = json.loads(_read(pipe, "|u1", [length]).tobytes())
        if header["version"] != VERSION:
            raise ProtocolError(f"the other side speaks version {header['version']!r} and this side {VERSION}")
        layout = [(dtype, _decode(shape, list[int], [])) for dtype, shape in header["arrays"]]
        if any(dtype not in DTYPES or min(shape, default=0) < 0 for dtype, shape in layout):
            raise ProtocolError("an array has an unknown type or a negative size")
        if sum(math.prod(shape) * np.dtype(dtype).itemsize for dtype, shape in layout) > LARGEST_MESSAGE:
            raise ProtocolError(f"a message is larger than {LARGEST_MESSAGE >> 30} GiB")
        return _decode(header["message"], Message, [_read(pipe, dtype, shape) for dtype, shape in layout])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ProtocolError(f"a message is malformed ({error!r:.120})") from error


def _read(pipe: IO[bytes], dtype: str, shape: list[int]) -> np.ndarray:
    array = np.empty(shape, dtype)
    if pipe.readinto(array.reshape(-1).view(np.uint8)) != array.nbytes:  # type: ignore[attr-defined]
        raise EOFError
    return array


def _encode(value: Any, arrays: dict[int, tuple[int, np.ndarray]]) -> Any:
    """JSON in which an array is its number in `arrays`. One that occurs many times is sent once."""
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, Message):
        return [type(value).__name__, {name: _encode(field, arrays) for name, field in vars(value).items()}]
    if isinstance(value, bytes | np.ndarray):
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        return arrays.setdefault(id(value), (len(arrays), array))[0]
    return value


def _decode(value: Any, expected: Any, arrays: list[np.ndarray]) -> Any:
    """Turn JSON into the type that a field declares, or raise."""
    origin, arguments = get_origin(expected), get_args(expected)
    if origin is UnionType:
        return None if value is None else _decode(value, arguments[0], arrays)
    if origin is list:
        return [_decode(item, arguments[0], arrays) for item in _checked(value, list)]
    if origin is dict:
        return {name: _decode(item, arguments[1], arrays) for name, item in _checked(value, dict).items()}
    if expected in (np.ndarray, bytes):
        array = arrays[_checked(value, int)]
        return array.tobytes() if expected is bytes else array
    if issubclass(expected, Message):
        name, given = _checked(value, list)
        kind: Any = Message.kinds[name]
        if expected not in kind.__mro__:
            raise TypeError(f"{name} is no {expected.__name__}")
        types = _field_types(kind)
        return kind(**{name: _decode(item, types[name], arrays) for name, item in _checked(given, dict).items()})
    return float(value) if expected is float and type(value) is int else _checked(value, expected)


def _checked(value: Any, expected: type) -> Any:
    if type(value) is not expected:
        raise TypeError(f"{type(value).__name__} in place of {expected.__name__}")
    return value


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind)}
