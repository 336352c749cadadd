"""Faults put into a sound history, each of which the checker must name."""

import copy
import dataclasses
from collections.abc import Callable

from checker import History, Log, Version, Violation, Watch, check


def busy(history: History) -> Watch:
    return next(it for it in history.watches if [type(event) for event in it.events[:3]] == [Version] * 3)


def second_event(history: History) -> Version:
    event = busy(history).events[1]
    assert isinstance(event, Version)
    return event


def stale_read(history: History) -> None:
    read = next(it for it in reversed(history.operations) if it.kind == "get" and it.versions)
    read.versions = Log(history).of_key[read.key][:1]


def two_winners(history: History) -> None:
    loser = next(it for it in history.operations if it.code == 409 and it.value and it.expected)
    loser.code, loser.versions = 200, [Version(Log(history).revisions[-1] + 1, loser.key, loser.value)]


def change_event(**changes: object) -> Callable[[History], None]:
    return lambda it: busy(it).events.__setitem__(1, dataclasses.replace(second_event(it), **changes))  # type: ignore[arg-type]


FAULTS: list[tuple[str, Callable[[History], object]]] = [
    ("linearizable", stale_read),
    ("linearizable", two_winners),
    ("no revision reused", change_event(value="another")),
    ("atomic", change_event(is_whole=False)),
    ("ordered", lambda it: busy(it).events.insert(0, busy(it).events.pop(1))),
    ("unique", lambda it: busy(it).events.insert(1, second_event(it))),
    ("reliable", lambda it: busy(it).events.pop(1)),
    ("resumable", lambda it: busy(it).events.pop(0)),
    ("bookmarkable", lambda it: busy(it).events.insert(1, second_event(it).revision)),
]


def expect_violation(history: History, name: str) -> None:
    try:
        check(history)
    except Violation as violation:
        assert violation.args[0] == name, f"expected {name}: {violation}"
    else:
        raise AssertionError(f"the checker misses a history that is not {name}")


def check_the_checker(sound: History) -> None:
    for name, plant in FAULTS:
        history = copy.deepcopy(sound)
        plant(history)
        expect_violation(history, name)
    print(f"the checker names all {len(FAULTS)} planted faults")
