#!/bin/sh
# `evaluate [FLAGS]` benchmarks $DRIVER, or else the policy at /policy, and reports on it. Anything else goes to `coach`.
set -eu
if [ "${1-}" != evaluate ]; then
    exec coach "$@"
fi
shift
coach benchmark "${DRIVER:-/policy}" --suite CoRL2017 --town "${TOWN:-Town02}" -o /results/benchmark "$@"
coach report /results/benchmark -o /results/report.html
