# shellcheck shell=bash
# Sourced by the scripts in this folder: what to install, and how to build. Nothing here changes the
# working directory or writes to standard output, except the build tools themselves.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")

cache=${XDG_CACHE_HOME:-$HOME/.cache}/keel

# Debian packages by purpose.
declare -A packages=(
  [program]="ca-certificates ccache cmake g++ ninja-build pkg-config libcli11-dev libcurl4-openssl-dev
    libfmt-dev libpcre2-dev libssl-dev nlohmann-json3-dev opencl-c-headers"
  [tests]="libbenchmark-dev libcpp-httplib-dev libgtest-dev libopenblas-dev librapidcheck-dev libsimde-dev
    ocl-icd-libopencl1 oclgrind pocl-opencl-icd python3 qemu-user"
  [cross]="g++-aarch64-linux-gnu"
  [lint]="clang-format-14 clang-tidy-22 git python3-venv shellcheck"
  [python]="python3 python3-venv"
)

say() { printf '%s\n' "$*" >&2; }

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || return 1
    apt=(sudo "${apt[@]}")
  fi
  say "Installing $*"
  # One dead entry in the source list fails the update, yet the packages may still be there.
  "${apt[@]}" update </dev/null >&2 || true
  "${apt[@]}" install -y --no-install-recommends "$@" </dev/null >&2
}

# require PURPOSE...
# Installs the missing packages. Where it cannot, the work goes on, because they may have come from
# elsewhere, and `explain_failure` names them if it fails.
unmet=()
require() {
  local purpose name installed wanted=()
  for purpose in "$@"; do
    for name in ${packages[$purpose]}; do wanted+=("$name"); done
  done
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    unmet=("${wanted[@]}")
    return
  fi
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package} \n' "${wanted[@]}" 2>/dev/null) || true
  unmet=()
  for name in "${wanted[@]}"; do
    [[ $'\n'$installed == *$'\n'"installed $name "* ]] || unmet+=("$name")
  done
  if ((${#unmet[@]} > 0)) && apt_install "${unmet[@]}"; then unmet=(); fi
}

explain_failure() {
  if ((${#unmet[@]} > 0)); then
    say "Keel needs a C++20 compiler, CMake 3.25 and these Debian packages, which could not be installed here."
    say "Install them, or your system's equivalents, and try again:"
    say "  ${unmet[*]}"
  fi
  exit 1
}

# python_tools NAME
# Prints the folder of a virtual environment with tools/NAME/requirements.txt, and first makes it if need be.
python_tools() {
  local requirements=$root/tools/$1/requirements.txt venv
  venv=$cache/$1-tools-$(sha256sum <"$requirements" | cut -c 1-12)
  mkdir -p "$cache"
  (
    flock 9
    [[ -f $venv/complete ]] && "$venv/bin/python" -c '' && exit
    say "Installing Python packages in $venv"
    python3 -m venv --clear "$venv" || explain_failure
    "$venv/bin/pip" install --quiet --requirement "$requirements" && touch "$venv/complete"
  ) 9>"$venv.lock" >&2 || return
  printf '%s\n' "$venv"
}

# configure PRESET FOLDER [CMAKE_ARGUMENT...]
# Configures build/FOLDER, silently unless that fails.
configure() {
  local preset=$1 folder=$root/build/$2 output
  shift 2
  if [[ -n ${KEEL_WERROR:-} ]]; then set -- "-DKEEL_WERROR=$KEEL_WERROR" "$@"; fi
  configured "$folder" || set -- --fresh "$@"
  output=$(cmake -S "$root" -B "$folder" --preset "$preset" "$@" 2>&1) && return
  say "$output"
  explain_failure
}

# Whether the folder holds a finished configuration of this checkout, and not of one since moved.
configured() {
  [[ -f $1/build.ninja ]] && grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$1/CMakeCache.txt"
}

# build FOLDER [TARGET]
build() {
  local folder=$root/build/$1
  # Ninja must not run twice at once in one folder.
  flock --close "$folder" cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target "${2:-all}" || explain_failure
}

# run_tests FOLDER [CTEST_ARGUMENT...]
# CTest sees one test per program, so the cases that GoogleTest skipped are listed from its log.
run_tests() {
  local folder=$root/build/$1 status=0
  shift
  ctest --test-dir "$folder" --output-on-failure --no-tests=error --parallel "$(nproc)" "$@" || status=$?
  awk '/: Skipped$/ { getline reason }
       /^\[  SKIPPED \] .* ms\)$/ { print "Skipped " $4 ": " reason; reason = "" }' \
    "$folder/Testing/Temporary/LastTest.log" || true
  return "$status"
}
