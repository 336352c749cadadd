#!/usr/bin/env python3
"""Writes a docker archive of busybox, FOLDER as /opt, and the machine's libraries that the PROGRAMs in it need:
folder_image.py OUT.tar NAME:TAG FOLDER PROGRAM..."""

import io
import os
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
    needed = {library for program in programs for library in libraries_of(os.path.join(folder, program))}
    with tarfile.open(fileobj=out, mode="w") as tar:
        tar.add(folder, "opt")
        for library in sorted(needed):
            if not library.startswith(folder + "/"):
                with open(library, "rb") as file:
                    busybox_image.add(tar, library.lstrip("/"), file.read(), 0o755)
    return out.getvalue()


def main(path: str, name: str, folder: str, *programs: str) -> None:
    folder = os.path.realpath(folder)
    search = sorted({os.path.dirname(f"/opt/{program}") for program in programs})
    settings = {"Env": ["PATH=" + ":".join([*search, "/bin"])]}
    busybox_image.write(path, name, [busybox_image.layer(), layer(folder, programs)], settings)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 4 else sys.exit(__doc__)
