#!/usr/bin/env bash
# Checks the direction of includes between folders, and that it would notice a wrong one.
set -euo pipefail

# Each may include itself and those before it. Neither half of fault/ may include the other.
layers=(base memory comm workload fault/recover fault/inject report cli)

violations() (
  cd "$1"
  for ((i = 0; i < ${#layers[@]}; i++)); do
    allowed=$(printf '%s\n' "${layers[@]:0:i+1}" | paste -sd '|')
    [[ ${layers[i]} != fault/inject ]] || allowed=${allowed/|fault\/recover/}
    grep -rnE '^ *# *include *"' "${layers[i]}" | grep -vE "include \"($allowed)/[a-z_0-9]+\.h\"" || true
    [[ ${layers[i]} == comm ]] || grep -rnE '^ *# *include *<(mpi|mpi-ext|nccl)\.h>' "${layers[i]}" || true
  done
)

found=$(violations "$1")
if [[ -n $found ]]; then
  printf 'includes that go the wrong way:\n%s\n' "$found"
  exit 1
fi

broken=$(mktemp -d)
trap 'rm -rf "$broken"' EXIT
mkdir -p "${layers[@]/#/$broken/}"
echo '#include "fault/inject/ledger.h"' >"$broken/fault/recover/peeks.c"
echo '#include "fault/recover/ladder.h"' >"$broken/fault/inject/helps.c"
echo '#include "comm/comm.h"' >"$broken/memory/upward.c"
echo '#include <mpi.h>' >"$broken/workload/direct.c"
if [[ $(violations "$broken" | wc -l) != 4 ]]; then
  echo "the check missed a deliberate violation"
  exit 1
fi
