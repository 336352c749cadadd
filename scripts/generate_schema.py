#!/usr/bin/env python3
"""Writes the schema table from the facts in a Kubernetes source tree.

    scripts/generate_schema.py KUBERNETES_TREE
    scripts/generate_schema.py --check      fail if the table or this script has changed since

docs/architecture.md describes the format.
"""

import hashlib
import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TABLE = Path(__file__).resolve().parent.parent / "src/api/src/schema/table.txt"
# In the order of discovery, preferred version first.
SERVED = [
    "v1",
    "apiregistration.k8s.io/v1",
    "apps/v1",
    "events.k8s.io/v1",
    "authentication.k8s.io/v1",
    "authorization.k8s.io/v1",
    "autoscaling/v2",
    "autoscaling/v1",
    "batch/v1",
    "certificates.k8s.io/v1",
    "certificates.k8s.io/v1beta1",
    "networking.k8s.io/v1",
    "policy/v1",
    "rbac.authorization.k8s.io/v1",
    "storage.k8s.io/v1",
    "admissionregistration.k8s.io/v1",
    "apiextensions.k8s.io/v1",
    "scheduling.k8s.io/v1",
    "coordination.k8s.io/v1",
    "node.k8s.io/v1",
    "discovery.k8s.io/v1",
    "resource.k8s.io/v1",
    "flowcontrol.apiserver.k8s.io/v1",
]
META_ROOTS = [
    "Status",
    "DeleteOptions",
    "WatchEvent",
    "PartialObjectMetadata",
    "PartialObjectMetadataList",
    "APIGroup",
    "APIGroupList",
    "APIResourceList",
    "APIVersions",
]
OUTSIDE_API = {
    "meta.v1": "apimachinery/pkg/apis/meta/v1",
    "apiextensions.v1": "apiextensions-apiserver/pkg/apis/apiextensions/v1",
    "apiregistration.v1": "kube-aggregator/pkg/apis/apiregistration/v1",
}
SCALARS = {"string": "string", "bool": "bool", "int32": "int32", "int64": "int64", "float64": "double"}
# Types with an encoding of their own.
SPECIAL = {
    "Time": "time",
    "MicroTime": "microtime",
    "Quantity": "quantity",
    "IntOrString": "intorstring",
    "RawExtension": "raw",
    "FieldsV1": "fieldsv1",
    "JSON": "json",
    "UID": "string",
    "ExtraValue": "strings",
    "Verbs": "strings",
    "JSONSchemaPropsOrArray": "schema-or-array",
    "JSONSchemaPropsOrBool": "schema-or-bool",
    "JSONSchemaPropsOrStringArray": "schema-or-strings",
}
FIELD = re.compile(r"\s*(?:(\w+)\s+)?([\w.*\[\]{}]+)\s+`(.*?)`")
Markers = dict[str, list[str]]


@dataclass
class Declaration:
    imports: dict[str, str]
    markers: Markers
    alias: str = ""
    fields: list[tuple[str, dict[str, str], Markers]] = field(default_factory=list)


@dataclass
class Package:
    types: dict[str, Declaration] = field(default_factory=dict)
    constants: dict[str, tuple[str, str]] = field(default_factory=dict)


def folder_of(package: str) -> str:
    return OUTSIDE_API.get(package, "api/" + package.replace(".", "/"))


def package_of(api_version: str) -> str:
    group, _, version = api_version.rpartition("/")
    return f"{group.split('.')[0] or 'core'}.{version}"


def read_file(text: str, package: Package) -> None:
    imports = {
        alias or path.split("/")[-1]: ".".join(path.split("/")[-2:])
        for alias, path in re.findall(r'^\s*(?:import )?(\w*) ?"(k8s\.io/[\w./-]+)"$', text, re.MULTILINE)
    }
    for name, kind, value in re.findall(r'^\s*(?:const )?(\w+)\s+(\w+)\s+= "([^"]*)"', text, re.MULTILINE):
        package.constants[name] = (kind, value)
    markers: Markers = {}
    struct = None
    for line in text.splitlines():
        if marker := re.match(r"\s*//\s*\+(\w+)(?:=(.*))?$", line):
            markers.setdefault(marker[1], []).append((marker[2] or "").strip())
        elif re.match(r"\s*(//|$)", line):
            continue
        else:
            if declared := re.match(r"type (\w+) (?:= )?(\S+)", line):
                is_struct = declared[2].startswith("struct")
                package.types[declared[1]] = Declaration(imports, markers, "" if is_struct else declared[2])
                struct = package.types[declared[1]] if line.endswith("{") else None
            elif line == "}":
                struct = None
            elif struct and (found := FIELD.match(line)):
                struct.fields.append((found[2], dict(re.findall(r'(\w+):"([^"]*)"', found[3])), markers))
            markers = {}


