"""Ports and file modes are those that `docs/reliability.md` lists, secrets stay out of the log, and text stays text."""

import base64
import json
import re
import stat
import urllib.parse

from cluster import NODE_ADDRESS, Cluster, pod_spec
from https import DEFAULT
from trial import PROJECT, Trial, eventually

SECRET = "marker0secret0text"
# It would end a line of a log or a header, a string of nft's, and a shell's word.
AWKWARD = "x\"'; flush ruleset; $(id)\r\nForged: yes\n\x1b[2J"
ADDRESSES = {"0.0.0.0": "every", "*": "every", "[::]": "every", "127.0.0.1": "loopback", "10.42.0.1": "pods' gateway"}


def table(heading: str) -> list[list[str]]:
    section = (PROJECT / "docs/reliability.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:1] == "|"][2:]


def check_ports(cluster: Cluster) -> None:
    found = set()
    for line in cluster.run("ss", "--no-header", "--listening", "--numeric", "--tcp", "--udp").stdout.splitlines():
        protocol, _, _, _, local, *_ = line.split()
        address, port = local.rsplit(":", 1)
        found.add((f"{protocol.upper()} {port}", ADDRESSES.get(address, address)))
    listed = {(port, address) for ports, address, *_ in table("Ports") for port in ports.split(", ")}
    assert found == listed, f"not listed: {found - listed}; not open: {listed - found}"


def check_modes(cluster: Cluster) -> None:
    """Each file has the mode of the first row that names it, or lies in a folder whose row stands for its content."""
    rows = [(pattern, int(mode, 8)) for paths, mode, *_ in table("Files") for pattern in re.findall("`(.*?)`", paths)]
    for folder in (cluster.data, cluster.folder / "machines/agent-1/data"):
        modes: dict[object, int] = {}
        for pattern, mode in rows:
            modes = {path: mode for path in folder.glob(pattern)} | modes
        pending = list(folder.iterdir())
        for path in pending:
            assert path in modes, f"{path} is not listed"
            assert stat.S_IMODE(path.lstat().st_mode) == modes[path], f"{path} has the mode {path.lstat().st_mode:o}"
            inside = list(path.iterdir()) if path.is_dir() else []
            pending += inside if any(it in modes for it in inside) else []
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((cluster.folder / "kubeconfig").stat().st_mode) == 0o600


def use_secrets(cluster: Cluster) -> list[str]:
    """In ways that work and ways that fail. Returns what no log may have."""
    encoded = base64.b64encode(SECRET.encode()).decode()
    cluster.api.do("POST", f"{DEFAULT}/secrets", {"metadata": {"name": "s"}, "data": {"a": encoded}})
    broken = {"type": "kubernetes.io/tls", "stringData": {"tls.crt": SECRET, "tls.key": SECRET}}
    cluster.api.do("POST", f"{DEFAULT}/secrets", {"metadata": {"name": "broken"}, **broken})
    assert (
        cluster.api.ask("POST", f"{DEFAULT}/secrets", {"metadata": {"name": "bad"}, "data": {"a": SECRET + "!"}})[0]
        == 400
    )
    login = ["--docker-server=127.0.0.1:9", "--docker-username=user", f"--docker-password={SECRET}"]
    cluster.run("kubectl", "create", "secret", "docker-registry", "login", *login)
    cluster.run("kubectl", "create", "ingress", "web", "--rule=/*=web:80", "--rule=tls.test/*=web:80,tls=broken")
    on_server = {"nodeName": "test"}
    spec = pod_spec(
        "exec httpd -f -h /etc", envFrom=[{"secretRef": {"name": "s"}}], volumeMounts=[{"name": "s", "mountPath": "/s"}]
    )
    cluster.start_pod("web", {**spec, **on_server, "volumes": [{"name": "s", "secret": {"secretName": "s"}}]})
    failing = {
        "unpulled": {**pod_spec(image="127.0.0.1:9/app"), "imagePullSecrets": [{"name": "login"}]},
        "unstarted": pod_spec(command=[AWKWARD], envFrom=[{"secretRef": {"name": "s"}}]),
    }
    for name, spec in failing.items():
        cluster.api.do("POST", f"{DEFAULT}/pods", {"metadata": {"name": name}, "spec": {**spec, **on_server}})
        events = f"{DEFAULT}/events?fieldSelector=involvedObject.name={name},type=Warning"
        eventually(f"{name} fails", lambda: cluster.api.get(events)["items"])  # noqa: B023
    token = cluster.run("kubectl", "create", "token", "default").stdout.strip()
    for offered in (token, token[:-4], SECRET):
        cluster.run(
            "curl", "-sk", "--noproxy", "*", "-H", f"Authorization: Bearer {offered}", "https://127.0.0.1:6443/api"
        )
    cluster.admin("secrets-encrypt", "rotate-keys")
    files = [(cluster.data / "server" / name).read_text().strip() for name in ("token", "secrets.keys")]
    password = (cluster.folder / "machines/agent-1/data/agent/password").read_text().strip()
    return [SECRET, encoded, "PRIVATE KEY", token[-40:-4], password, *(text[-30:] for text in files)]


def use_awkward_text(cluster: Cluster) -> None:
    metadata = {"name": "web", "annotations": {"note": AWKWARD}}
    cluster.run("kubectl", "label", "pod", "web", "app=web")
    service = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    address = cluster.api.do("POST", f"{DEFAULT}/services", {"metadata": metadata, "spec": service})["spec"][
        "clusterIP"
    ]
    policy = {"metadata": metadata, "spec": {"podSelector": {}, "ingress": [{}]}}
    cluster.api.do("POST", "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", policy)
    for host in (address, NODE_ADDRESS):
        curl = ["curl", "-si", "--noproxy", "*", "--max-time", 5]
        eventually("the pod answers", lambda: "root" in cluster.run(*curl, f"{host}/passwd", check=False).stdout)  # noqa: B023
        assert "\nforged" not in cluster.run(*curl, f"{host}/{urllib.parse.quote(AWKWARD)}").stdout.lower()
    assert "flush" not in cluster.run("nft", "list", "ruleset").stdout

    # Where text becomes part of a rule or a path, only a plain name is taken.
    item = {"name": "v", "secret": {"secretName": "s", "items": [{"key": "a", "path": "../../a"}]}}
    refused: list[tuple[str, dict[str, object]]] = [
        ("services", {"metadata": {"name": AWKWARD}, "spec": service}),
        ("services", {"spec": {"ports": [{"port": 80, "name": AWKWARD}]}}),
        ("services", {"spec": {**service, "externalIPs": [AWKWARD]}}),
        ("configmaps", {"data": {"../a": ""}}),
        ("pods", {"metadata": {"name": ".."}, "spec": pod_spec()}),
        ("pods", {"spec": pod_spec(name="../a")}),
        ("pods", {"spec": {**pod_spec(), "hostname": AWKWARD}}),
        ("pods", {"spec": {**pod_spec(), "volumes": [item]}}),
        ("pods", {"spec": {**pod_spec(), "volumes": [{"name": "../a", "emptyDir": {}}]}}),
    ]
    for plural, fields in refused:
        assert cluster.api.ask("POST", f"{DEFAULT}/{plural}", {"metadata": {"name": "odd"}, **fields})[0] == 422, fields

    # An unknown field comes back in a warning.
    connection = cluster.api.connect()
    connection.request("POST", f"{DEFAULT}/configmaps", json.dumps({"metadata": {"name": "odd"}, AWKWARD: 1}))
    headers = connection.getresponse().headers
    assert "flush ruleset" in headers["warning"] and "forged" not in headers


def run(trial: Trial) -> None:
    cluster = Cluster(trial, "--agents=1", "--", "--debug")
    cluster.import_busybox()
    secrets = use_secrets(cluster)
    use_awkward_text(cluster)
    cluster.admin("snapshot", "save")
    check_ports(cluster)
    check_modes(cluster)
    log = cluster.log() + (cluster.folder / "machines/agent-1/log").read_text()
    shown = log + cluster.run("kubectl", "get", "events,pods", "--all-namespaces", "--output=json").stdout
    assert "DEBUG" in log and not [secret for secret in secrets if secret in shown]
    assert not re.search(r"^Forged|\x1b", log, re.MULTILINE)
    print(f"ports and modes are as listed; {len(log.splitlines())} lines of logs are clean")
