"""Asks again and again for what must answer, whatever else goes on."""

import contextlib
import datetime
import time
from collections.abc import Iterator

from cluster import Cluster, is_ready
from https import DEFAULT, LEASES, NODE_LEASES
from trial import repeating


@contextlib.contextmanager
def pulse(cluster: Cluster) -> Iterator[None]:
    """Afterwards the daemon and every pod must be the ones that they were."""
    api, daemon, waits, heartbeats = cluster.new_client(), cluster.daemon(), [], set()
    api.do("POST", LEASES, {"metadata": {"name": "pulse"}, "spec": {"renewTime": "2000-01-01T00:00:00.000000Z"}})

    def beat() -> None:
        began, now = time.monotonic(), datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        api.get("/readyz?verbose")
        api.do("PATCH", f"{LEASES}/pulse", {"spec": {"renewTime": now}})
        heartbeats.add(api.get(f"{NODE_LEASES}/test")["spec"]["renewTime"])
        waits.append(time.monotonic() - began)
        assert is_ready(api.get("/api/v1/nodes/test"))

    began = time.monotonic()
    with repeating(beat, pause=0.5):
        yield
    print(
        f"in {time.monotonic() - began:.0f} s the node renewed its lease {len(heartbeats) - 1} times; /readyz, a renewal "
        f"and a read together took at most {max(waits):.2f} s, in {len(waits)} tries"
    )
    cluster.api.reconnect()
    assert cluster.daemon() == daemon and not any(cluster.restarts())
    assert all(map(is_ready, cluster.api.get(f"{DEFAULT}/pods")["items"]))
    assert not cluster.trial.is_long or max(waits) < 10
