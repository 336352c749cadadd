#!/usr/bin/env python3
"""Measures upstream Kubernetes and Coracle side by side. scripts/bench runs it; docs/performance.md has the method."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench_parts import COMPARED, CORACLE_ALONE
from bench_report import Row, chart, line, read_results, side_by_side, write_results
from bench_systems import Coracle, Upstream

PARTS = [*COMPARED, *CORACLE_ALONE]


def whole_number(least: int = 1, most: int = 1_000_000) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"write a whole number from {least} to {most}")
        return int(text)

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coracle", type=Path, help="the binary")
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part; may be repeated")
    parser.add_argument("--without-upstream", action="store_true", help="measure Coracle alone")
    parser.add_argument("--results", type=Path, help="a JSON file, in which each part replaces its earlier figures")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw this run in, with all else that --results has")
    # A node has a /24 for its pods, and the cluster a /14 for its nodes.
    for flag, default, parse, meaning in [
        ("--starts", 3, whole_number(), "clusters to take a median of"),
        ("--idle", 20, whole_number(0), "seconds of rest before memory is read"),
        ("--window", 60, whole_number(), "seconds for which a cluster at rest is observed"),
        ("--pods", 15, whole_number(most=110), "node: pods to take the median of"),
        ("--together", 50, whole_number(most=240), "pods: how many start at once"),
        ("--seconds", 10, whole_number(most=60), "requests: how long each load lasts"),
        ("--watchers", 1000, whole_number(most=9000), "watchers: how many"),
        ("--full", 250, whole_number(most=250), "full-node: its pods"),
        ("--burst", 10_000, whole_number(), "burst: its objects"),
        ("--after-burst", 120, whole_number(), "burst: seconds from its end until memory is read again"),
        ("--image-mb", 500, whole_number(most=10_000), "pull: the image's unpacked size"),
        ("--scheduled", 1000, whole_number(most=1099), "scheduler: its pods; Coracle also gets ten times that"),
        ("--services", 1000, whole_number(), "network: Services beside the one that changes"),
        ("--nodes", 500, whole_number(most=1023), "scale: its nodes"),
        ("--pods-per-node", 30, whole_number(most=110), "scale: its pods"),
    ]:
        parser.add_argument(flag, type=parse, default=default, metavar="N", help=f"{meaning} ({default})")
    counts, meaning = [1000, 10_000, 100_000], "objects: the sizes of the store (%(default)s)"
    parser.add_argument("--objects", type=whole_number(), nargs="+", default=counts, metavar="N", help=meaning)
    options = parser.parse_args()
    if not options.coracle.is_file():
        parser.error(f"{options.coracle} is no file; set CORACLE to the binary, or unset it to have one built")
    for output in (options.results, options.chart):
        if output and not output.parent.is_dir():
            parser.error(f"the folder of {output} is missing; create it")
    return options


def measure(part: str, coracle: Coracle, options: argparse.Namespace) -> list[Row]:
    if part in CORACLE_ALONE:
        return side_by_side([], CORACLE_ALONE[part](coracle, options))
    theirs = [] if options.without_upstream else COMPARED[part](Upstream(), options)
    return side_by_side(theirs, COMPARED[part](coracle, options))


def main() -> None:
    options = parse_options()
    results = read_results(options.results) if options.results else {}
    # So that the cluster is taken down.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    print(line("", Upstream.title, Coracle.title, "ratio"), flush=True)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as work:
        options.work = Path(work)
        # Any other process of the same file would take a share of its pages out of the PSS.
        coracle = Coracle(Path(shutil.copy(options.coracle, options.work / "coracle")), options.work / "clusters")
        for part in options.only or PARTS:
            os.sync()
            began = time.monotonic()
            results[part] = measure(part, coracle, options)
            print(f"# {part}, measured in {time.monotonic() - began:.0f} s", *results[part], sep="\n", flush=True)
            if options.results:
                write_results(options.results, results)
    if options.chart:
        options.chart.write_text(chart([row for part in PARTS for row in results.get(part, [])]), encoding="utf-8")


if __name__ == "__main__":
    main()
