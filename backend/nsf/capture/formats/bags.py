"""Any message of a ROS 1 .bag or a ROS 2 .db3, by topic and number. Only ROS's standard message types are decoded."""

import sqlite3
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

from nsf.capture.formats.common import require

ZSTANDARD = b"\x28\xb5\x2f\xfd"


class Ros1Bag:
    def __init__(self, path: Path) -> None:
        typesys = require("rosbags.typesys", path)
        self._types, self._lock = typesys.get_typestore(typesys.Stores.ROS1_NOETIC), threading.Lock()
        self._mismatch = require("rosbags.serde", path).SerdeError
        self._reader = require("rosbags.rosbag1", path).Reader(path)
        self._reader.open()
        weakref.finalize(self, self._reader.close)
        self._connections = {connection.topic: connection for connection in self._reader.connections}
        self.nanoseconds: dict[str, list[int]] = {
            topic: [entry.time for entry in self._reader.indexes[each.id]] for topic, each in self._connections.items()
        }

    def message(self, topic: str, index: int = 0) -> Any:
        connection = self._connections[topic]
        with self._lock:
            data = next(self._reader.messages([connection], start=self.nanoseconds[topic][index]))[2]
        try:
            return self._types.deserialize_ros1(data, connection.msgtype)
        except self._mismatch:  # Later RealSense versions append a float to the standard image, without saying so.
            return self._types.deserialize_ros1(data[:-4], connection.msgtype)


class Ros2Bag:
    def __init__(self, path: Path) -> None:
        typesys = require("rosbags.typesys", path)
        self._types, self._lock = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE), threading.Lock()
        self._zstd = require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", path)
        self._file = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
        weakref.finalize(self, self._file.close)
        self.nanoseconds: dict[str, list[int]] = {}
        self._rows: dict[str, list[tuple[int, str]]] = {}
        listing = "SELECT name, type, messages.id, timestamp FROM messages JOIN topics ON topic_id = topics.id"
        for topic, kind, row, time in self._file.execute(f"{listing} ORDER BY timestamp"):
            self.nanoseconds.setdefault(topic, []).append(time)
            self._rows.setdefault(topic, []).append((row, kind))

    def message(self, topic: str, index: int = 0) -> Any:
        row, kind = self._rows[topic][index]
        with self._lock:
            (data,) = self._file.execute("SELECT data FROM messages WHERE id = ?", (row,)).fetchone()
        return self._types.deserialize_cdr(self._zstd.decompress(data) if data.startswith(ZSTANDARD) else data, kind)


def open_bag(path: Path) -> Ros1Bag | Ros2Bag:
    with path.open("rb") as file:
        return Ros2Bag(path) if file.read(6) == b"SQLite" else Ros1Bag(path)
