"""An ext4 file system on a `Device`."""

import os
import threading
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from device import Device
from trial import Trial, eventually, shell, system_call

CLONE_NEWNS = 0x20000


class Disk:
    def __init__(self, trial: Trial, folder: Path, megabytes: int) -> None:
        self.folder, self.file = folder, trial.folder / f"disk-{trial.random.getrandbits(32)}"
        self.file.touch()
        fuse, (self.control, far_end) = os.open("/dev/fuse", os.O_RDWR), Pipe()
        options = f"fd={fuse},rootmode=100000,user_id=0,group_id=0"
        system_call("mount", b"disk", bytes(self.file), b"fuse", 0, options.encode())
        if os.fork() == 0:
            try:
                # Were it the last to hold the file system, it would wait for itself as it exits.
                system_call("unshare", CLONE_NEWNS)
                os.setsid()
                Device(megabytes << 20, trial.random.getrandbits(32)).serve(fuse, far_end)
            finally:
                os._exit(0)
        os.close(fuse)
        self.turn = threading.Lock()
        trial.cleanup.callback(shell, "umount", "--lazy", self.folder, self.file, check=False)
        self.format()

    def order(self, name: str, *arguments: object) -> Any:
        """Calls that method of the device."""
        with self.turn:
            self.control.send((name, arguments))
            return self.control.recv()

    def format(self) -> None:
        """With no blocks kept for root, and nothing left for the kernel to write later."""
        shell("mkfs.ext4", "-qF", "-b4096", "-m0", "-E", "lazy_itable_init=0,lazy_journal_init=0,nodiscard", self.file)
        self.mount()

    def mount(self) -> None:
        self.folder.mkdir(exist_ok=True)
        shell("mount", "-t", "ext4", "-o", "loop", self.file, self.folder)

    def unmount(self) -> None:
        """Returns with the power on, and nothing of the file system left in the kernel's memory."""
        shell("umount", self.folder)
        eventually("the disk is let go", lambda: not shell("losetup", "--associated", self.file).stdout, 0.05)
        self.order("power_on")
