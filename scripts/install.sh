#!/bin/sh
# Installs Coracle as a service, or upgrades it:
#
#     curl -fsSL ADDRESS/install.sh | sh -s - [server | agent] [FLAGS]
#
# INSTALL_CORACLE_ARTIFACT_URL    the folder that holds the release: https://, http:// or file://
# INSTALL_CORACLE_VERSION         the version to insist on
# INSTALL_CORACLE_EXEC            a role and flags, before the script's own
# INSTALL_CORACLE_BIN_DIR         where the program goes
# INSTALL_CORACLE_KUBECTL_URL     where to get kubectl, if it is missing
# INSTALL_CORACLE_READY_TIMEOUT   the seconds that a start may take
# Set to true: INSTALL_CORACLE_SKIP_DOWNLOAD, _SKIP_START, _SKIP_ENABLE, _SKIP_SNAPSHOT, _FORCE_RESTART, _RESET_FLAGS
# CORACLE_* and proxy variables are saved for the service.

# The shell runs nothing of this block until it has read all of it, so a download that is cut off does no harm.
{
set -eu

# scripts/release fills this in.
stamped_url=

say() { printf 'coracle: %s\n' "$*"; }
warn() { printf 'coracle: warning: %s\n' "$*" >&2; }
die() { printf 'coracle: %s\n' "$*" >&2 && exit 1; }
has() { command -v "$1" >/dev/null; }
variable_names() { awk 'BEGIN { for (name in ENVIRON) if (name ~ /^[A-Za-z_][A-Za-z0-9_]*$/) print name }'; }

# sudo drops the caller's variables, and a token must not show on a command line, so they travel in a file.
as_root() {
    # shellcheck disable=SC2016
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo sh -c '. "$0" && exec "$@"' "$work/variables" "$@"; fi 9<&-
}

save_variables() {
    for name in $(variable_names | grep -iE '^(INSTALL_CORACLE_EXEC|CORACLE_.*|(http|https|all|no)_proxy)$'); do
        printf "export %s='%s'\n" "$name" "$(printenv "$name" | sed "s/'/'\\\\''/g")"
    done >"$work/variables"
}

# Prints true or false.
switch() { # NAME
    case $(printenv "INSTALL_CORACLE_$1") in
    true | TRUE | True | yes | 1) echo true ;;
    '' | false | FALSE | False | no | 0) echo false ;;
    *) die "INSTALL_CORACLE_$1 must be true or false" ;;
    esac
}

read_settings() {
    for name in $(variable_names | grep -E '^(INSTALL_CORACLE|INSTALL_K3S|K3S)_'); do
        case ${name#INSTALL_CORACLE_} in
        ARTIFACT_URL | VERSION | EXEC | BIN_DIR | KUBECTL_URL | READY_TIMEOUT | FORCE_RESTART | RESET_FLAGS) ;;
        SKIP_DOWNLOAD | SKIP_START | SKIP_ENABLE | SKIP_SNAPSHOT) ;;
        *) warn "$name has no effect; the top of this script lists the variables that have" ;;
        esac
    done
    skip_download=$(switch SKIP_DOWNLOAD)
    skip_start=$(switch SKIP_START)
    skip_enable=$(switch SKIP_ENABLE)
    skip_snapshot=$(switch SKIP_SNAPSHOT)
    force_restart=$(switch FORCE_RESTART)
    reset_flags=$(switch RESET_FLAGS)
    ! $skip_enable || skip_start=true
    version=${INSTALL_CORACLE_VERSION:-}
    url=${INSTALL_CORACLE_ARTIFACT_URL:-$stamped_url}
    url=${url%/}
    ready_timeout=${INSTALL_CORACLE_READY_TIMEOUT:-300}
    case $ready_timeout in 0* | *[!0-9]*) die "INSTALL_CORACLE_READY_TIMEOUT must be a number of seconds" ;; esac
    [ "$(uname -s)" = Linux ] || die "Coracle runs only on Linux"
    case $(uname -m) in
    x86_64 | amd64) architecture=amd64 ;;
    aarch64 | arm64) architecture=arm64 ;;
    *) die "there is no build for $(uname -m); Coracle needs a 64-bit system, amd64 or arm64" ;;
    esac
    has sha256sum || die "the program sha256sum is missing; install coreutils"
    [ "$(id -u)" = 0 ] || has sudo || die "this needs root, and sudo is missing; run it as root"
}

