# shellcheck shell=bash disable=SC2154 # common.sh sets the variables
# Sourced after common.sh: carries the libraries to a machine that has no access to packages.

bundle=$root/.deps.tar.gz

# Each library that these need from the current folder, under the name that they ask for.
libraries_under_here() {
  ldd "$@" 2>/dev/null | awk -v here="$PWD/" 'index($3, here) == 1 { print "lib/" $1 }' | sort -u
}

# A conda environment is ten times the size of what we use of it.
bundle_pack() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  conda_create "$work/all" 'openmpi=5' openblas libuv isa-l xxhash yaml jansson cmocka libhwloc make \
    libiconv pkg-config || die "Packing needs micromamba, mamba or conda on PATH, and conda-forge."
  cd "$work/all" || exit
  mkdir ../kept
  wanted=(bin/{mpicc,mpirun,ompi_info,opal_wrapper,prte,prted,prterun,make,pkg-config,pkg-config.bin}
    lib/lib{mpi,openblas,uv,isal,xxhash,yaml,yaml-0,jansson,cmocka,hwloc,iconv}.so* lib/pmix/*.so)
  mapfile -t needed < <(libraries_under_here "${wanted[@]}")
  for file in "${wanted[@]}" "${needed[@]}"; do
    cp -Pn --parents "$file" "$(realpath --relative-to=. "$file")" ../kept 2>/dev/null || true
  done
  for library in ../kept/lib/*; do
    [[ -L $library ]] && ln -sfn "$(basename "$(realpath "lib/${library##*/}")")" "$library"
  done
  cp -a --parents include etc/*.conf share/{openmpi,prte,pmix} lib/pkgconfig ../kept
  cd ../kept || exit
  sed -i -e '/^Requires.private:/d' -e "s|$work/all|\${pcfiledir}/../..|g" lib/pkgconfig/*.pc
  for library in lib/*.so lib/lib{stdc++,gfortran}.so.*; do
    [[ -L $library ]] || strip --strip-debug "$library"
  done
  tar -czf "$bundle.new" . && mv "$bundle.new" "$bundle"
  echo "Wrote $bundle ($(du -h "$bundle" | cut -f1))."
)

bundle_use() {
  prefix=$build/deps
  if [[ ! $prefix/.complete -nt $bundle ]]; then
    rm -rf "$prefix" "$build/CMakeCache.txt"
    mkdir -p "$prefix"
    tar -xzf "$bundle" -C "$prefix"
    touch "$prefix/.complete"
  fi
  export PATH=$prefix/bin:$PATH OPAL_PREFIX=$prefix PRTE_PREFIX=$prefix PMIX_PREFIX=$prefix
}
