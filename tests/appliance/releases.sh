# shellcheck shell=sh
# Makes releases to install, all from one binary. Source it from the top of the project.
#   good    the binary
#   next    the same with another checksum
#   broken  its server marks the store as one of a later format, and fails
#   mute    its server never becomes ready
#   old     it has only the commands of the builds from before the installer
# The last three need `good` as /srv/releases/good.

# shellcheck source=scripts/lib.sh
. scripts/lib.sh

make_releases() { # INPUTS FOLDER NAME...
    inputs=$1 releases=$2 file=coracle-linux-$(dpkg --print-architecture)
    shift 2
    for release; do
        mkdir -p "$releases/$release"
        # shellcheck disable=SC2016
        case $release in
        good) cat "$inputs/coracle" ;;
        next) cat "$inputs/coracle" && echo next ;;
        broken) wrapper '[ "$1" != server ] || { echo 999 >/var/lib/coracle/server/db/format; echo "a bug" >&2; exit 1; }' ;;
        mute) wrapper '[ "$1" != server ] || exec sleep 9999' ;;
        old) wrapper 'case ${1#help}$2 in service* | snapshot* | status*) exit 2 ;; esac' ;;
        esac >"$releases/$release/$file"
        chmod +x "$releases/$release/$file"
        finish_release "$releases/$release" "http://127.0.0.1:8000/$release"
    done
    cp "$inputs/kubectl" "$releases" && sha256sum <"$inputs/kubectl" >"$releases/kubectl.sha256"
}

wrapper() { printf '#!/bin/sh\n%s\nexec /srv/releases/good/%s "$@"\n' "$1" "$file"; }
