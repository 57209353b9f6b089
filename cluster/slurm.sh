#!/usr/bin/env bash
# Runs one command on a Ray cluster made of a Slurm allocation. From the project's root, on a shared disk:
#   export GENICON_HOME=/SHARED/genicon
#   sbatch cluster/slurm.sh python -m pipeline.run conservation_laws --workers 8
# A job that is pre-empted goes back into the queue, and then continues where it stopped.
#SBATCH --job-name=genicon
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

: "${1:?Give the command to run.}" "${GENICON_HOME:?Set it to a shared folder or a URL.}"
export PATH="$PWD/.venv/bin:$PATH"
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export RAY_AUTH_TOKEN

# Ray probes cloud metadata addresses unless its home holds this file. Credentials stay where they are.
export AWS_CONFIG_FILE="${AWS_CONFIG_FILE:-$HOME/.aws/config}"
export AWS_SHARED_CREDENTIALS_FILE="${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}"
export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}"
private=$(mktemp -d "$PWD/.ray-home-XXXXXX")
echo '{}' >"$private/ray_bootstrap_config.yaml"
steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; wait; rm -rf "$private"' EXIT

# This script runs on the first node. The port differs between jobs that share it.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS="${nodes[0]}:$port"

start_ray() {
    local node=$1
    shift
    srun --nodes=1 --ntasks=1 --nodelist="$node" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        env -u RAY_ADDRESS HOME="$private" ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" "$@" &
    steps+=($!)
}

await_nodes() {
    local count="import ray; ray.init(logging_level='ERROR'); print(sum(node['Alive'] for node in ray.nodes()))"
    local deadline=$((SECONDS + 600))
    until [[ $(python -c "$count" 2>/dev/null) == "$1" ]]; do
        ((SECONDS < deadline)) || { echo "Ray did not start on $1 nodes within 10 minutes." >&2 && exit 1; }
        sleep 2
    done
}

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false
await_nodes 1
for node in "${nodes[@]:1}"; do
    start_ray "$node" --address="$RAY_ADDRESS"
done
await_nodes "${#nodes[@]}"
"$@"
