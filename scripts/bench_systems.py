"""Starts and stops the two systems that are compared. Both programs spell their commands alike."""

import json
import os
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path

from bench_usage import proportional_mib

HERE = Path(__file__).resolve().parent
NAME = f"bench-{os.getpid()}"
DEFAULT_MAX_PODS = 110


class Shape(Enum):
    """What runs in a cluster."""

    NODE = auto()
    API = auto()
    API_AND_SCHEDULER = auto()


class System(ABC):
    title: str
    command: list[str]
    exec_flags: list[str]
    # For bench_scheduler.py.
    scheduler_flags: list[str]
    dns_listener: str

    @abstractmethod
    def up(self, shape: Shape, max_pods: int) -> None: ...

    @abstractmethod
    def processes(self) -> list[int]:
        """All but those in containers."""

    @abstractmethod
    def programs(self) -> list[Path]: ...

    @abstractmethod
    def pull_command(self) -> list[str]:
        """Pulls and unpacks the image whose name is added."""

    def run(self, verb: str, *arguments: str) -> str:
        return subprocess.check_output([*self.command, verb, NAME, *arguments], text=True)

    @contextmanager
    def cluster(self, shape: Shape = Shape.NODE, max_pods: int = DEFAULT_MAX_PODS) -> Iterator[None]:
        self.up(shape, max_pods)
        try:
            yield
        finally:
            self.run("down")

    def inside(self, script: str, *arguments: object) -> str:
        return self.run("exec", *self.exec_flags, sys.executable, str(HERE / script), *map(str, arguments))

    def load(self, script: str, *arguments: object) -> list[float]:
        """The numbers that a script prints."""
        return [float(word) for word in self.inside(script, *arguments).split()]

    def memory_mib(self) -> float:
        return proportional_mib(self.processes())


class Upstream(System):
    title = "upstream"
    dns_listener = "192.0.2.10:53"

    def __init__(self) -> None:
        self.command = [str(HERE / "reference-cluster")]
        self.exec_flags = []
        self.scheduler_flags = ["--start-kube-scheduler"]

    def up(self, shape: Shape, max_pods: int) -> None:
        os.environ["KUBELET_FLAGS"] = f"--max-pods={max_pods}"
        try:
            self.run("up", *([] if shape is Shape.NODE else ["--api-only"]))
        except BaseException:
            self.run("down")
            raise

    def processes(self) -> list[int]:
        return [int(line.split()[0]) for line in self.run("pids").splitlines()]

    def programs(self) -> list[Path]:
        return [Path(line) for line in self.run("programs").splitlines()]

    def pull_command(self) -> list[str]:
        return ["ctr", "--namespace=k8s.io", "images", "pull", "--plain-http"]


class Coracle(System):
    title = "Coracle"
    dns_listener = "10.42.0.1:10053"

    def __init__(self, binary: Path, home: Path) -> None:
        os.environ["CORACLE_DEV_HOME"] = str(home)
        self.binary, self.folder = binary, home / NAME
        self.command = [str(binary), "dev"]
        self.exec_flags = ["--"]
        self.scheduler_flags = []

    def up(self, shape: Shape, max_pods: int) -> None:
        flags = {
            Shape.NODE: ["--", f"--kubelet-arg=max-pods={max_pods}"],
            Shape.API: ["--api-only"],
            Shape.API_AND_SCHEDULER: ["--no-node", "--", "--disable-controller-manager"],
        }
        self.run("up", "--offline", *flags[shape])

    @contextmanager
    def cluster(self, shape: Shape = Shape.NODE, max_pods: int = DEFAULT_MAX_PODS) -> Iterator[None]:
        with super().cluster(shape, max_pods):
            yield
        # Or the next cluster's pull would find the layers that this one has unpacked.
        subprocess.check_output([*self.command, "cache", "clear"])

    @contextmanager
    def control_plane(self, *server_flags: str) -> Iterator[None]:
        self.run("up", "--offline", "--no-node", "--", *server_flags)
        try:
            yield
        finally:
            self.run("down")

    def processes(self, machine: str | None = None) -> list[int]:
        """Every process of the machine's PID namespace, the holder among them."""
        folder = self.folder / "machines" / machine if machine else self.folder
        holder = json.loads((folder / "cluster.json").read_text())["holder"]
        return [int(pid) for pid in subprocess.check_output(["pgrep", "--ns", str(holder), "--nslist", "pid"]).split()]

    def programs(self) -> list[Path]:
        return [self.binary]

    def pull_command(self) -> list[str]:
        return [str(self.binary), "image", f"--data-dir={self.folder / 'data'}", "pull"]
