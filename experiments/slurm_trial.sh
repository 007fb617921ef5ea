#!/usr/bin/env bash
# Tries configs/slurm.sbatch on a private Slurm of one node. The job is warned of its time limit and
# requeues itself, is then preempted, and must still end with the digest of an undisturbed run.
#
#   experiments/slurm_trial.sh [PROGRAM]
#
# It takes about two minutes, and needs root and Debian's slurmctld, slurmd, slurm-client, munge and
# iproute2. The daemons are its own, in a network namespace that has only a loopback interface.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

root=$(cd "$(dirname "$0")/.." && pwd)
TRAINMEM=$(realpath "${1:-$root/build/trainmem}")
export TRAINMEM
work=${2:-}

# The rest runs as process 1 of a namespace, so the daemons and their jobs end when it does.
if [[ -z $work ]]; then
  work=$(mktemp -d /tmp/trainmem-slurm.XXXXXX)
  trap 'rm -rf "$work"' EXIT
  setpriv --pdeathsig KILL unshare --net --uts --pid --fork --mount-proc --kill-child \
    "$0" "$TRAINMEM" "$work"
  exit
fi
[[ $$ == 1 ]] || { echo "usage: $0 [PROGRAM]" >&2 && exit 2; }

job=(steps=500 compute=stream)
slowly='faults=[{kind: slow, rank: 1, step: 1, permanent: true, delay: 100ms}]'

die() {
  tail -n 30 "$work"/*.log "$work"/slurm-*.out >&2 || true
  echo "FAILED: $*" >&2
  exit 1
}

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < deadline)) || die "waited in vain for $1"
    sleep 0.5
  done
}

configure() {
  cat <<END
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=2000
PartitionName=normal Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
END
}

start_slurm() {
  hostname localhost
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, getaddrinfo denies that IPv4 is there
  export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo
  export SLURM_CONF=$work/slurm.conf
  configure >"$SLURM_CONF"
  mkdir state spool
  mungekey --create --keyfile munge.key
  munged --foreground --force --socket "$work/munge.socket" --key-file munge.key \
    --pid-file munged.pid --seed-file munged.seed &>munged.log &
  await munged test -S munge.socket
  slurmctld -D &>slurmctld.log &
  slurmd -D &>slurmd.log &
  await "the node" slurm_shows node localhost State=IDLE
}

# slurm_shows job|node NAME PATTERN
slurm_shows() {
  [[ $(scontrol --oneliner show "$1" "$2") =~ $3 ]]
}

field() {
  sed -n "s/^  \"$1\": \"\([^\"]*\)\".*/\1/p" "$2/result.json"
}

mismatched_srun_is_refused() {
  local code=0
  timeout 60 srun --mpi=none -n 2 "$TRAINMEM" run --out refused 2>srun.log || code=$?
  [[ $code == 2 && ! -e refused ]] || die "srun --mpi=none gave $code"
  echo "srun --mpi=none -n 2 is refused: $(grep -m 1 trainmem: srun.log)"
}

is_training() {
  [[ $(field status "$1") == running && -n $(find "$1/steps.jsonl" -newermt '1 second ago') ]]
}

job_survives_its_time_limit_and_preemption() {
  local id out
  # Slurm looks at time limits every 30 s, and this warning is due from the first look.
  id=$(sbatch --parsable --nodes=1 --ntasks-per-node=2 --time=3 --signal=B:USR1@170 \
    "$root/configs/slurm.sbatch" "${job[@]}" "$slowly" 'checkpoint.every=20 steps')
  out=runs/slurm-$id
  await "the job to requeue itself" slurm_shows job "$id" 'Restarts=1|JobState=(COMPLETED|FAILED)'
  [[ $(field status "$out") == stopped ]] || die "the warning did not stop the run in good order"
  await "the second start" is_training "$out"
  timeout 120 srun --quiet --partition=urgent -n 2 true
  await "the job to end" slurm_shows job "$id" 'JobState=(COMPLETED|FAILED|TIMEOUT)'
  grep -v '^step ' "slurm-$id.out"
  grep "preempted JobId=$id" slurmctld.log || die "the job was not preempted"
  slurm_shows job "$id" 'JobState=COMPLETED.*ExitCode=0:0' || die "the job failed"

  timeout 120 "$TRAINMEM" run "${job[@]}" --ranks 2 --out undisturbed &>undisturbed.log
  [[ -n $(field digest undisturbed) && $(field digest "$out") == "$(field digest undisturbed)" ]] ||
    die "the digests differ"
  echo "$(scontrol show job "$id" | grep -o 'Restarts=[0-9]*'), and the digest is that of an" \
    "undisturbed run: $(field digest "$out")"
}

cd "$work"
start_slurm
mismatched_srun_is_refused
job_survives_its_time_limit_and_preemption
