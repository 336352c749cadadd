#!/usr/bin/env python3
"""Sums up a JSON report of ginkgo, and fails unless all that was chosen has passed: conformance_report.py REPORT"""

import collections
import json
import re
import sys
from typing import Any


def name_of(spec: dict[str, Any]) -> str:
    return " ".join([*(spec["ContainerHierarchyTexts"] or []), spec["LeafNodeText"] or spec["LeafNodeType"]])


def main(path: str) -> bool:
    try:
        with open(path) as file:
            (suite,) = json.load(file)
    except (OSError, ValueError) as error:
        sys.exit(f"The suite left no report ({error}); its output says why.")
    passed: collections.Counter[str] = collections.Counter()
    run: collections.Counter[str] = collections.Counter()
    for spec in suite["SpecReports"] or []:
        reason = spec.get("Failure", {}).get("Message", "").strip()
        # A test that skips itself gives a reason; one outside the focus has none.
        if spec["State"] in ("skipped", "pending") and not reason:
            continue
        if spec["State"] != "passed":
            print(f"{spec['State'].upper()}: {name_of(spec)}\n    {' '.join(reason.split())[:300]}")
        if spec["LeafNodeType"] == "It":
            found = re.search(r"sig-[a-z-]+", name_of(spec))
            group = found[0] if found else "other"
            run[group] += 1
            passed[group] += spec["State"] == "passed"
    for group in sorted(run):
        print(f"{group:22}{passed[group]:4} of {run[group]}")
    chosen: int = suite["PreRunStats"]["SpecsThatWillRun"]
    print(f"{passed.total()} of {chosen} passed, in {suite['RunTime'] / 60e9:.0f} minutes")
    return suite["SuiteSucceeded"] and 0 < chosen == passed.total()


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
