#!/usr/bin/env bash
# Starts a Ray cluster of several nodes on this machine, runs a command against it, and stops it:
#
#   NODES=3 CPUS=1 cluster/local.sh python cluster/search.py runs/local
#
# NODES counts the head, and CPUS is for each node. DASHBOARD=true adds the server that `ray job submit` needs.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT...]" >&2; exit 2; }
nodes=${NODES:-3} port=${PORT:-6379}

RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
RAY_TMPDIR=$(mktemp -d /tmp/ray-XXXXXX)
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_TMPDIR RAY_USAGE_STATS_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 # or macOS refuses a second node
unset RAY_ADDRESS

# Only these nodes are stopped: `ray stop` would end every Ray on the machine. They have no work worth draining.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
started=()
stop() {
    for ((i = ${#started[@]} - 1; i >= 0; i--)); do
        if kill "${started[i]}" 2>/dev/null; then wait "${started[i]}" || true; fi
    done
    rm -rf "$RAY_TMPDIR"
}
trap stop EXIT

start_node() {
    local log=$RAY_TMPDIR/node-$1.log
    PYTHONUNBUFFERED=1 ray start --block --num-cpus="${CPUS:-1}" --object-store-memory="${STORE_BYTES:-500000000}" \
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "${@:2}" >"$log" 2>&1 &
    started+=($!)
    until grep -qs "Ray runtime started" "$log"; do
        kill -0 $! 2>/dev/null || { cat "$log" >&2; exit 1; }
        sleep 0.2
    done
}

start_node 1 --head --port="$port" --include-dashboard="${DASHBOARD:-false}"
for ((node = 2; node <= nodes; node++)); do
    start_node "$node" --address="127.0.0.1:$port"
done
RAY_ADDRESS=127.0.0.1:$port "$@"
