"""Too many watches, lists, senders and connections, most of which behave badly, against a node with little memory."""

import collections
import contextlib
import re
import socket
import struct
import time
from pathlib import Path

from cluster import NODE_ADDRESS, Cluster, pod_spec
from https import BROKEN, DEFAULT
from pulse import pulse
from trial import PATIENCE, Trial, eventually

MAPS = f"{DEFAULT}/configmaps"
CAP = 512 << 20
GATEWAY = "10.42.0.1"


class Crowd:
    """Connections to the API, each with one request."""

    def __init__(self, cluster: Cluster, count: int, line: str, *headers: str, body: bytes = b"") -> None:
        self.sockets = []
        for _ in range(count):
            plain = socket.socket()
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
            plain.settimeout(PATIENCE)
            plain.connect(("127.0.0.1", cluster.api.port))
            self.sockets.append(cluster.api.tls.wrap_socket(plain, server_hostname="127.0.0.1"))
            self.sockets[-1].sendall("\r\n".join([f"{line} HTTP/1.1", "Host: api", *headers, "", ""]).encode() + body)

    def read_until(self, pattern: bytes) -> list[bytes]:
        """Returns what matched on each, or nothing where the server hung up first."""
        found = []
        for each in self.sockets:
            text = b""
            with contextlib.suppress(ConnectionError):
                while not re.search(pattern, text) and (more := each.recv(65536)):
                    text = text[-100:] + more
            found.append(match[0] if (match := re.search(pattern, text)) else b"")
        return found

    def codes(self) -> collections.Counter[int]:
        return collections.Counter(int(line[-3:] or 0) for line in self.read_until(rb"HTTP/1.1 \d\d\d"))

    def close(self) -> None:
        for each in self.sockets:
            each.close()


def put(cluster: Cluster, name: str, text: str) -> None:
    body = {"metadata": {"name": name}, "data": {"a": text}}
    if cluster.api.ask("PUT", f"{MAPS}/{name}", body)[0] == 404:
        cluster.api.do("POST", MAPS, body)


def watches(cluster: Cluster, count: int) -> None:
    def watch(name: str, count: int) -> Crowd:
        crowd = Crowd(cluster, count, f"GET {MAPS}?watch=1&fieldSelector=metadata.name={name}")
        assert crowd.codes() == {200: count}
        return crowd

    reading, stalled = watch("small", count - count // 10), watch("large", count // 10)
    for number in range(3):
        put(cluster, "large", str(number) * 900_000)
        put(cluster, "small", f"change-{number}")
        assert all(reading.read_until(f"change-{number}".encode()))
    # Its turn comes as those that do not read are cut off.
    latecomer = watch("large", 1)
    assert all(latecomer.read_until(b"2222"))
    print(f"{count} watches, of which {count // 10} do not read")
    for crowd in (reading, stalled, latecomer):
        crowd.close()


def lists(cluster: Cluster, count: int) -> None:
    for number in range(24):
        put(cluster, f"bulk-{number}", "x" * 1_000_000)
    crowd = Crowd(cluster, count, f"GET {MAPS}")
    codes = crowd.codes()
    print(f"{count} lists of 24 MB that nobody reads: {dict(codes)}")
    assert set(codes) == {200, 429}
    assert len(cluster.api.get(MAPS)["items"]) > 24
    crowd.close()


def senders(cluster: Cluster, count: int) -> None:
    crowd = Crowd(cluster, count, f"POST {MAPS}", "Content-Length: 3000000", body=b" " * 30_000)
    put(cluster, "small", "while they send")
    for each in crowd.sockets:
        each.setblocking(False)
    refused = 0

    def most_are_refused() -> bool:
        nonlocal refused
        for each in crowd.sockets:
            with contextlib.suppress(*BROKEN):
                refused += each.recv(4096).startswith(b"HTTP/1.1 429")
        return refused > count / 2

    eventually("most slow senders are refused", most_are_refused, 1)
    print(f"{count} senders that stop in a body of 3 MB: {refused} refused so far")
    crowd.close()


def connections(cluster: Cluster, count: int) -> None:
    query = struct.pack(">6H", 1, 256, 1, 0, 0, 0) + b"\nkubernetes\7default\3svc\7cluster\5local\0\0\1\0\1"

    def flood() -> None:
        with contextlib.ExitStack() as held, socket.socket(type=socket.SOCK_DGRAM) as datagrams:
            for _ in range(count):
                web = held.enter_context(socket.create_connection((NODE_ADDRESS, 80), PATIENCE))
                web.sendall(b"GET / HTTP/1.1\r\nHost: a\r\nUnfinished: " + b"x" * 4000)
                names = held.enter_context(socket.socket())
                names.setblocking(False)
                names.connect_ex((GATEWAY, 10053))
                for _ in range(10):
                    datagrams.sendto(query, (GATEWAY, 10053))
            time.sleep(1)
            assert (
                "10.43.0.1"
                in cluster.run("dig", "+short", "-p10053", f"@{GATEWAY}", "kubernetes.default.svc.cluster.local").stdout
            )
            assert "root" in cluster.run("curl", "-sS", "--noproxy", "*", f"http://{NODE_ADDRESS}/passwd").stdout

    cluster.on_network(flood)
    print(f"{count} unfinished requests to the ingress, {count} connections and {10 * count} datagrams to DNS")


def run(trial: Trial) -> None:
    cluster, count = Cluster(trial), trial.size(quick=300, long=5000)
    cluster.import_busybox()
    cluster.start_pod("web", pod_spec("exec httpd -f -h /etc"))
    cluster.run("kubectl", "label", "pod", "web", "app=web")
    cluster.run("kubectl", "expose", "pod", "web", "--port=80")
    cluster.run("kubectl", "create", "ingress", "web", "--rule=/*=web:80")
    limits = [
        Path(folder, name)
        for folder in cluster.settings()["cgroups"]
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    next(limit for limit in limits if limit.exists()).write_text(str(CAP))
    with pulse(cluster):
        for load, size in [(watches, count), (lists, count // 10), (senders, count // 10), (connections, count)]:
            load(cluster, size)
            print(f"  the daemon's peak so far: {cluster.memory('VmHWM') >> 10} MiB")