class Table:
    def __init__(self, tree: Path) -> None:
        self.tree = tree
        self.packages: dict[str, Package] = {}
        self.types: dict[str, list[str]] = {}

    def package(self, name: str) -> Package:
        if name not in self.packages:
            self.packages[name] = Package()
            for path in sorted((self.tree / "staging/src/k8s.io" / folder_of(name)).glob("*.go")):
                if not re.search(r"generated|_test", path.name):
                    read_file(path.read_text(), self.packages[name])
        return self.packages[name]

    def shape(self, go_type: str, package: str, imports: dict[str, str], flags: list[str]) -> str:
        go_type = go_type.lstrip("*")
        if go_type == "[]byte":
            return "bytes"
        if nested := re.match(r"(\[\]|map\[[\w.]+\])(.*)", go_type):
            return ("[]" if nested[1] == "[]" else "{}") + self.shape(nested[2], package, imports, flags)
        qualifier, _, name = go_type.rpartition(".")
        if name in SCALARS or name in SPECIAL:
            return (SCALARS | SPECIAL)[name]
        package = imports[qualifier] if qualifier else package
        declaration = self.package(package).types[name]
        if "enum" in declaration.markers:
            values = sorted({value for kind, value in self.package(package).constants.values() if kind == name})
            flags.append("enum=" + ",".join(values))
        if declaration.alias:
            return self.shape(declaration.alias, package, declaration.imports, flags)
        self.add(package, name)
        return f"{package}.{name}"

    def flags(self, go_type: str, tags: dict[str, str], markers: Markers, package: str) -> list[str]:
        name, *options = tags["json"].split(",")
        flags = ["pointer"] * go_type.startswith("*") + ["inline"] * (not name)
        flags += [option for option in ("omitempty", "omitzero") if option in options]
        if name and ("required" in markers or not ("optional" in markers or "omitempty" in options)):
            flags.append("required")
        for marker, flag in (("listType", "list"), ("listMapKey", "keys"), ("mapType", "map"), ("structType", "map")):
            if marker in markers:
                flags.append(f"{flag}={','.join(markers[marker])}")
        for tag, flag in (("patchStrategy", "patch"), ("patchMergeKey", "mergekey")):
            if tag in tags:
                flags.append(f"{flag}={tags[tag]}")
        for default in markers.get("default", []):
            if reference := re.match(r"ref\((\w+)\)", default):
                default = json.dumps(self.package(package).constants[reference[1]][1])
            flags.append(f"default={default}")
        return flags

    def add(self, package: str, name: str) -> None:
        full = f"{package}.{name}"
        if full in self.types:
            return
        declaration = self.package(package).types[name]
        atomic = declaration.markers.get("structType") == ["atomic"]
        lines = self.types[full] = [f"type {full}" + " atomic" * atomic]
        for go_type, tags, markers in declaration.fields:
            if go_type.endswith("TypeMeta"):
                lines[0] += " toplevel"
            elif tags["json"] != "-":
                flags = self.flags(go_type, tags, markers, package)
                shape = self.shape(go_type, package, declaration.imports, flags)
                number = tags["protobuf"].split(",")[1]
                lines.append(" ".join(["", tags["json"].split(",")[0] or "-", number, shape, *flags]))

    def resource(self, api_version: str, entry: dict[str, Any]) -> str:
        kind_version = api_version
        if "version" in entry:
            kind_version = f"{entry.get('group', '')}/{entry['version']}".lstrip("/")
        package = package_of(kind_version)
        self.add(package, entry["kind"])
        if "list" in entry["verbs"]:
            self.add(package, entry["kind"] + "List")
        words = ["resource", api_version, entry["name"], kind_version, f"{package}.{entry['kind']}"]
        words += ["namespaced"] * entry["namespaced"]
        for key, flag in (("verbs", "verbs"), ("shortNames", "short"), ("categories", "categories")):
            if key in entry:
                words.append(f"{flag}={','.join(entry[key])}")
        return " ".join(words)


def generate(tree: Path) -> str:
    table, lines = Table(tree), []
    for api_version in SERVED:
        name = "api__v1" if api_version == "v1" else "apis__" + api_version.replace("/", "__")
        for entry in json.loads((tree / "api/discovery" / f"{name}.json").read_text())["resources"]:
            lines.append(table.resource(api_version, entry))
    for root in META_ROOTS:
        table.add("meta.v1", root)
    return "\n".join(lines + [line for _, own in sorted(table.types.items()) for line in own]) + "\n"


def heading(body: str) -> str:
    """The digest lets CI, which has no Kubernetes tree, tell a stale or edited table."""
    digest = hashlib.sha256(Path(__file__).read_bytes() + body.encode()).hexdigest()
    return f"# Generated by scripts/generate_schema.py. {digest}"


def main(argument: str) -> None:
    if argument != "--check":
        body = generate(Path(argument))
        TABLE.write_text(f"{heading(body)}\n{body}")
    first, _, body = TABLE.read_text().partition("\n")
    if first != heading(body):
        sys.exit(f"{TABLE} is not what this script wrote; run it on a Kubernetes source tree")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
