# shellcheck shell=bash
# Sourced by the other scripts: finds or installs what the build needs, and builds.
#
#   TRAINMEM_DEPS=conda   take the libraries from conda-forge even where apt could be used
#   TRAINMEM_MPI=conda    use conda-forge's Open MPI 5, not the one on PATH; builds in build-openmpi5/
#   TRAINMEM_BUILD=DIR    build there, not in build/

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
[[ ${TRAINMEM_MPI:-} != conda ]] || build=$root/build-openmpi5
build=${TRAINMEM_BUILD:-$build}
prefix=$root/.deps
modules=(openblas libuv hwloc libisal libxxhash yaml-0.1 jansson cmocka)

have() {
  command -v "$1" >/dev/null
}

die() {
  echo "$*" >&2
  exit 1
}

# in_turn FOLDER COMMAND...: .ci/run starts several scripts at once, and they must not install
# together or build in one folder together.
in_turn() {
  mkdir -p "$1"
  { flock 9 || true; "${@:2}" 9<&-; } 9<"$1" # some network file systems have no locks
}

libraries_present() {
  have cc && have cmake && have make && have mpicc && have pkg-config &&
    pkg-config --exists "${modules[@]}"
}

can_use_apt() {
  [[ $EUID == 0 && ${TRAINMEM_DEPS:-} != conda ]] && have apt-get
}

apt_update_and_install() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

apt_install() {
  echo "Installing: $*"
  in_turn "$root" apt_update_and_install "$@"
}

# A site's own MPI is tuned for its fabric, so ours is installed only where there is none.
install_with_apt() {
  local packages=(build-essential cmake ninja-build pkg-config libopenblas-dev libuv1-dev
    libhwloc-dev libisal-dev libxxhash-dev libyaml-dev libjansson-dev libcmocka-dev)
  have mpicc || packages+=(libopenmpi-dev openmpi-bin)
  apt_install "${packages[@]}"
}

# conda_create FOLDER PACKAGE...
conda_create() {
  local tool
  for tool in micromamba mamba conda ""; do
    have "$tool" && break
  done
  [[ -n $tool ]] || return 1
  echo "Installing into $1: ${*:2}"
  rm -rf "$1"
  in_turn "$root" "$tool" create -y -q -p "$1" --override-channels -c conda-forge "${@:2}" >/dev/null
}

install_with_conda() {
  local packages=(cmake make ninja pkg-config openblas libuv isa-l xxhash yaml jansson cmocka)
  have cc || packages+=(c-compiler binutils)
  have mpicc || packages+=('openmpi>=5') # unpinned, the solver takes 4.1 to get a newer hwloc
  # A site's MPI has already chosen an hwloc, and a process can hold only one.
  if ! { have mpicc && have pkg-config && pkg-config --exists hwloc; }; then
    packages+=(libhwloc libxml2-devel) # hwloc.pc requires libxml-2.0.pc
  fi
  conda_create "$prefix" "${packages[@]}" || die "Without root, the libraries come from conda-forge: put micromamba,
mamba or conda on PATH, or have these installed: a C compiler, cmake, make, pkg-config, Open MPI, ${modules[*]}."
  use_prefix
  libraries_present && touch "$prefix/.complete"
  rm -f "$build/CMakeCache.txt" # it would keep any libraries found before
}

use_prefix() {
  local system_path=
  have pkg-config && system_path=$(pkg-config --variable pc_path pkg-config)
  export PATH=$PATH:$prefix/bin
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig:$prefix/share/pkgconfig:${PKG_CONFIG_PATH:-}:$system_path
  export OMPI_CC=${OMPI_CC:-cc} # conda-forge's mpicc would otherwise look for its own compiler
}

# Distributions still ship Open MPI 4.1, which cannot replace a dead rank.
use_conda_mpi() {
  local mpi
  mpi=$(realpath -m "$build/openmpi")
  if [[ ! -e $mpi/.complete ]]; then
    conda_create "$mpi" 'openmpi=5' ||
      die "Cannot install Open MPI 5 from conda-forge, which needs micromamba, mamba or conda on PATH."
    touch "$mpi/.complete"
    rm -f "$build/CMakeCache.txt" # it would keep any MPI found before
  fi
  export PATH=$mpi/bin:$PATH OMPI_CC=${OMPI_CC:-cc}
}

ensure_libraries() {
  [[ ${TRAINMEM_MPI:-} != conda ]] || use_conda_mpi
  if [[ -e $prefix/.complete ]]; then
    use_prefix
  elif [[ ${TRAINMEM_DEPS:-} == conda ]] || ! libraries_present; then
    if can_use_apt; then install_with_apt; else install_with_conda; fi
  fi
  libraries_present || die "Still missing after installing: $(pkg-config --print-errors --exists "${modules[@]}" 2>&1)"
  # Make builds the targets that it is given one after another, and each test is a target.
  if have ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
}

# configure_and_build "TARGET ..." [cmake options]
configure_and_build() {
  local targets
  read -ra targets <<<"$1"
  cmake -S "$root" -B "$build" "${@:2}" &&
    cmake --build "$build" -j "$(nproc)" --target "${targets[@]}"
}

# build_targets "TARGET ..." [cmake options]
build_targets() {
  local log
  ensure_libraries
  echo "Building in $build"
  log=$(in_turn "$build" configure_and_build "$@" 2>&1) || die "$log"
}

# The targets of the tests that these arguments to ctest pick. That of run/long_e2e is run_long_e2e.
test_programs() {
  ctest --test-dir "$build" -N "$@" 2>/dev/null | sed -nE 's|^ *Test +#[0-9]+: (.*)/|\1_|p' | xargs
}

# Python is only for the lint and the experiments.
ensure_python() {
  local packages=(ruff==0.17.8 mypy==2.5.0 matplotlib==3.11.2)
  venv=$root/build/venv
  [[ -e $venv/.complete && $(<"$venv/.complete") == "${packages[*]}" ]] && return
  if ! python3 -c 'import ensurepip' 2>/dev/null; then
    can_use_apt || die "Install Python 3, with its venv module, first."
    apt_install python3 python3-venv
  fi
  python3 -m venv "$venv"
  "$venv/bin/pip" install -q --disable-pip-version-check --no-compile "${packages[@]}"
  echo "${packages[*]}" >"$venv/.complete"
}
