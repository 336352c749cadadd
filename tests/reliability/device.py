"""A disk with a write cache, as one file that this process serves over FUSE. It can lose power, be slow and freeze."""

import errno
import mmap
import os
import random
import select
import struct
import time
from multiprocessing.connection import Connection
from typing import Any

SECTOR = 512
MAX_WRITE = 128 << 10
FORGET, GETATTR, SETATTR, OPEN, READ, WRITE, RELEASE, FSYNC, FLUSH, INIT, INTERRUPT = (
    2, 3, 4, 14, 15, 16, 18, 20, 25, 26, 36,
)  # fmt: skip
DIRECT_IO, BIG_WRITES = 1, 1 << 5


class Device:
    def __init__(self, size: int, seed: int) -> None:
        self.content, self.random = mmap.mmap(-1, size), random.Random(seed)
        # Since the last flush: where, the former bytes, and the new.
        self.unflushed: list[tuple[int, bytes, bytes]] = []
        self.has_power, self.cut_at, self.flush_seconds = True, -1, 0.0
        self.counts = {"requests": 0, "bytes": 0, "flushes": 0, "dropped": 0, "torn": 0}

    def serve(self, fuse: int, control: Connection) -> None:
        while True:
            if control.fileno() in select.select([fuse, control.fileno()], [], [])[0]:
                name, arguments = control.recv()
                control.send(getattr(self, name)(*arguments))
                continue
            request = os.read(fuse, MAX_WRITE + 4096)
            operation, unique = struct.unpack_from("<IQ", request, 4)
            if operation not in (FORGET, INTERRUPT):
                answer = self.answer(operation, request[40:])
                error, body = (answer, b"") if isinstance(answer, int) else (0, answer)
                os.write(fuse, struct.pack("<IiQ", 16 + len(body), -error, unique) + body)

    def answer(self, operation: int, body: bytes) -> bytes | int:
        if operation == INIT:
            return struct.pack("<IIIIHHI40x", 7, 31, 0, BIG_WRITES, 0, 0, MAX_WRITE)
        if operation in (GETATTR, SETATTR):
            return struct.pack("<Q8xQQ44xII20x", 1 << 30, 1, len(self.content), 0o100600, 1)
        if operation == OPEN:
            return struct.pack("<QI4x", 0, DIRECT_IO)
        if operation in (RELEASE, FLUSH):
            return b""
        if operation not in (READ, WRITE, FSYNC):
            return errno.ENOSYS
        offset, size = (0, 0) if operation == FSYNC else struct.unpack_from("<QI", body, 8)
        if operation == READ:
            return self.content[offset : offset + size]
        self.counts["requests"] += 1
        if self.counts["requests"] == self.cut_at:
            self.cut()
        if not self.has_power:
            return errno.EIO
        if operation == FSYNC:
            time.sleep(self.flush_seconds)
            self.counts["flushes"] += 1
            self.unflushed.clear()
            return b""
        self.counts["bytes"] += size
        self.unflushed.append((offset, self.content[offset : offset + size], body[40:]))
        self.content[offset : offset + size] = body[40:]
        return struct.pack("<I4x", size)

    def cut(self) -> None:
        """Of the writes since the last flush, any may have happened, not have happened, or have stopped halfway."""
        for offset, former, _ in reversed(self.unflushed):
            self.content[offset : offset + len(former)] = former
        luck = self.random.choice([0, 0.5, 0.9])
        for offset, _, new in self.unflushed:
            if self.random.random() >= luck:
                self.counts["dropped"] += 1
                continue
            if len(new) > SECTOR and self.random.random() < 0.3:
                new = new[: self.random.randrange(SECTOR, len(new), SECTOR)]
                self.counts["torn"] += 1
            self.content[offset : offset + len(new)] = new
        self.unflushed.clear()
        self.has_power = False

    def cut_after(self, requests: int) -> None:
        self.cut_at = self.counts["requests"] + requests

    def power_on(self) -> None:
        self.has_power, self.cut_at = True, -1

    def slow_down(self, flush_seconds: float) -> None:
        self.flush_seconds = flush_seconds

    def freeze(self, seconds: float) -> None:
        time.sleep(seconds)

    def report(self) -> dict[str, Any]:
        return {**self.counts, "has_power": self.has_power}
