"""An offline dev cluster."""

import concurrent.futures
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from disk import Disk
from https import DEFAULT, Api
from trial import PROJECT, T, Trial, eventually, shell, system_call

IMAGE = "busybox:test"
NODE_ADDRESS = "192.0.2.10"
CLONE_NEWNET = 0x40000000


def pod_spec(script: str = "trap exit TERM; sleep 99999 & wait", **container: object) -> dict[str, Any]:
    return {"containers": [{"name": "main", "image": IMAGE, "command": ["sh", "-c", script], **container}]}


def is_ready(pod: Any) -> bool:
    return any(it["type"] == "Ready" and it["status"] == "True" for it in pod["status"].get("conditions", []))


class Cluster:
    def __init__(self, trial: Trial, *flags: str, name: str = "test", home: Path | None = None) -> None:
        self.trial, self.name, self.home = trial, name, home or trial.folder
        self.folder = self.home / name
        self.data = self.folder / "data"
        self.dev("up", name, "--offline", *flags)
        trial.cleanup.push(self.remove)
        self.api = self.new_client()

    def remove(self, failure: object, *_: object) -> None:
        if failure:
            print("The end of the daemon's log:", *self.log().splitlines()[-40:], sep="\n", file=sys.stderr)
        self.dev("down", self.name, check=False)

    def dev_words(self, *words: object) -> list[str]:
        return ["env", f"CORACLE_DEV_HOME={self.home}", str(self.trial.binary), "dev", *map(str, words)]

    def dev(self, *words: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        return shell(*self.dev_words(*words), check=check)

    def run(self, *words: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        """On the cluster's network."""
        return self.dev("exec", self.name, "--", *words, check=check)

    def admin(self, *words: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        return shell(self.trial.binary, *words, "--data-dir", self.data, check=check)

    def new_client(self, member: str = "") -> Api:
        return Api(self.dev("kubeconfig", f"{self.name}/{member}".rstrip("/")).stdout)

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def settings(self) -> Any:
        return json.loads((self.folder / "cluster.json").read_text())

    def daemon(self) -> int:
        return int(shell("pgrep", "--parent", self.settings()["holder"], "--full", " server ").stdout)

    def memory(self, field: str) -> int:
        """A line of the daemon's status, in KiB."""
        return int(Path(f"/proc/{self.daemon()}/status").read_text().split(f"{field}:")[1].split()[0])

    def on_network(self, work: Callable[[], T]) -> T:
        """Sockets that `work` makes are on the cluster's network."""

        def enter_and_work() -> T:
            with open(f"/proc/{self.settings()['holder']}/ns/net") as network:
                system_call("setns", network.fileno(), CLONE_NEWNET)
            return work()

        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_work).result()

    def end_abruptly(self) -> None:
        """Kills the daemon and the pods."""
        os.kill(holder := self.settings()["holder"], signal.SIGKILL)
        eventually("the cluster has ended", lambda: not Path(f"/proc/{holder}").exists(), 0.02)
        self.dev("stop", self.name, "--grace-period", 0)

    def start(self) -> None:
        self.dev("start", self.name)
        self.api = self.new_client()

    def restart(self, *flags: str) -> None:
        self.dev("restart", self.name, *flags)
        self.api = self.new_client()

    def move_to_disk(self, megabytes: int) -> Disk:
        """Leaves the cluster stopped, with an empty data folder on a disk of its own."""
        self.end_abruptly()
        disk = Disk(self.trial, self.data, megabytes)
        self.trial.cleanup.callback(self.dev, "stop", self.name, "--grace-period", 0, check=False)
        return disk

    def import_busybox(self) -> None:
        archive = self.trial.folder / "busybox.tar"
        shell(sys.executable, PROJECT / "scripts/busybox_image.py", archive, IMAGE)
        self.dev("import", self.name, archive)

    def start_pod(self, name: str, spec: object = None) -> None:
        self.api.do("POST", f"{DEFAULT}/pods", {"metadata": {"name": name}, "spec": spec or pod_spec()})
        eventually(f"{name} is ready", lambda: is_ready(self.api.get(f"{DEFAULT}/pods/{name}")))

    def delete_pod(self, name: str) -> None:
        self.api.do("DELETE", f"{DEFAULT}/pods/{name}")
        eventually(f"{name} is gone", lambda: self.api.ask("GET", f"{DEFAULT}/pods/{name}")[0] == 404)

    def restarts(self) -> list[int]:
        pods = self.api.get(f"{DEFAULT}/pods")["items"]
        return [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods]