find_init() {
    if [ -d /run/systemd/system ]; then
        init=systemd
    elif has openrc-run; then
        init=openrc
        $skip_start || [ -e /run/openrc/softlevel ] || die "OpenRC is not running; set INSTALL_CORACLE_SKIP_START=true"
    elif $skip_enable || { $skip_start && has systemctl; }; then
        init=systemd
    else
        die "neither systemd nor OpenRC runs here. Set INSTALL_CORACLE_SKIP_ENABLE=true, and run \`coracle server\` yourself"
    fi
    case $init in
    systemd) unit=/etc/systemd/system/coracle.service && service_files="$unit.env /etc/systemd/system/coracle-pods.service" ;;
    openrc) unit=/etc/init.d/coracle && service_files=/etc/coracle/coracle.env ;;
    esac
    service_files="$unit $service_files /etc/coracle/config.yaml.d/zz-installer.yaml"
}

choose_bin_dir() {
    earlier=$(sed -nE 's,^(ExecStart|command)="?(/[^ ]*)/coracle([" ].*)?$,\2,p' "$unit" 2>/dev/null | tail -n 1)
    bin_dir=${INSTALL_CORACLE_BIN_DIR:-$earlier}
    if [ -z "$bin_dir" ]; then
        bin_dir=/usr/local/bin
        [ ! -d $bin_dir ] || $skip_download || as_root test -w $bin_dir || bin_dir=/opt/bin
    fi
    case $bin_dir in /*) ;; *) bin_dir=$PWD/$bin_dir ;; esac
    case $bin_dir in *[!A-Za-z0-9/._+@-]*) die "INSTALL_CORACLE_BIN_DIR may hold only letters, digits and /._+@-" ;; esac
    bin_dir=${bin_dir%/}
    program=$bin_dir/coracle staged=$bin_dir/.coracle-new previous=$bin_dir/.coracle-previous
    installed=${earlier:-$bin_dir}/coracle
}

lock_bin_dir() {
    if [ ! -d "$bin_dir" ]; then
        as_root mkdir -p "$bin_dir" || die "cannot create $bin_dir; choose another INSTALL_CORACLE_BIN_DIR"
        made_bin_dir=true
    fi
    exec 9<"$bin_dir"
    ! has flock || flock -n 9 || die "another installer is running; wait for it to end"
    has_lock=true
}

clean_up() {
    ! $has_lock || as_root rm -rf "$staged" "$previous.part" 2>/dev/null || true
    ! $made_bin_dir || as_root rmdir "$bin_dir" 2>/dev/null || true
    rm -rf "$work"
}

fetch() { # URL FILE
    if [ "${1#file://}" != "$1" ] && [ -e "${1#file://}" ]; then
        cat "${1#file://}" >"$2"
    elif has curl; then
        curl -fsSL --connect-timeout 20 --speed-limit 100 --speed-time 60 -o "$2" -- "$1"
    elif has wget; then
        wget -q -O "$2" "$1"
    else
        warn "downloads need curl or wget" && return 1
    fi
}

checksum() { as_root sha256sum "$1" | cut -c-64; }

download() {
    [ -n "$url" ] || die "this copy of the installer has no download address; set INSTALL_CORACLE_ARTIFACT_URL"
    case $url in https://* | http://* | file://*) ;; *) die "the address $url must begin with https://, http:// or file://" ;; esac
    file=coracle-linux-$architecture
    offline="Without a network, bring $file and sha256sums.txt, and set INSTALL_CORACLE_ARTIFACT_URL=file:///THEIR/FOLDER"
    if [ -n "$version" ] && fetch "$url/$version/sha256sums.txt" "$work/sums" 2>/dev/null; then
        url=$url/$version
    else
        fetch "$url/sha256sums.txt" "$work/sums" || die "cannot get $url/sha256sums.txt. $offline"
    fi
    expected=$(tr -d '\r' <"$work/sums" | sed -n "s/^\([0-9a-f]\{64\}\) [ *]$file\$/\1/p")
    [ -n "$expected" ] || die "$url/sha256sums.txt has no checksum for $file; is that the release's folder?"
    say "downloading $url/$file"
    fetch "$url/$file" "$work/coracle" || die "cannot get all of $url/$file; nothing was changed. $offline"
    lock_bin_dir
    # The copy that is checked is one that only root can change.
    as_root rm -f "$staged"
    as_root cp "$work/coracle" "$staged" || die "cannot write to $bin_dir; make room, or choose another INSTALL_CORACLE_BIN_DIR"
    rm "$work/coracle"
    candidate=$staged candidate_sum=$(checksum "$staged")
    [ "$candidate_sum" = "$expected" ] ||
        die "the checksum of $file is $candidate_sum, not $expected; nothing was changed. Try again, or fetch the release anew"
    as_root chmod 755 "$staged"
}

use_what_is_there() {
    if [ ! -f "$program" ] || [ ! -x "$program" ]; then
        die "$program is missing or not executable; put it there, or unset INSTALL_CORACLE_SKIP_DOWNLOAD"
    fi
    lock_bin_dir
    candidate=$program candidate_sum=$(checksum "$program")
}

examine_candidate() {
    banner=$("$candidate" --version) || die "the new build does not run on this machine; nothing was changed"
    found=$(echo "$banner" | cut -d' ' -f2)
    [ -z "$version" ] || [ "${version#v}" = "$found" ] ||
        die "the build is version $found, not $version; correct INSTALL_CORACLE_VERSION or INSTALL_CORACLE_ARTIFACT_URL"
    knows "$candidate" service || die "$banner is too old to be installed as a service; use a later release"
}

knows() { as_root "$1" help "$2" >/dev/null 2>&1; } # PROGRAM COMMAND

# The binary knows its roles and its flags, and holds the service's files.
ask_candidate() { # STEP ROLE_AND_FLAGS...
    step=$1 && shift
    if $reset_flags; then set -- --reset -- "$@"; else set -- -- "$@"; fi
    as_root "$candidate" service "$step" "$init" "$program" "$@"
}

planned() { sed -n "s/^$1=//p" "$work/plan"; }
holds() { [ "$(planned "$1")" = true ]; }

install_package() {
    if has apt-get; then
        set -- env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
        as_root "$@" || { as_root apt-get update -qq && as_root "$@"; }
    elif has dnf; then as_root dnf install -y -q "$1"
    elif has yum; then as_root yum install -y -q "$1"
    elif has zypper; then as_root zypper --non-interactive install "$1"
    elif has apk; then as_root apk add "$1"
    elif has pacman; then as_root pacman -S --needed --noconfirm "$1"
    else false
    fi
}

# An image may be prepared on a machine other than the one that will run it.
stop_unless_preparing() {
    $skip_start || die "$1. Nothing of Coracle was changed"
    warn "$1"
}

need_nft() {
    ! has nft || return 0
    if ! $skip_download; then
        say "installing the package nftables"
        install_package nftables >"$work/packages.log" 2>&1 || tail -n 5 "$work/packages.log" >&2
    fi
    has nft || stop_unless_preparing "the program nft is missing. Bring your distribution's package nftables, with the libraries that it needs, and install it"
}

check_machine() {
    if ask_candidate check "$@" >"$work/report" 2>&1; then is_fit=true; else is_fit=false; fi
    grep -vE '^(ok |warning  kubectl|The server can run|coracle: the server cannot)' "$work/report" >&2 || true
    $is_fit || stop_unless_preparing "this machine cannot run Coracle until each problem above is cured"
}

need_kubectl() {
    if has kubectl || [ -e "$bin_dir/kubectl" ]; then return 0; fi
    release=$(echo "$banner" | sed -n 's/.*Kubernetes v\{0,1\}\([0-9.]*\).*/v\1/p')
    from=${INSTALL_CORACLE_KUBECTL_URL:-https://dl.k8s.io/release/$release/bin/linux/$architecture/kubectl}
    if ! $skip_download || [ -n "${INSTALL_CORACLE_KUBECTL_URL:-}" ]; then
        say "downloading $from"
        if fetch "$from.sha256" "$work/kubectl.sum" && fetch "$from" "$work/kubectl"; then
            if [ "$(checksum "$work/kubectl")" = "$(cut -c-64 "$work/kubectl.sum")" ]; then
                as_root cp "$work/kubectl" "$staged" && as_root chmod 755 "$staged" && as_root mv "$staged" "$bin_dir/kubectl"
                as_root "$program" service own "$bin_dir/kubectl"
                return
            fi
            warn "the checksum of $from is wrong"
        fi
    fi
    warn "kubectl is missing. The cluster runs without it; to use the cluster from here, bring $from as $bin_dir/kubectl"
}

add_completions() {
    file=/usr/share/bash-completion/completions/coracle
    [ -d "${file%/*}" ] && "$program" completion bash >"$work/completions" || return 0
    ! as_root cp "$work/completions" $file 2>/dev/null || as_root "$program" service own $file
}

server_pid() {
    case $init in
    systemd) systemctl show --property MainPID --value coracle.service ;;
    openrc) cat /run/openrc/options/coracle/child_pid ;;
    esac 2>/dev/null | grep -v '^0$' || true
}

