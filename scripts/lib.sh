# shellcheck shell=sh
# Sourced by the other scripts, from the top of the project. Installs what they need, and says so.

kubectl_version=1.34.3
# Programs that are not Debian packages go here, and nowhere else on the machine.
tools=${CORACLE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/coracle-tools}
PATH=$tools/bin:$PATH:/usr/sbin:/sbin
export PATH

say() { printf '\033[1m==> %s\033[0m\n' "$*" >&2; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo --preserve-env=CORACLE_DEV_HOME env PATH="$PATH" "$@"; fi
}

refresh_package_lists() {
    [ -n "${lists_are_fresh:-}" ] || as_root apt-get update -qq
    lists_are_fresh=1
}

need_packages() {
    missing=
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    say "Installing$missing"
    refresh_package_lists
    # shellcheck disable=SC2086
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
}

# Unpacks packages into $tools/NAME, where installing them would start a service or change the boot loader.
unpack_package() { # NAME PACKAGE...
    [ -d "$tools/$1" ] || { refresh_package_lists && unpack_with_apt "$@"; }
}

unpack_with_apt() ( # NAME APT_ARGUMENT...
    folder=$tools/$1
    shift
    say "Unpacking $* into $tools"
    downloads=$(mktemp -d)
    trap 'rm -rf "$downloads"' EXIT
    cd "$downloads" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" || exit
    for package in *.deb; do dpkg-deb --extract "$package" root || exit; done
    mkdir -p "$tools" && mv root "$folder"
)

link_tool() { mkdir -p "$tools/bin" && ln -sf "$1" "$tools/bin/" && hash -r; }

from_conda_forge() { # PROGRAM PACKAGE
    command -v micromamba >/dev/null || return 1
    say "Installing $1 from conda-forge into $tools"
    micromamba create -y -q -p "$tools/conda-$1" -c conda-forge "$2" >/dev/null && link_tool "$tools/conda-$1/bin/$1"
}

download_checked() { # URL CHECKSUM_URL FILE
    say "Downloading $1"
    need_packages curl ca-certificates
    mkdir -p "$(dirname "$3")"
    curl -fsSL -o "$3" "$1" && echo "$(curl -fsSL "$2" | cut -c1-64)  $3" | sha256sum --check --quiet
}

from_upstream() { # PROGRAM
    url=https://dl.k8s.io/release/v$kubectl_version/bin/linux/$(dpkg --print-architecture)/$1
    download_checked "$url" "$url.sha256" "$tools/official/$1"
    chmod +x "$tools/official/$1" && link_tool "$tools/official/$1"
}

need_kubectl() {
    ! kubectl version --client 2>/dev/null | grep -q "Client Version: v${kubectl_version%.*}\." || return 0
    from_conda_forge kubectl "kubernetes-client=$kubectl_version" || from_upstream kubectl
}

need_helm() {
    ! command -v helm >/dev/null || return 0
    ! from_conda_forge helm kubernetes-helm || return 0
    url=https://get.helm.sh/helm-v3.19.0-linux-$(dpkg --print-architecture).tar.gz
    download_checked "$url" "$url.sha256sum" "$tools/official/helm.tar.gz"
    tar -xzf "$tools/official/helm.tar.gz" -C "$tools/official" --strip-components=1 && link_tool "$tools/official/helm"
}

need_registry() {
    ! command -v docker-registry >/dev/null || return 0
    unpack_package registry docker-registry
    link_tool "$tools/registry/usr/bin/docker-registry"
}

# Debian 12 has only 3.4, which is too old but serves to test that.
need_etcd() {
    unpack_package old-etcd etcd-server
    [ -d "$tools/etcd" ] || (
        need_packages debian-archive-keyring
        lists=$(mktemp -d)
        trap 'rm -rf "$lists"' EXIT
        mkdir -p "$lists/lists/partial" "$lists/sources"
        refresh_package_lists
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --format '$(REPO_URI)' "Label: Debian" | sort -u | head -1)
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$lists/sources/trixie.list"
        set -- -o Dir::Etc::sourcelist="$lists/sources/trixie.list" -o Dir::Etc::sourceparts=/dev/null \
            -o Dir::State::lists="$lists/lists" -o Dir::Cache="$lists"
        apt-get update -qq -o APT::Sandbox::User="$(id -un)" "$@" && unpack_with_apt etcd "$@" etcd-server etcd-client
    )
    link_tool "$tools/etcd/usr/bin/etcd" && link_tool "$tools/etcd/usr/bin/etcdctl"
    ln -sf "$tools/old-etcd/usr/bin/etcd" "$tools/bin/etcd-3.4"
}

# Upstream's kubelet, and what runs its pods.
need_kubelet() {
    need_packages containernetworking-plugins iptables runc
    if ! command -v containerd >/dev/null; then
        unpack_package containerd containerd
        for program in "$tools"/containerd/usr/bin/*; do link_tool "$program"; done
    fi
    ! kubelet --version 2>/dev/null | grep -q "v$kubectl_version" || return 0
    from_conda_forge kubelet "kubernetes-node=$kubectl_version" || from_upstream kubelet
}

# The official Python client, gRPC and WebSocket peers, and the linters. Puts their interpreter first on PATH.
need_python_tools() {
    if [ ! -e "$tools/python/complete" ] || [ ! -e "$tools/python/bin/python-grpc-tools-protoc" ]; then
        need_packages python3 python3-venv
        say "Installing the Python client, kopf, gRPC, ruff and mypy into $tools"
        /usr/bin/python3 -m venv "$tools/python"
        "$tools/python/bin/pip" install -q 'kubernetes==34.*' 'kopf==1.*' 'grpcio-health-checking==1.*' 'websockets>=15' \
            'grpcio-tools==1.*' 'ruff==0.17.*' 'mypy==2.*' && touch "$tools/python/complete"
    fi
    PATH=$tools/python/bin:$PATH
}

# Sets $coracle to the static release binary: the one that CORACLE names, or a fresh build.
need_coracle() {
    coracle=${CORACLE:-}
    [ -z "$coracle" ] || return 0
    need_packages build-essential libseccomp-dev
    say "Building the static binary (the first time takes 12 to 16 minutes on two cores)"
    cargo build --release --locked
    coracle=$(realpath "${CARGO_TARGET_DIR:-target}")/$(rustc --print host-tuple)/release/coracle
}

# Adds the installer, which will download from URL, and the checksums to a folder that has the binaries.
finish_release() { # FOLDER URL
    URL=$2 awk '/^stamped_url=$/ { $0 = $0 "\047" ENVIRON["URL"] "\047" } 1' scripts/install.sh >"$1/install.sh"
    chmod 755 "$1/install.sh"
    (cd "$1" && sha256sum coracle-linux-* install.sh >sha256sums.txt)
}
