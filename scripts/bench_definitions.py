"""Runs inside a cluster. Installs 100 definitions of about 200 KB, and lists each kind once, as controllers do."""

import time

from bench_api import connect, send

COUNT = 100
PROSE = "Says what the field is for, at about the length that the definitions of real operators do. " * 2


def schema(depth: int) -> dict[str, object]:
    if depth == 0:
        return {"type": "string", "description": PROSE, "maxLength": 253}
    properties = {f"field{index}": schema(depth - 1) for index in range(9)}
    return {"type": "object", "description": PROSE, "properties": properties}


def main() -> None:
    api = connect()()
    root = {"type": "object", "properties": {"spec": schema(3)}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}
    for index in range(COUNT):
        names = {"kind": f"Thing{index}", "plural": f"thing{index}s"}
        spec = {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]}
        definition = {"metadata": {"name": f"thing{index}s.example.com"}, "spec": spec}
        send(api, "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    deadline = time.monotonic() + 300
    for index in range(COUNT):
        while True:
            api.request("GET", f"/apis/example.com/v1/thing{index}s")
            answer = api.getresponse()
            answer.read()
            if answer.status == 200:
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"thing{index}s is not served")
            time.sleep(0.1)


if __name__ == "__main__":
    main()
