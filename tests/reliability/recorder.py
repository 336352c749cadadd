"""Clients that race on a few objects, and watchers of them. They note all that they ask and are told."""

import contextlib
import itertools
import json
import random
import time
from collections.abc import Callable
from typing import Any

from checker import History, Operation, Version, Watch
from https import BROKEN, DEFAULT, Api
from trial import repeating

# A deletion of this kind answers with its revision.
COLLECTION = f"{DEFAULT}/serviceaccounts"
SELECTED = f"{COLLECTION}?labelSelector=raced"
KEYS = 6
# sled keeps the largest in files of their own.
SIZES = [10] * 12 + [3000] * 5 + [40_000] * 2 + [200_000]


def version_of(item: Any, is_deletion: bool = False) -> Version:
    metadata = item["metadata"]
    value, padding = metadata["labels"]["raced"], metadata["annotations"]["padding"]
    is_whole = padding == padding_for(value)
    return Version(int(metadata["resourceVersion"]), metadata["name"], None if is_deletion else value, is_whole)


def padding_for(value: str) -> str:
    return (value * 40_000)[: int(value.split("-")[1])]


class Recorder:
    def __init__(self, seed: int, servers: Callable[[], list[Api]]) -> None:
        self.history, self.random, self.servers = History(), random.Random(seed), servers
        self.numbers = itertools.count()

    def racing(self, clients: int = 4, pause: float = 0.005) -> contextlib.AbstractContextManager[None]:
        return repeating(*[self.edit] * clients, self.list, self.watcher(), self.watcher(), pause=pause)

    def ask(self, operation: Operation, method: str, path: str, body: object = None) -> Any:
        """Returns the answer if it is a success."""
        operation.began = time.monotonic()
        self.history.operations.append(operation)
        try:
            code, answer = self.random.choice(self.servers()).ask(method, path, body)
        except BROKEN:
            code, answer = 500, None
        assert code in (200, 201, 404, 409) or code >= 500, f"{method} {path}: {code} {answer}"
        if code >= 500:
            time.sleep(0.1)
            return None
        operation.code, operation.ended = code, time.monotonic()
        return answer if code < 300 else None

    def edit(self) -> None:
        key = f"key-{self.random.randrange(KEYS)}"
        read = Operation("get", key)
        found = self.ask(read, "GET", f"{COLLECTION}/{key}")
        if read.code is None:
            return
        read.versions = [version_of(found)] if found else []
        expected = read.versions[0].revision if found else None
        value = f"{next(self.numbers)}-{self.random.choice(SIZES)}"
        metadata = {"name": key, "labels": {"raced": value}, "annotations": {"padding": padding_for(value)}}
        write = Operation("write", key, expected, value)
        if not found:
            answer = self.ask(write, "POST", COLLECTION, {"metadata": metadata})
        elif self.random.random() < 0.2:
            write.value, options = None, {"preconditions": {"resourceVersion": str(expected)}}
            answer = self.ask(write, "DELETE", f"{COLLECTION}/{key}", options)
        else:
            body = {"metadata": {**metadata, "resourceVersion": str(expected)}}
            answer = self.ask(write, "PUT", f"{COLLECTION}/{key}", body)
        write.versions = [version_of(answer, write.value is None)] if answer else []

    def list(self) -> int | None:
        """Returns the list's revision."""
        operation = Operation("list")
        if answer := self.ask(operation, "GET", SELECTED):
            operation.revision = int(answer["metadata"]["resourceVersion"])
            operation.versions = [version_of(item) for item in answer["items"]]
        time.sleep(0.05)
        return operation.revision

    def watcher(self) -> Callable[[], None]:
        """Each call watches for a second, from where the last one ended. It lists only when told to."""
        revision: int | None = None

        def watch() -> None:
            nonlocal revision
            if not (revision := revision or self.list()):
                return
            session = Watch(revision)
            self.history.watches.append(session)
            path = f"{SELECTED}&watch=1&allowWatchBookmarks=1&timeoutSeconds=1&resourceVersion={revision}"
            with contextlib.closing(self.random.choice(self.servers()).connect(10)) as connection:
                try:
                    connection.request("GET", path)
                    answer = connection.getresponse()
                    while answer.status == 200 and (line := answer.readline()).endswith(b"\n"):
                        kind, item = (json.loads(line)[field] for field in ("type", "object"))
                        if kind == "ERROR":
                            session.has_expired = item["code"] == 410
                            revision = None if session.has_expired else revision
                            return
                        revision = int(item["metadata"]["resourceVersion"])
                        session.events.append(revision if kind == "BOOKMARK" else version_of(item, kind == "DELETED"))
                except BROKEN:
                    time.sleep(0.1)

        return watch

    def summary(self) -> str:
        writes = [it for it in self.history.operations if it.kind == "write"]
        events = [event for watch in self.history.watches for event in watch.events]
        return (
            f"{len(self.history.operations)} requests, {sum(bool(it.versions) for it in writes)} acknowledged writes, "
            f"{sum(it.code is None for it in writes)} of unknown outcome, {len(self.history.watches)} watches "
            f"({sum(it.has_expired for it in self.history.watches)} expired), {len(events)} events and bookmarks"
        )
