"""The disk loses power in the middle of some work, and with it any of the writes that were not flushed."""

import collections
import gzip
import hashlib
import io
import json
import tarfile
import time
from collections.abc import Callable
from pathlib import Path

from checker import check
from cluster import Cluster, is_ready
from https import DEFAULT
from recorder import Recorder
from trial import Trial, eventually, repeating, shell

Verify = Callable[[], None]


def image_archive(path: Path, name: str, files: dict[str, bytes]) -> str:
    """Returns the digest of its one layer."""

    def pack(members: dict[str, bytes]) -> bytes:
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
            for member, content in members.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        return out.getvalue()

    layer = pack(files)
    digest = hashlib.sha256(layer).hexdigest()
    architecture = shell("dpkg", "--print-architecture").stdout.strip()
    config = {
        "os": "linux",
        "architecture": architecture,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config", "RepoTags": [name], "Layers": ["layer"]}]
    path.write_bytes(
        pack({"layer": layer, "config": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()})
    )
    return digest


class Machine:
    """Each scene ends with the power cut, and returns what must hold after the next start."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.random, self.cluster = trial, trial.random, Cluster(trial)
        self.disk = self.cluster.move_to_disk(1024)
        self.recorder = Recorder(trial.random.getrandbits(32), lambda: [self.cluster.api])
        self.outcomes: collections.Counter[str] = collections.Counter()

    def cut_during(self, most_requests: int, *work: Callable[[], object]) -> None:
        self.disk.order("cut_after", self.random.randint(1, most_requests))
        with self.recorder.racing(), repeating(*work, pause=0.01):
            eventually("the power is cut", lambda: not self.disk.order("report")["has_power"], 0.02)
            self.cluster.end_abruptly()

    def writes(self) -> Verify:
        self.cut_during(1500)
        return lambda: None

    def snapshots(self) -> Verify:
        saved: list[str] = []
        self.cut_during(300, lambda: saved.extend(self.cluster.admin("snapshot", "save", check=False).stdout.split()))

        def verify() -> None:
            found = list((self.cluster.data / "server/snapshots").glob("[!.]*"))
            assert set(saved) <= set(map(str, found)), (saved, found)
            for path in found:
                content, last_line = gzip.decompress(path.read_bytes()).rsplit(b"sha256 ", 1)
                assert last_line.startswith(hashlib.sha256(content).hexdigest().encode()), path
                path.unlink()
            self.outcomes["whole snapshots"] += len(found)

        return verify

    def certificates(self) -> Verify:
        former = self.cluster.new_client()
        commands = [["certificate", "rotate"], ["secrets-encrypt", "rotate-keys"]]
        # Each one lengthens the chain, and the next start puts it in place.
        once = [["certificate", "rotate-ca"]] if self.outcomes["certificates"] < 8 else []

        def renew() -> None:
            self.cluster.admin(*(once.pop() if once else self.random.choice(commands)), check=False)

        self.cut_during(400, renew)
        return lambda: former.get("/api")

    def images(self) -> Verify:
        files = {f"file-{number}": self.random.randbytes(self.random.randrange(200_000)) for number in range(30)}
        archive, pause = self.trial.folder / "image.tar", self.random.choice([None, None, None, 0, 1, 5])
        digest = image_archive(archive, "cut:test", files)
        if pause is None:
            self.disk.order("cut_after", self.random.randint(1, self.requests_of_an_import))
        is_imported = self.cluster.admin("image", "import", archive, check=False).returncode == 0
        time.sleep(pause or 0)
        self.disk.order("cut")
        self.cluster.end_abruptly()

        def verify() -> None:
            is_listed = "cut:test" in self.cluster.admin("image", "list").stdout
            assert is_listed or not is_imported
            self.outcomes["whole images" if is_listed else "absent images"] += 1
            # An import that is tried again would take over a layer that was left broken.
            if not is_listed:
                self.cluster.admin("image", "import", archive)
            layer = self.cluster.data / "agent/images/layers" / digest
            assert {path.name: path.read_bytes() for path in layer.iterdir()} == files
            self.cluster.admin("image", "remove", "cut:test")

        return verify

    def await_pod(self, name: str) -> None:
        enter = ["kubectl", "exec", name, "--", "true"]
        eventually("the pod is back", lambda: self.cluster.run(*enter, check=False).returncode == 0, 0.5)

    def reboot(self) -> None:
        self.disk.unmount()
        self.disk.mount()
        # It would stand in for a layer that the disk has lost.
        self.cluster.dev("cache", "clear")
        self.cluster.start()

    def first_start(self) -> None:
        self.disk.unmount()
        self.disk.format()
        self.disk.order("cut_after", self.random.randint(1, self.requests_of_a_first_start))
        self.cluster.dev("start", self.cluster.name, check=False)
        self.disk.order("cut")
        self.cluster.dev("stop", self.cluster.name, "--grace-period", 0)
        self.reboot()
        assert is_ready(self.cluster.api.get("/api/v1/nodes/test"))
        self.cluster.end_abruptly()

    def run(self, cuts: int) -> None:
        cluster, before = self.cluster, self.disk.order("report")["requests"]
        cluster.start()
        self.requests_of_a_first_start = self.disk.order("report")["requests"] - before
        before = self.disk.order("report")["requests"]
        cluster.import_busybox()
        self.requests_of_an_import = self.disk.order("report")["requests"] - before
        secret = cluster.api.do("POST", f"{DEFAULT}/secrets", {"metadata": {"name": "s"}, "stringData": {"a": "b"}})
        scenes = [self.writes, self.snapshots, self.certificates, self.images]
        for number in range(cuts - cuts // 5):
            scene, pod = scenes[number % len(scenes)], f"pod-{number}"
            cluster.start_pod(pod)
            verify = scene()
            self.reboot()
            self.outcomes[scene.__name__] += 1
            assert self.recorder.list() and cluster.api.get(f"{DEFAULT}/secrets/s") == secret
            verify()
            self.await_pod(pod)
            cluster.delete_pod(pod)
            if number % 20 == 19:
                print(dict(self.outcomes))
        check(self.recorder.history)
        cluster.end_abruptly()
        for _ in range(cuts // 5):
            self.first_start()
            self.outcomes["first starts"] += 1
        report = self.disk.order("report")
        print(f"{cuts} cuts dropped {report['dropped']} writes and tore {report['torn']}: {dict(self.outcomes)}")
        print(self.recorder.summary())


def run(trial: Trial) -> None:
    Machine(trial).run(trial.size(quick=5, long=200))
