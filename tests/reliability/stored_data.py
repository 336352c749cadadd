"""The data folder of each release opens whole. `record_data` makes one."""

import json
from pathlib import Path

from cluster import Cluster
from https import DEFAULT
from trial import Trial, shell

FIXTURES = Path(__file__).with_name("data")


def check(cluster: Cluster, expected: Path) -> None:
    for path, stored in json.loads(expected.read_text()).items():
        assert cluster.api.get(path) == stored, path


def run(trial: Trial) -> None:
    cluster, fixtures = Cluster(trial, "--api-only"), sorted(FIXTURES.glob("*.tar.gz"))
    assert fixtures
    for fixture in fixtures:
        cluster.end_abruptly()
        shell("rm", "-r", cluster.data)
        shell("tar", "-xzf", fixture, "-C", cluster.folder)
        expected, keys = cluster.folder / "expected.json", cluster.data / "server/tls"
        keys_before = {path: path.read_bytes() for path in keys.glob("*.key")}
        cluster.start()
        check(cluster, expected)
        assert "fixture:1" in cluster.admin("image", "list").stdout
        assert {path: path.read_bytes() for path in keys.glob("*.key")} == keys_before
        made = cluster.api.do("POST", f"{DEFAULT}/configmaps", {"metadata": {"name": "later"}})
        revisions = [
            int(it["metadata"]["resourceVersion"]) for it in [made, *json.loads(expected.read_text()).values()]
        ]
        assert revisions[0] > max(revisions[1:])
        cluster.restart("--kill")
        check(cluster, expected)

        cluster.end_abruptly()
        (cluster.data / "server/db/format").write_text("999\n")
        assert "Run the newer build" in cluster.dev("start", cluster.name, check=False).stderr
        shell("rm", "-r", cluster.data / "server/db")
        assert "is gone" in cluster.dev("start", cluster.name, check=False).stderr
        cluster.admin("snapshot", "restore")
        cluster.start()
        check(cluster, expected)
        print(f"{fixture.name}: its store, snapshot, keys and image are whole")
