#!/usr/bin/env bash
# Runs a search on Ray inside one Slurm job. After pre-emption or at the time limit the job is queued again, and the
# search resumes from its checkpoint. From an environment and a folder that all nodes share:
#
#   sbatch cluster/slurm.sh python cluster/search.py "$HOME/runs/first"
#
#SBATCH --job-name=hone-ray
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: sbatch $0 COMMAND [ARGUMENT...]" >&2; exit 2; }

# srun passes the token on in the environment, which other users cannot read.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID
head=${SLURMD_NODENAME:?} # this script runs on the job's first node
port=$((20000 + SLURM_JOB_ID % 10000))
# Of the addresses that other nodes can reach, one for IPv4 if there is any.
reachable() { hostname "$1" | tr ' ' '\n' | grep -Ev '^(127\.|169\.254\.|::1$|fe80:|$)'; }
ips=$(reachable --ip-address || reachable --all-ip-addresses) || { echo "$head has no address for Ray." >&2; exit 1; }
if ip=$(grep -m1 -v : <<<"$ips"); then address=$ip:$port; else ip=${ips%%$'\n'*} address=[$ip]:$port; fi
step=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")
node=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --min-worker-port=0 --max-worker-port=0)

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" "${node[@]}" --head --include-dashboard=false \
    --node-ip-address="$ip" --port="$port" &
until ray status --address="$address" >/dev/null 2>&1; do
    kill -0 $! # ends the job if the head has failed
    sleep 2
done
if ((others = SLURM_JOB_NUM_NODES - 1)); then
    "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" "${node[@]}" --address="$address" &
fi
# A method sizes its population from the workers at its first start, so give all nodes two minutes to join.
RAY_ADDRESS=$address python -c '
import ray, sys, time
ray.init()
deadline = time.monotonic() + 120
while len(ray.nodes()) < int(sys.argv[1]) and time.monotonic() < deadline:
    time.sleep(1)' "$SLURM_JOB_NUM_NODES"

RAY_ADDRESS=$address "$@" &
driver=$!
# SIGTERM makes the search save and exit. Slurm queues a pre-empted job again by itself, but not one that runs out of
# time, which is what USR1 announces. scancel sends SIGTERM too, and must stay final.
save() { if kill -TERM "$driver" 2>/dev/null; then wait "$driver" || true; fi; }
trap 'save; exit 143' TERM
trap 'save; scontrol requeue "$SLURM_JOB_ID"; exit 143' USR1
wait "$driver"
