#!/usr/bin/env python3
"""Writes a docker archive of busybox, FOLDER at its own path, and the machine's libraries that its PROGRAMs need:
folder_image.py OUT.tar NAME:TAG FOLDER PROGRAM..."""

import io
import os
import pathlib
import re
import subprocess
import sys
import tarfile

import busybox_image


def libraries_of(program: str) -> list[str]:
    # For a static program ldd fails, and lists none.
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    if "not found" in listing:
        sys.exit(f"Install the libraries that {program} lacks:\n{listing}")
    return re.findall(r"(/\S+) \(0x", listing)


def layer(folder: str, programs: tuple[str, ...]) -> bytes:
    out = io.BytesIO()
    # The shell's brings the loader, which ldd leaves out for a program that needs nothing else.
    paths = ["/bin/sh", *(f"{folder}/bin/{program}" for program in programs)]
    needed = {library for path in paths for library in libraries_of(path)}
    with tarfile.open(fileobj=out, mode="w") as tar:
        for parent in reversed(pathlib.Path(folder.lstrip("/")).parents[:-1]):
            busybox_image.add(tar, str(parent), mode=0o755, kind=tarfile.DIRTYPE)
        tar.add(folder)
        for library in sorted(needed):
            if not library.startswith(folder + "/"):
                with open(library, "rb") as file:
                    busybox_image.add(tar, library.lstrip("/"), file.read(), 0o755)
    return out.getvalue()


def main(path: str, name: str, folder: str, *programs: str) -> None:
    folder = os.path.realpath(folder)
    settings = {"Env": [f"PATH={folder}/bin:/bin"]}
    busybox_image.write(path, name, [busybox_image.layer(), layer(folder, programs)], settings)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 4 else sys.exit(__doc__)
