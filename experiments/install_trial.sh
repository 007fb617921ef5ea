#!/usr/bin/env bash
# Installs the last commit in each way that the manual gives, and runs the demo as an ordinary user.
# It needs root on Debian, the build's packages, and micromamba. It installs and removes the package.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
dpkg -s trainmem &>/dev/null && { echo "Remove the installed trainmem first." >&2 && exit 2; }
trap 'dpkg -r trainmem &>/dev/null; rm -rf "$work"' EXIT
git clone -q --bare "$root" "$work/origin.git"
cp "$(command -v micromamba)" "$work"
chown -R nobody "$work"

# as_user COMMANDS: in bash, at home.
as_user() {
  (cd "$work" && setpriv --reuid=nobody --regid=nogroup --clear-groups \
    env HOME="$work" MAMBA_ROOT_PREFIX="$work/mamba" bash -euc "$1")
}

# build COMMAND: runs it in a fresh clone that has been built, and is gone afterwards.
build() {
  as_user "PATH=$work/mpi/bin:\$PATH; export OMPI_CC=cc; git clone -q file://$work/origin.git source; cd source
    (cmake -S . -B build -DTRAINMEM_CUDA=OFF && cmake --build build -j $(nproc) && $1) >../log 2>&1 ||
      { cat ../log; exit 1; }
    cd ..; rm -rf source"
}

# try WAY PREFIX
try() {
  local digest
  test -s "$2/share/man/man1/trainmem.1" -a -s "$2/share/bash-completion/completions/trainmem"
  as_user "timeout 120 $2/bin/trainmem run demo --ranks 4 --out $1 --json >$1.json
    $2/bin/trainmem report $1 >/dev/null"
  digest=$(grep -m 1 '"digest": "' "$work/$1.json")
  echo "$1: $("$2/bin/trainmem" version),$digest"
}

build "cmake --install build --prefix $work/from-clone && cd build && cpack && cp trainmem_*.deb $work"
try clone "$work/from-clone"

apt-get install -y -qq "$work"/trainmem_*.deb >/dev/null
try package /usr

as_user "./micromamba create -y -q -p $work/mpi --override-channels -c conda-forge openmpi=5 >/dev/null"
build "cmake --install build --prefix $work/with-own-mpi"
try own-mpi "$work/with-own-mpi"
