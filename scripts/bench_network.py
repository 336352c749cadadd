"""Runs inside a cluster. Prints the milliseconds until a changed endpoint gets traffic, and DNS answers a second."""

import argparse
import re
import select
import socket
import statistics
import subprocess
import tempfile
import time
from http.client import HTTPSConnection

from bench_api import connect, send

NODE = "192.0.2.10"
SERVICES = "/api/v1/namespaces/default/services"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
MEASURED = "10.43.0.99"
CHANGES = 15


def ports(number: int) -> list[dict[str, object]]:
    return [{"name": "", "port": number, "protocol": "TCP"}]


def add_service(api: HTTPSConnection, name: str, address: str | None, endpoints: list[str], port: int) -> None:
    send(api, "POST", SERVICES, {"metadata": {"name": name}, "spec": {"clusterIP": address, "ports": ports(80)}})
    metadata = {"name": name, "labels": {"kubernetes.io/service-name": name}}
    listed = [{"addresses": [endpoint]} for endpoint in endpoints]
    send(api, "POST", SLICES, {"metadata": metadata, "addressType": "IPv4", "ports": ports(port), "endpoints": listed})


def wait_for_traffic(listeners: list[socket.socket], wanted: socket.socket) -> None:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with socket.socket() as client:
            client.settimeout(0.05)
            client.connect_ex((MEASURED, 80))
        reached = select.select(listeners, [], [], 0)[0]
        for listener in reached:
            listener.accept()[0].close()
        if wanted in reached:
            return
        time.sleep(0.002)
    raise TimeoutError("the endpoint gets no traffic")


def change_milliseconds(api: HTTPSConnection) -> float:
    listeners = [socket.create_server((NODE, 0)) for _ in range(2)]
    add_service(api, "measured", MEASURED, [NODE], listeners[0].getsockname()[1])
    wait_for_traffic(listeners, listeners[0])
    times = []
    for change in range(1, CHANGES + 1):
        # Longer than kube-proxy's least time between two updates.
        time.sleep(2)
        wanted, began = listeners[change % 2], time.monotonic()
        send(api, "PATCH", f"{SLICES}/measured", {"ports": ports(wanted.getsockname()[1])})
        wait_for_traffic(listeners, wanted)
        times.append((time.monotonic() - began) * 1000)
    return statistics.median(times)


def answers_per_second(server: str, port: str, services: int) -> float:
    with tempfile.NamedTemporaryFile("w") as names:
        names.writelines(f"service-{index}.default.svc.cluster.local A\n" for index in range(services))
        names.flush()
        report = subprocess.check_output(["dnsperf", "-s", server, "-p", port, "-d", names.name, "-l", "10"], text=True)
    answered = re.search(r"NOERROR (\d+) \(100", report)
    if not answered:
        raise RuntimeError(report)
    return int(answered[1]) / 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("services", type=int)
    parser.add_argument("dns", help="ADDRESS:PORT")
    options = parser.parse_args()
    api = connect()()
    for index in range(options.services):
        endpoints = [f"10.42.{1 + index // 100}.{index % 100 * 2 + each}" for each in (1, 2)]
        add_service(api, f"service-{index}", f"10.43.{1 + index // 250}.{1 + index % 250}", endpoints, 8080)
    server, port = options.dns.split(":")
    print(change_milliseconds(api), answers_per_second(server, port, options.services))


if __name__ == "__main__":
    main()