# Prints up, failed or waiting.
service_state() {
    if [ "$init" = systemd ]; then
        case $(systemctl show --property SubState --value coracle.service 2>/dev/null) in
        running) echo up ;;
        auto-restart* | failed*) echo failed ;;
        *) echo waiting ;;
        esac
    else
        pid=$(server_pid)
        if [ -z "$pid" ]; then echo waiting; elif [ -d "/proc/$pid" ]; then echo up; else echo failed; fi
    fi
}

stop_service() {
    [ -e "$unit" ] || return 0
    case $init in
    systemd) as_root systemctl stop coracle.service && { as_root systemctl reset-failed coracle.service 2>/dev/null || true; } ;;
    openrc) as_root rc-service --quiet --ifstarted coracle stop || as_root rc-service --quiet coracle zap ;;
    esac
}

start_service() {
    case $init in
    systemd) as_root systemctl start --no-block coracle.service ;;
    openrc) as_root rc-service coracle start >/dev/null ;;
    esac
}

reload_init() { [ "$init" != systemd ] || [ ! -d /run/systemd/system ] || as_root systemctl daemon-reload; }

enable_service() {
    case $init in
    systemd) as_root systemctl enable --quiet --no-reload coracle.service ;;
    openrc) as_root rc-update --quiet add coracle default >/dev/null ;;
    esac
}

