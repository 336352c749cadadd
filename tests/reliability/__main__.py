"""Runs one trial against a binary, in namespaces of its own: BINARY TRIAL [--long] [--seed N] [--size N]"""

import argparse
import importlib
import os
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from trial import Trial

TRIALS = [
    "power_cuts",
    "store_cuts",
    "history",
    "full_disk",
    "slow_disk",
    "idle",
    "overload",
    "exposure",
    "soak",
    "stored_data",
    "record_data",
]
# The shell is the first process of the namespace, and reaps what the clusters leave to it.
ISOLATE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", '"$@"; exit $?', "sh"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("trial", choices=TRIALS)
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=int, help="in place of the trial's own number of cuts, seconds or watches")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        os.execvp("unshare", [*ISOLATE, sys.executable, "-Bu", *sys.argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory(prefix="coracle-trial-", dir="/var/tmp") as folder:
        trial = Trial(options.binary.resolve(), Path(folder), random.Random(options.seed), options.long, options.size)
        with trial.cleanup:
            importlib.import_module(options.trial).run(trial)


main()
