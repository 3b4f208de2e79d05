#!/bin/sh
# Evaluates a policy on CoRL2017 in Docker, and leaves benchmark/ and report.html in RESULTS. Run it again to resume.
set -eu
usage() {
    echo "Error: $1" >&2
    echo "Usage: [TOWN=Town01] $0 builtin|served09|carla08|carla09 POLICY RESULTS [flags of coach benchmark]" >&2
    exit 2
}
[ $# -ge 3 ] || usage "three arguments are needed."
profile=$1
case $profile in builtin | served09 | carla08 | carla09) ;; *) usage "there is no profile '$profile'." ;; esac
DRIVER=/policy mounted=$2
if { [ "$2" = pretrained ] || [ "$2" = pretrained_leaderboard ]; } && [ ! -f "$2" ] && [ ! -d "$2/checkpoint" ]; then
    # It is in the image. Compose must mount something all the same.
    DRIVER=$2 mounted=$3
else
    [ -e "$2" ] || usage "'$2' does not exist. Give a run folder, a .ckpt file or pretrained."
fi
# Made here, because Docker would make it as root.
mkdir -p -- "$3"
POLICY=$(realpath -- "$mounted") RESULTS=$(realpath -- "$3") HOST_UID=$(id -u) HOST_GID=$(id -g)
export DRIVER POLICY RESULTS HOST_UID HOST_GID
shift 3

# A project per results folder, so that stopping this evaluation's server stops no other's.
project=coach-ext-$(printf %s "$RESULTS" | cksum | cut -d ' ' -f 1)
compose() {
    docker compose --file "$(dirname -- "$0")/compose.yaml" --project-name "$project" --profile "$profile" "$@"
}
# Removing the server's container removes its log, which is all that says why a server failed.
keep_log() {
    log=$RESULTS/$profile-server.log
    compose logs --no-color --timestamps "$profile-server" >>"$log" 2>&1 || true
    if [ "$1" -ne 0 ] && [ "$1" -ne 130 ] && [ -s "$log" ]; then
        echo "The server's log is kept in $log. It ends:" >&2
        tail -n 20 -- "$log" >&2
    fi
}
finish() {
    status=$?
    [ "$profile" = builtin ] || keep_log "$status" || true
    compose down || true
    exit "$status"
}
trap finish EXIT
trap 'exit 130' INT TERM
compose run --rm --build "$profile" "$@"