is_healthy() { # PROGRAM
    # A build from before the installer cannot say.
    as_root "$1" status --data-dir "$data_dir" >"$work/status" 2>&1 || { [ "$1" != "$program" ] && ! knows "$1" status; }
}

# Counts its own pauses, since the clock of a machine that has just booted may jump.
starts_and_is_ready() { # PROGRAM
    start_service || return 1
    waited=0 good_looks=0
    while [ $waited -lt "$ready_timeout" ] && ! $is_interrupted; do
        state=$(service_state)
        [ "$state" != failed ] || return 1
        if [ "$state" = up ] && is_healthy "$1"; then good_looks=$((good_looks + 1)); else good_looks=0; fi
        [ $good_looks -lt 3 ] || return 0
        sleep 1
        waited=$((waited + 1))
    done
    return 1
}

show_failure() {
    case $init in
    systemd) as_root journalctl --unit coracle.service --lines 15 --no-pager --output cat ;;
    openrc) as_root tail -n 15 /var/log/coracle.log ;;
    esac >&2 || true
    cat "$work/status" >&2 2>/dev/null || true
}

# The build that runs, even if somebody has replaced its file since.
find_old_build() {
    old_build=$installed pid=$(server_pid)
    if [ -n "$pid" ] && [ "$(as_root readlink "/proc/$pid/exe")" = "$installed (deleted)" ]; then old_build=/proc/$pid/exe; fi
}

