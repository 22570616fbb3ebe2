#!/bin/bash
# Builds one memory with a Slurm job array. Usage: slurm-memory.sh PICTURES OUT.zarr [SHARDS]
# Every node must see the same files. Running it again repeats only the unfinished shards.
set -euo pipefail
export PICTURES=$1 OUT=$2 SHARD_COUNT=${3:-16} SHARD_DIRECTORY=${2%.zarr}-parts
mkdir -p "$SHARD_DIRECTORY"

array_job_id=$(sbatch --parsable --array="0-$((SHARD_COUNT - 1))" \
    --output="$SHARD_DIRECTORY/%a.log" <<'JOB'
#!/bin/bash
set -euo pipefail
shard_index=$SLURM_ARRAY_TASK_ID
cliste encode "$PICTURES" --shard "$shard_index/$SHARD_COUNT" \
    -o "$SHARD_DIRECTORY/latents-$shard_index.zarr" |
    cliste bind -o "$SHARD_DIRECTORY/memory-$shard_index.zarr"
JOB
)

sbatch --dependency="afterok:${array_job_id%;*}" --kill-on-invalid-dep=yes \
    --output="$SHARD_DIRECTORY/merge.log" <<'JOB'
#!/bin/bash
cliste merge "$SHARD_DIRECTORY"/memory-*.zarr -o "$OUT"
JOB
