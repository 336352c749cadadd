"""Pods, Services and namespaces come and go. The daemon is killed now and then in the first half, and left alone in the
second, so that a slow leak shows too."""

import itertools
import time

from cluster import Cluster, is_ready, pod_spec
from https import DEFAULT
from trial import PATIENCE, PROJECT, Trial, eventually, shell

PODS_IN_A_ROUND = 4


def census(cluster: Cluster) -> dict[str, int]:
    enter = ["nsenter", "--all", "--target", cluster.settings()["holder"]]
    lines = shell(*enter, PROJECT / "scripts/census", cluster.folder).stdout.splitlines()
    counts = {name: int(count) for name, count in map(str.split, lines)}
    for name, path in [("service addresses", "/apis/networking.k8s.io/v1/ipaddresses"), ("pods", "/api/v1/pods")]:
        counts[name] = len(cluster.api.get(path)["items"])
    return counts


def churn(cluster: Cluster, number: int, kill_at: int | None) -> None:
    steps, name = itertools.count(), f"round-{number}"
    space = f"/api/v1/namespaces/{name}"

    def maybe_kill() -> None:
        if next(steps) == kill_at:
            time.sleep(cluster.trial.random.random() / 3)
            cluster.restart("--kill")

    cluster.api.do("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    cluster.api.do("POST", f"{space}/secrets", {"metadata": {"name": "keys"}, "stringData": {"a": name}})
    maybe_kill()
    spec = pod_spec(volumeMounts=[{"name": it, "mountPath": f"/{it}"} for it in ("keys", "scratch")])
    spec["volumes"] = [{"name": "keys", "secret": {"secretName": "keys"}}, {"name": "scratch", "emptyDir": {}}]
    labels = {"app": "churn"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    deployment = {"replicas": PODS_IN_A_ROUND, "selector": {"matchLabels": labels}, "template": template}
    cluster.api.do(
        "POST", f"/apis/apps/v1/namespaces/{name}/deployments", {"metadata": {"name": "a"}, "spec": deployment}
    )
    maybe_kill()
    service = {"type": "NodePort", "selector": labels, "ports": [{"port": 80}]}
    cluster.api.do("POST", f"{space}/services", {"metadata": {"name": "a"}, "spec": service})
    maybe_kill()
    eventually("the pods run", lambda: sum(map(is_ready, cluster.api.get(f"{space}/pods")["items"])) == PODS_IN_A_ROUND)
    cluster.api.do("DELETE", space)
    maybe_kill()
    eventually("the namespace is gone", lambda: cluster.api.ask("GET", space)[0] == 404)


def run(trial: Trial) -> None:
    cluster, seconds = Cluster(trial), trial.size(quick=10, long=3600)
    cluster.import_busybox()
    cluster.start_pod("bystander")
    churn(cluster, 0, None)
    time.sleep(12)
    before, memory = census(cluster), [cluster.memory("RssAnon")]
    rounds, kills, began = itertools.count(1), 0, time.monotonic()
    for half in (1, 2):
        while True:
            number = next(rounds)
            is_killed = half == 1 and number % 3 == 1
            kills += is_killed
            churn(cluster, number, trial.random.randrange(4) if is_killed else None)
            # Paced, so that it can share a machine.
            time.sleep(10 if trial.is_long else 0)
            if trial.is_long and number % 20 == 0:
                print(f"round {number}: {cluster.memory('RssAnon')} KiB")
            if time.monotonic() - began > seconds * half / 2:
                break
        memory.append(cluster.memory("RssAnon"))
    print(
        f"{number} rounds, {number * PODS_IN_A_ROUND} pods, {kills} kills; KiB at the start, halfway, the end: {memory}"
    )
    print(f"before: {before}")
    deadline = time.monotonic() + PATIENCE
    while (after := census(cluster)) and (more := [name for name in before if after[name] > before[name]]):
        assert time.monotonic() < deadline, f"too many {more}: {after}"
        time.sleep(3)
    print(f"after:  {after}")
    assert cluster.restarts() == [0] and is_ready(cluster.api.get(f"{DEFAULT}/pods/bystander"))
    # The history of changes and the allocator's slack take some.
    assert not trial.is_long or memory[-1] < memory[0] + (16 << 10)
