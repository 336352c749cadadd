#!/usr/bin/env python3
"""Prints config/default-roles.txt from the API server of a new Kubernetes cluster that `kubectl` reaches.

That server must serve ClusterTrustBundles, as Coracle does.
"""

import json
import subprocess
from collections.abc import Iterator
from typing import Any

Object = dict[str, Any]

AGGREGATE_TO = "rbac.authorization.k8s.io/aggregate-to-"
HEADER = """\
# The roles and bindings that every cluster starts with. scripts/generate_default_roles.py writes this file.
#
# role [NAMESPACE/]NAME            a Role, or without a namespace a ClusterRole
#  allow VERBS GROUPS RESOURCES [NAMES]   lists have commas; `core` is the group ""
#  paths VERBS PATHS
#  gathers LABEL                   its rules are those of the roles that are `part-of` LABEL
#  part-of LABEL
#  binding NAME SUBJECT...         `=` is the role's name; a subject is user:NAME, group:NAME or account:NAMESPACE/NAME
"""


def full_name(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def subject_word(subject: Object) -> str:
    if subject["kind"] == "ServiceAccount":
        return "account:" + full_name(subject["namespace"], subject["name"])
    return f"{subject['kind'].lower()}:{subject['name']}"


def rule_line(rule: Object) -> str:
    if "nonResourceURLs" in rule:
        word, lists = "paths", [rule["verbs"], rule["nonResourceURLs"]]
    else:
        groups = [group or "core" for group in rule["apiGroups"]]
        word, lists = "allow", [rule["verbs"], groups, rule["resources"], rule.get("resourceNames", [])]
    return " ".join([word, *(",".join(items) for items in lists if items)])


def describe(role: Object, bindings: list[Object]) -> Iterator[str]:
    metadata = role["metadata"]
    if "aggregationRule" in role:
        for selector in role["aggregationRule"]["clusterRoleSelectors"]:
            yield from (f"gathers {label.removeprefix(AGGREGATE_TO)}" for label in selector["matchLabels"])
    else:
        yield from map(rule_line, role.get("rules") or [])
    for label in metadata["labels"]:
        if label.startswith(AGGREGATE_TO):
            yield f"part-of {label.removeprefix(AGGREGATE_TO)}"
    for binding in bindings:
        name = binding["metadata"]["name"]
        in_same_place = binding["metadata"].get("namespace") == metadata.get("namespace")
        if in_same_place and binding["roleRef"]["name"] == metadata["name"]:
            subjects = map(subject_word, binding.get("subjects") or [])
            yield " ".join(["binding", "=" if name == metadata["name"] else name, *subjects])


def defaults(resources: str) -> list[Object]:
    command = ["kubectl", "get", resources, "-A", "-l", "kubernetes.io/bootstrapping=rbac-defaults", "-o", "json"]
    items: list[Object] = json.loads(subprocess.check_output(command))["items"]
    return items


def main() -> None:
    bindings = defaults("clusterrolebindings,rolebindings")
    print(HEADER)
    for role in defaults("clusterroles,roles"):
        print("role", full_name(role["metadata"].get("namespace"), role["metadata"]["name"]))
        for line in describe(role, bindings):
            print("", line)


if __name__ == "__main__":
    main()
