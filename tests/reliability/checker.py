"""Judges a history of requests and watches.

Every write is conditional and has a value of its own, and revisions give the order in which they claim to have
happened. So no order need be searched for: that one must agree with each condition, each read and the clock.
"""

import bisect
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Version:
    revision: int
    key: str
    # None for a deletion.
    value: str | None
    is_whole: bool = True


@dataclass
class Operation:
    kind: str
    key: str = ""
    # Of a write: the revision that it replaces, or None to create; and the new value, or None to delete.
    expected: int | None = None
    value: str | None = None
    began: float = 0
    # With no answer, a write may happen at any later time.
    ended: float = math.inf
    code: int | None = None
    versions: list[Version] = field(default_factory=list)
    # Of a list.
    revision: int | None = None


@dataclass
class Watch:
    after: int
    # A number is a bookmark.
    events: list[Version | int] = field(default_factory=list)
    has_expired: bool = False


@dataclass
class History:
    operations: list[Operation] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)


class Violation(AssertionError):
    """Its first argument is the property that does not hold."""


def require(holds: object, name: str, *evidence: object) -> None:
    if not holds:
        raise Violation(name, *evidence)


class Log:
    """Every version that anyone saw, by revision."""

    def __init__(self, history: History) -> None:
        seen = [version for operation in history.operations for version in operation.versions]
        seen += [event for watch in history.watches for event in watch.events if isinstance(event, Version)]
        by_revision: dict[int, Version] = {}
        for version in seen:
            require(version.is_whole, "atomic", version)
            require(by_revision.setdefault(version.revision, version) == version, "no revision reused", version)
        self.revisions = sorted(by_revision)
        self.versions = [by_revision[revision] for revision in self.revisions]
        self.of_key: dict[str, list[Version]] = defaultdict(list)
        for version in self.versions:
            self.of_key[version.key].append(version)
        writes = [it for it in history.operations if it.kind == "write" and it.code not in (404, 409)]
        self.writers = {it.value: it for it in writes if it.value}
        # The earliest that may have deleted each revision.
        self.deleters = {it.expected: it for it in sorted(writes, key=lambda it: -it.began) if not it.value}
        self.unanswered = {it.expected for it in writes if not it.value and it.code is None}

    def between(self, after: int, until: int) -> list[Version]:
        return self.versions[bisect.bisect(self.revisions, after) : bisect.bisect(self.revisions, until)]

    def around(self, key: str, revision: int) -> tuple[Version | None, Version | None]:
        """The key's version at that revision, and its next."""
        chain = self.of_key[key]
        index = bisect.bisect(chain, revision, key=lambda it: it.revision)
        return chain[index - 1] if index else None, chain[index] if index < len(chain) else None

    def writer(self, version: Version) -> Operation | None:
        before, _ = self.around(version.key, version.revision - 1)
        return self.writers.get(version.value) if version.value else self.deleters.get(before.revision if before else 0)

    def may_be_absent(self, key: str, revision: int) -> bool:
        """A deletion with no answer may have happened though nobody saw its revision, unless an update followed."""
        version, following = self.around(key, revision)
        if not version or not version.value:
            return True
        writer = following and self.writer(following)
        return version.revision in self.unanswered and not (writer and writer.expected)

    def states(self, key: str, floor: int, until: float) -> set[int | None]:
        """What a request can have found, if it began after revision `floor` and ended at the time `until`."""
        found: set[int | None] = set()
        while True:
            version, following = self.around(key, floor)
            found |= {version.revision} if version and version.value else set()
            found |= {None} if self.may_be_absent(key, floor) else set()
            if not following or not (writer := self.writer(following)) or writer.began > until:
                return found
            floor = following.revision


def check_writes(log: Log) -> None:
    values = [version.value for version in log.versions if version.value]
    require(len(values) == len(set(values)), "linearizable", "a write happened twice")
    for version in log.versions:
        writer, (before, _) = log.writer(version), log.around(version.key, version.revision - 1)
        require(writer and writer.key == version.key, "linearizable", "nobody wrote", version)
        if writer and writer.expected:
            require(before and before.revision == writer.expected, "linearizable", before, "was overlooked by", writer)
        else:
            require(log.may_be_absent(version.key, version.revision - 1), "linearizable", before, "was lost", writer)


def check_answers(log: Log, operations: list[Operation]) -> None:
    answered = sorted((it for it in operations if it.code), key=lambda it: it.ended)
    ends = [it.ended for it in answered]
    shown = (max([it.revision or 0, *(version.revision for version in it.versions)]) for it in answered)
    floors = [0, *itertools.accumulate(shown, max)]
    for it in answered:
        # The highest revision that any answer had shown before this was asked.
        floor = floors[bisect.bisect_left(ends, it.began)]
        if it.kind == "list":
            check_list(log, it, floor)
        elif it.kind == "write" and it.versions:
            require(it.versions[0].revision > floor and it.versions[0].value == it.value, "linearizable", floor, it)
        elif it.code == 409:
            require(log.states(it.key, floor, it.ended) - {it.expected}, "linearizable", "a false conflict", it)
        else:
            found = it.versions[0].revision if it.versions else None
            require(found in log.states(it.key, floor, it.ended), "linearizable", "a stale read after", floor, it)


def check_list(log: Log, listing: Operation, floor: int) -> None:
    revision, items = listing.revision or 0, {version.key: version for version in listing.versions}
    require(revision >= floor, "linearizable", "a stale list after", floor, listing)
    for key in list(log.of_key):
        fits = items[key] == log.around(key, revision)[0] if key in items else log.may_be_absent(key, revision)
        require(fits, "linearizable", key, "is wrong in", listing)


def check_watch(log: Log, watch: Watch) -> None:
    changes = [event.revision for event in watch.events if isinstance(event, Version)]
    require(len(changes) == len(set(changes)), "unique", watch)
    require(changes == sorted(changes), "ordered", watch)
    position, bookmark = watch.after, 0
    for event in watch.events:
        if isinstance(event, Version):
            require(event.revision > bookmark, "bookmarkable", event, "came after the bookmark", bookmark)
            name = "resumable" if position == watch.after else "reliable"
            require(log.between(position, event.revision) == [event], name, "after", position, "came", event)
            position = event.revision
        else:
            require(event >= position and not log.between(position, event), "bookmarkable", position, event)
            position = bookmark = event


def check(history: History) -> None:
    log = Log(history)
    check_writes(log)
    check_answers(log, history.operations)
    for watch in history.watches:
        check_watch(log, watch)
