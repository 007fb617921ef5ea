#!/usr/bin/env bash
# A run that outlasts time limits and preemption. Give it a scenario with checkpoints:
#
#   sbatch slurm.sbatch job.yaml duration=72h checkpoint.every=auto
#
# Each of Slurm's tasks is a rank. --ntasks sets their number, and --ntasks-per-node is then the
# most that a node gets.
#
# Submit it from a folder that all the nodes share. Options before the script's name override those
# below, and these variables are read:
#
#   TRAINMEM       the program; by default the one on PATH
#   TRAINMEM_OUT   the output folder; by default runs/slurm-JOBID, which a requeued job keeps
#
#SBATCH --job-name=trainmem
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#
# Warn this script (B:) ten minutes before the limit. That must cover a step and a checkpoint.
#SBATCH --signal=B:USR1@600
#
# After preemption or a node's failure, run again and add to the same log.
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

trainmem=${TRAINMEM:-trainmem}
out=${TRAINMEM_OUT:-runs/slurm-$SLURM_JOB_ID}

# mpirun would find the nodes by itself. Naming them lets trainmem leave out one that stops
# answering.
hostfile=$(mktemp)
trap 'rm -f "$hostfile"' EXIT
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")

# However the tasks were asked for, Slurm lists each node's share, in the nodes' order. "2(x3),1"
# means three nodes with two tasks, and then a node with one.
IFS=, read -ra shares <<<"${SLURM_TASKS_PER_NODE:-$SLURM_NTASKS_PER_NODE(x${#nodes[@]})}"
slots=()
for share in "${shares[@]}"; do
  repeats=1
  if [[ $share =~ \(x([0-9]+)\) ]]; then repeats=${BASH_REMATCH[1]}; fi
  for ((i = 0; i < repeats; i++)); do slots+=("${share%%(*}"); done
done
if ((${#nodes[@]} == 0 || ${#slots[@]} != ${#nodes[@]})); then
  echo "Slurm names ${#nodes[@]} nodes, but gives task counts for ${#slots[@]}." >&2
  exit 1
fi
all_slots=0
for i in "${!nodes[@]}"; do
  if ((slots[i] > 0)); then echo "${nodes[i]} slots=${slots[i]}" >>"$hostfile"; fi
  all_slots=$((all_slots + slots[i]))
done
ranks=${SLURM_NTASKS:-$all_slots}

# No srun: trainmem starts mpirun itself, so that it can start it again when a rank dies. It runs in
# the background because the shell handles signals only between commands. --resume starts afresh if
# the folder is empty.
"$trainmem" run "$@" --ranks "$ranks" --out "$out" --resume \
  --mpi-args "--hostfile '$hostfile'" >/dev/null &
supervisor=$!

# SIGTERM means scancel, or preemption, after which Slurm requeues the job by itself.
warned=false
trap 'warned=true; kill -USR1 "$supervisor" 2>/dev/null || true' USR1
trap 'kill -USR1 "$supervisor" 2>/dev/null || true' TERM

# A signal ends a wait early.
while kill -0 "$supervisor" 2>/dev/null; do wait "$supervisor" || true; done
code=0
wait "$supervisor" || code=$?

"$trainmem" status "$out" || true
if $warned && ((code == 6)); then
  echo "Stopped before the time limit; requeueing job $SLURM_JOB_ID."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