# Prints where it is.
take_snapshot() { # PROGRAM
    if knows "$1" snapshot; then
        as_root "$1" snapshot save --data-dir "$data_dir" --name before-upgrade
    else
        # Such a build's files are consistent only while it is stopped.
        copy=$data_dir/server.before-upgrade
        { $skip_start || stop_service >&2; } && ask_candidate plan | grep -q '^is_in_use=false' || return 1
        as_root rm -rf "$copy" && as_root cp -a "$data_dir/server" "$copy" && echo "$copy"
    fi
}

back_up_cluster() { # PROGRAM
    snapshot=
    holds has_cluster && ! $skip_snapshot || return 0
    if ! snapshot=$(take_snapshot "$1"); then
        $skip_start || [ "$state_before" != up ] || start_service
        die "cannot take a snapshot, so nothing was changed. Cure that, or set INSTALL_CORACLE_SKIP_SNAPSHOT=true"
    fi
    say "saved the cluster's state as $snapshot"
}

# The folder appears whole, and is there for as long as an upgrade is undecided, through a power cut too.
remember_previous() {
    part=$previous.part
    as_root rm -rf "$part"
    as_root mkdir "$part" "$part/files"
    as_root cp "$old_build" "$part/coracle"
    for file in $service_files; do [ ! -e "$file" ] || as_root cp -p "$file" "$part/files"; done
    back_up_cluster "$part/coracle"
    echo "$snapshot" | as_root tee "$part/snapshot" >/dev/null
    sync "$part/coracle" "$part/snapshot" "$part"/files/* 2>/dev/null || sync
    as_root mv "$part" "$previous"
}

# Each step replaces a file whole.
put_in_place() {
    ask_candidate write "$@" || return 1
    if [ "$candidate" != "$program" ]; then
        sync "$candidate" 2>/dev/null || sync
        as_root mv "$candidate" "$program" || return 1
        candidate=$program
        ! has restorecon || as_root restorecon "$program" || true
    fi
    { $skip_enable || enable_service; } && reload_init
}

put_back_previous() {
    as_root cp "$previous/coracle" "$staged"
    sync "$staged" 2>/dev/null || sync
    as_root mv "$staged" "$program"
    for file in $service_files; do
        kept=$previous/files/${file##*/}
        if [ -e "$kept" ]; then as_root cp -p "$kept" "$file"; else as_root rm -f "$file"; fi
    done
    reload_init
}

restore_snapshot() {
    say "the earlier build cannot use the data as it is now; restoring $snapshot"
    stop_service
    if as_root test -d "$snapshot"; then
        as_root mv "$data_dir/server" "$data_dir/server.before-rollback-$(date +%s)" && as_root cp -a "$snapshot" "$data_dir/server"
    else
        as_root "$program" snapshot restore --data-dir "$data_dir" "$snapshot"
    fi
}

# The data stays as it is if the earlier build can use it, so that no write is lost.
roll_back() {
    trap '' INT TERM
    is_interrupted=false snapshot=$(cat "$previous/snapshot")
    say "going back to the earlier build and its flags"
    stop_service || true
    put_back_previous
    if ! starts_and_is_ready "$previous/coracle"; then
        if [ -z "$snapshot" ] || [ "$(service_state)" = up ] || ! restore_snapshot || ! starts_and_is_ready "$previous/coracle"; then
            show_failure
            die "the upgrade was rolled back, but the earlier build does not become ready either; its log is above"
        fi
    fi
    as_root rm -rf "$previous"
    die "the new build did not become ready, so the upgrade was rolled back. The earlier build runs again"
}

