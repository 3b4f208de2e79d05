#!/bin/sh
# Evaluates a policy on CoRL2017 in Docker, and leaves benchmark/ and report.html in RESULTS. Run it again to resume.
set -eu
usage() {
    echo "Error: $1" >&2
    echo "Usage: [TOWN=Town01] $0 builtin|carla08|carla09 POLICY RESULTS [flags of coach benchmark]" >&2
    exit 2
}
[ $# -ge 3 ] || usage "three arguments are needed."
profile=$1
case $profile in builtin | carla08 | carla09) ;; *) usage "there is no profile '$profile'." ;; esac
[ -e "$2" ] || usage "'$2' does not exist. Give a run folder or a .ckpt file."
# Made here, because Docker would make it as root.
mkdir -p -- "$3"
POLICY=$(realpath -- "$2") RESULTS=$(realpath -- "$3") HOST_UID=$(id -u) HOST_GID=$(id -g)
export POLICY RESULTS HOST_UID HOST_GID
shift 3

# A project per results folder, so that stopping this evaluation's server stops no other's.
project=coach-ext-$(printf %s "$RESULTS" | cksum | cut -d ' ' -f 1)
compose() {
    docker compose --file "$(dirname -- "$0")/compose.yaml" --project-name "$project" --profile "$profile" "$@"
}
trap 'compose down' EXIT
trap 'exit 130' INT TERM
compose run --rm --build "$profile" "$@"
