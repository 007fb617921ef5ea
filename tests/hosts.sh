#!/usr/bin/env bash
# Three hosts on one machine: network namespaces node1 to node3, joined by a bridge.
#
#   hosts.sh with COMMAND...     makes them, and runs the command beside them; 77 if it cannot
#
# That command, and only it, may then use:
#
#   hosts.sh on HOST COMMAND...  runs a command on a host; mpirun there reaches the others
#   hosts.sh kill HOST           ends its processes and refuses new ones
#   hosts.sh cut HOST            takes its link down; its processes live on
#   hosts.sh throttle HOST RATE  limits what it sends, to a rate such as 200mbit
#   hosts.sh cover HOST PATH NEW makes it see the file or folder NEW at PATH
#   hosts.sh pids HOST           lists its processes
#   hosts.sh reset               makes all three anew
#
# All of it lives in mount, network and process namespaces of its own. So the names cannot clash
# with another run's, no packet can leave, and the kernel clears up however the command ends.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

self=$(realpath "$0")
hosts=(node1 node2 node3)
subnet=10.77.0
state=/run/hosts

with() {
  local private=(unshare --mount --net --pid --fork --mount-proc --kill-child)
  if ! "${private[@]}" "$self" inside true; then
    echo "skipped: cannot make network namespaces, which needs root and iproute2" >&2
    exit 77
  fi
  exec setpriv --pdeathsig KILL "${private[@]}" "$self" inside "$@"
}

# Stays as process 1, to collect orphans.
inside() {
  [[ $$ == 1 ]]
  mount -t tmpfs hosts /run
  mount -t tmpfs hosts /dev/shm
  mkdir "$state" "$state/tmp"
  {
    echo "127.0.0.1 localhost"
    for i in "${!hosts[@]}"; do echo "$subnet.$((i + 1)) ${hosts[i]}"; done
  } >"$state/names"
  mount --bind "$state/names" /etc/hosts
  ip link set lo up
  ip link add switch type bridge
  ip link set switch up
  reset
  TRAINMEM_TEST_HOSTS=$state "$@"
}

pids() {
  ip netns pids "$1"
}

kill_processes() {
  pids "$1" | xargs -r kill -KILL 2>/dev/null || true
}

reset() {
  local i host
  for i in "${!hosts[@]}"; do
    host=${hosts[i]}
    if [[ -e /run/netns/$host ]]; then
      kill_processes "$host"
      ip link delete "$host"
      ip netns delete "$host"
    fi
    ip netns add "$host"
    ip link add "$host" type veth peer name eth0 netns "$host"
    ip link set "$host" master switch up
    ip -n "$host" address add "$subnet.$((i + 1))/24" dev eth0
    ip -n "$host" link set eth0 up
    ip -n "$host" link set lo up
    echo up >"$state/$host"
    : >"$state/$host.covers"
  done
}

# The settings are for Open MPI 4.1 (OMPI_) and 5 (PRTE_ too).
on() {
  export OMPI_MCA_plm_rsh_agent="$self ssh" PRTE_MCA_plm_ssh_agent="$self ssh"
  export OMPI_MCA_plm_rsh_no_tree_spawn=1 PRTE_MCA_plm_ssh_no_tree_spawn=1
  export OMPI_MCA_pml=ob1 OMPI_MCA_mpi_yield_when_idle=1
  export OMPI_MCA_orte_tmpdir_base=$state/tmp PRTE_MCA_prte_tmpdir_base=$state/tmp
  exec ip netns exec "$1" unshare --uts "$self" become "$@"
}

# Runs in the host's namespaces. They were copied from the caller's, which may be another host's.
become() {
  local path new
  hostname "$1"
  while read -r path new; do
    umount "$path" 2>/dev/null || true
  done < <(cat "$state"/*.covers)
  while read -r path new; do
    mount --bind "$new" "$path"
  done <"$state/$1.covers"
  exec "${@:2}"
}

# Stands in for ssh, and fails as it does: at once if refused, and slowly if nothing answers.
ssh() {
  while [[ $1 == -* ]]; do shift; done
  case $(cat "$state/$1") in
  up) on "$1" sh -c "${*:2}" ;;
  cut) sleep 120 ;;
  esac
  echo "ssh: cannot connect to host $1" >&2
  exit 255
}

verb=${1:-}
shift || true
if [[ $verb != with && $verb != inside && ${TRAINMEM_TEST_HOSTS:-} != "$state" ]]; then
  echo "usage: $0 with COMMAND..." >&2
  exit 2
fi
case $verb in
with | inside | on | become | ssh | pids | reset) "$verb" "$@" ;;
throttle) tc -n "$1" qdisc add dev eth0 root tbf rate "$2" burst 256kb latency 100ms ;;
cover) echo "$(realpath "$2") $(realpath "$3")" >>"$state/$1.covers" ;;
kill)
  echo dead >"$state/$1"
  kill_processes "$1"
  ;;
cut)
  echo cut >"$state/$1"
  ip link set "$1" down
  ;;
*)
  echo "$0: $verb is not one of with, on, kill, cut, throttle, cover, pids, reset" >&2
  exit 2
  ;;
esac