upgrade() {
    if [ -d "$previous" ] && [ "$state_before" = up ] && is_healthy "$program"; then as_root rm -rf "$previous"; fi
    if [ -d "$previous" ]; then say "an earlier upgrade was cut short; its way back still holds"; else remember_previous; fi
    # From here on the upgrade must end one way or the other, even if the terminal goes.
    trap '' HUP PIPE
    trap 'is_interrupted=true' INT TERM
    if put_in_place "$@" && stop_service && starts_and_is_ready "$program"; then
        as_root rm -rf "$previous"
    else
        show_failure
        roll_back
    fi
}

give_kubeconfig() {
    user=$(id -un)
    [ "$(id -u)" != 0 ] || user=${SUDO_USER:-$user}
    home=$({ getent passwd "$user" || grep "^$user:" /etc/passwd; } 2>/dev/null | cut -d: -f6)
    if [ -d "$home" ] && path=$(as_root "$program" kubeconfig --data-dir "$data_dir" |
        as_root "$program" service give-kubeconfig "$(id -u "$user")" "$(id -g "$user")" "$home"); then
        [ "$path" = "$home/.kube/config" ] || say "you have a kubeconfig already; for this cluster: export KUBECONFIG=$path"
        say "the kubeconfig of $user is $path. Try: kubectl get nodes"
    else
        warn "$user gets no kubeconfig; \`sudo coracle kubeconfig\` prints one"
    fi
}

set_up_service() {
    state_before=$(service_state)
    find_old_build
    if [ -e "$unit" ] && [ -e "$old_build" ]; then is_upgrade=true; else is_upgrade=false; fi
    is_new=true
    if $is_upgrade && ! holds is_changed && [ "$(checksum "$old_build")" = "$candidate_sum" ]; then is_new=false; fi
    if $skip_start; then
        ! $is_upgrade || ! $is_new || back_up_cluster "$old_build"
        put_in_place "$@"
    elif holds is_in_use && [ -z "$(server_pid)" ]; then
        die "a server that is not the service runs on $data_dir; stop it (its pods keep running), and run this again"
    elif ! $is_new && ! $force_restart && [ "$state_before" = up ] && [ ! -d "$previous" ]; then
        put_in_place "$@"
        say "the build and its flags are unchanged, so the service was not restarted"
    elif $is_upgrade && { holds has_cluster || holds has_joined; }; then
        say "upgrading to $banner: $(planned command)"
        upgrade "$@"
    else
        say "starting $banner: $(planned command)"
        if [ -e "$old_build" ]; then back_up_cluster "$old_build"; else back_up_cluster "$candidate"; fi
        put_in_place "$@"
        stop_service
        starts_and_is_ready "$program" || {
            show_failure
            die "the service has not become ready; its log is above. Cure that and run this again, or run \`coracle uninstall\`"
        }
    fi
}

main() {
    PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin
    export PATH
    umask 022
    made_bin_dir=false has_lock=false is_interrupted=false
    read_settings
    find_init
    # /tmp is often in memory, of which a small machine has none to spare.
    work=$(mktemp -d "${TMPDIR:-/var/tmp}/coracle.XXXXXX" 2>/dev/null || mktemp -d)
    trap clean_up EXIT
    trap 'exit 1' HUP INT TERM
    save_variables
    as_root true || die "this needs root"
    choose_bin_dir
    if $skip_download; then use_what_is_there; else download; fi
    examine_candidate
    ask_candidate plan "$@" >"$work/plan" || die "nothing was changed"
    data_dir=$(planned data_dir)
    ! holds has_node || need_nft
    check_machine "$@"
    set_up_service "$@"
    trap 'exit 1' HUP INT TERM
    holds is_agent || need_kubectl
    add_completions
    if holds is_agent; then
        if $skip_start; then say "$banner is installed as $program, and was not started"; else say "$banner has joined"; fi
    elif $skip_start; then
        say "$banner is installed as $program, and was not started. Once it runs, \`sudo coracle kubeconfig\` prints a kubeconfig"
    else
        say "$banner is ready"
        give_kubeconfig
    fi
}

main "$@" </dev/null
}
