"""Runs inside a cluster. Prints the 99th percentile of the seconds from sending a write until a watcher has it."""

import argparse
import json
import select
import time
from http.client import HTTPSConnection

from bench_api import allow_many_connections, connect, percentile, send, watch

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
WRITES = 100


def arrivals(api: HTTPSConnection, watchers: list[HTTPSConnection], value: str) -> list[float]:
    """Only notes when each socket has data: reading a thousand takes this process longer than a server to fill them."""
    seconds: list[float] = []
    with select.epoll() as poll:
        for watcher in watchers:
            poll.register(watcher.sock, select.EPOLLIN | select.EPOLLONESHOT)
        if poll.poll(0):
            raise RuntimeError("a watcher has data before the write")
        body, began = json.dumps({"data": {"key": value}}).encode(), time.monotonic()
        api.request("PATCH", f"{CONFIG_MAPS}/watched", body, {"Content-Type": "application/merge-patch+json"})
        while len(seconds) < len(watchers):
            reached = poll.poll(30)
            if not reached:
                raise TimeoutError(f"the write, answered with {api.getresponse().status}, has not reached all watchers")
            seconds += [time.monotonic() - began] * len(reached)
    api.getresponse().read()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("watchers", type=int)
    count, connection = parser.parse_args().watchers, connect()
    allow_many_connections()
    api, watchers = connection(), [connection() for _ in range(count)]
    streams = [watch(watcher, f"{CONFIG_MAPS}?") for watcher in watchers]
    send(api, "POST", CONFIG_MAPS, {"metadata": {"name": "watched"}})
    for stream in streams:
        next(stream)
    seconds = []
    for index in range(WRITES):
        time.sleep(0.05)
        value = f"{index:01024}"
        seconds += arrivals(api, watchers, value)
        if any(next(stream)["data"]["key"] != value for stream in streams):
            raise RuntimeError("a watcher got something other than the write")
    print(percentile(seconds, 99))


if __name__ == "__main__":
    main()
