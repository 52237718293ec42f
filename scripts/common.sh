# shellcheck shell=bash
# Sourced by the scripts in this folder: what to install, and how to build. Nothing here changes the
# working directory or writes to standard output, except the build tools themselves.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")

cache=${XDG_CACHE_HOME:-$HOME/.cache}/keel

# The tests that scripts/test leaves out unless it is asked for them. Each is a label and a purpose below.
# shellcheck disable=SC2034 # The scripts use it.
slow_suites=(cuda zdnn oclgrind ocloc vulkan_validation x86 aarch64 s390x packages browser)

# Debian packages by purpose.
declare -A packages=(
  [program]="ca-certificates ccache cmake g++ ninja-build pkg-config libboost-dev libcli11-dev zlib1g-dev
    libcurl4-openssl-dev libfmt-dev libgrpc++-dev libhwloc-dev libopenmpi-dev libpcre2-dev libprotobuf-dev libssl-dev
    libutf8proc-dev libvulkan-dev glslc libedit2 libjs-highlight.js libjs-markdown-it
    nlohmann-json3-dev opencl-c-headers openmpi-bin protobuf-compiler"
  [tests]="libbenchmark-dev libcpp-httplib-dev libgtest-dev libopenblas-dev librapidcheck-dev ocl-icd-libopencl1 pocl-opencl-icd
    git mesa-vulkan-drivers python3 python3-venv"
  [cuda]=""
  [zdnn]=""
  [oclgrind]="oclgrind"
  [ocloc]="libigc1 libigdfcl1 libigdgmm12"
  [vulkan_validation]=""
  [x86]="libsimde-dev qemu-user"
  [aarch64]="g++-aarch64-linux-gnu qemu-user"
  [s390x]="g++-s390x-linux-gnu qemu-user"
  [packages]="curl dpkg-dev file git python3-dev python3-jinja2 python3-numpy python3-pytest python3-torch python3-venv"
  [browser]="chromium chromium-driver fonts-dejavu-core"
  [fuzz]="clang-22 libclang-rt-22-dev"
  [lint]="clang-format-14 clang-tidy-22 git libsimde-dev python3-dev python3-venv shellcheck"
  [network]="iproute2"
  [python]="python3 python3-venv"
)

# What the s390x build links, with all that those packages load.
s390x_packages="libabsl-dev libabsl20220623 libc-ares-dev libc-ares2 libcli11-dev libcurl4-openssl-dev libfmt-dev
  libfmt9 libgrpc++-dev libgrpc++1.51 libgrpc-dev libgrpc29 libgtest-dev libpcre2-8-0 libpcre2-dev libprotobuf-dev
  libprotobuf32 librapidcheck-dev libre2-9 libre2-dev libssl-dev libssl3 libutf8proc-dev libutf8proc2
  nlohmann-json3-dev zlib1g zlib1g-dev"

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

# python_tools FOLDER
# Prints the folder of a virtual environment with FOLDER/requirements.txt, and first makes it if need be.
python_tools() {
  local requirements=$root/$1/requirements.txt venv
  venv=$cache/${1##*/}-tools-$(sha256sum <"$requirements" | cut -c 1-12)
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

# Prints the folder with the unpacked $s390x_packages, and first fetches them if need be. They are not installed,
# so the system gets no second architecture.
s390x_root() {
  local folder work apt
  folder=$cache/s390x-$(sha256sum <<<"$s390x_packages" | cut -c 1-12)
  work=$folder.partial
  apt=(apt-get -qq -o APT::Architecture=s390x -o APT::Architectures=s390x -o APT::Sandbox::User="$(id -un)"
    -o Dir::State::status=/dev/null -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work")
  mkdir -p "$cache"
  (
    flock 9
    [[ -d $folder ]] && exit
    say "Fetching libraries for s390x into $folder"
    rm -rf "$work" && mkdir -p "$work/lists/partial" && cd "$work" || exit
    "${apt[@]}" update </dev/null || true
    # shellcheck disable=SC2086
    "${apt[@]}" download $s390x_packages </dev/null || exit
    for package in ./*.deb; do dpkg-deb --extract "$package" root || exit; done
    # The cross compiler brings its own C library, but not iconv's modules.
    "${apt[@]}" download libc6 </dev/null && dpkg-deb --extract libc6_*.deb libc || exit
    mv libc/usr/lib/s390x-linux-gnu/gconv root/usr/lib/s390x-linux-gnu || exit
    mv root "$folder" && rm -rf "$work"
  ) 9>"$folder.lock" >&2 || return
  printf '%s\n' "$folder"
}

# unpacked_package NAME [RELEASE]
# Prints the folder with one package's files, and first fetches it if need be, from the system's own mirror. The
# package is not installed. RELEASE names another release of Debian than the system's.
unpacked_package() {
  local name=$1 release=${2:-} folder work apt mirror
  folder=$cache/$name
  work=$folder.partial
  apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::State::status=/dev/null
    -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work")
  mkdir -p "$cache"
  (
    flock 9
    [[ -d $folder ]] && exit
    say "Fetching $name into $folder"
    rm -rf "$work" && mkdir -p "$work/lists/partial" && cd "$work" || exit
    if [[ -n $release ]]; then
      # shellcheck disable=SC2016 # apt-get expands it.
      mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -1)
      [[ -n $mirror ]] && echo "deb $mirror $release main" >sources.list || exit
      apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null)
    fi
    "${apt[@]}" update </dev/null || true
    "${apt[@]}" download "$name" </dev/null && dpkg-deb --extract ./*.deb root || exit
    mv root "$folder" && rm -rf "$work"
  ) 9>"$folder.lock" >&2 || return
  printf '%s\n' "$folder"
}

# Prints the folder with the Vulkan Memory Allocator's header. Debian has it from release 13 on, and the header suits
# any system.
vulkan_allocator() {
  local package=libvulkan-memory-allocator-dev folder=''
  [[ -f /usr/include/vk_mem_alloc.h ]] || command -v apt-get >/dev/null || return
  if [[ ! -f /usr/include/vk_mem_alloc.h ]]; then
    folder=$(unpacked_package $package trixie || unpacked_package $package) || return
  fi
  printf '%s\n' "$folder/usr/include"
}

# Prints a conda environment with the newest shader compiler, headers, lavapipe and validation layers that Keel is
# tested with, and first makes it if need be. Debian 12's know no cooperative matrices.
vulkan_tools() {
  local wanted=(shaderc=2026.3 libvulkan-headers=1.4.341 mesa-lavapipe=26.2 vulkan-validation-layers=1.4.341) folder
  folder=$cache/vulkan-tools-$(sha256sum <<<"${wanted[*]}" | cut -c 1-12)
  mkdir -p "$cache"
  (
    flock 9
    [[ -d $folder/headers ]] && exit
    say "Installing Vulkan's tools in $folder"
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${wanted[@]}" || exit
    # The environment's other headers must not hide the system's.
    mkdir "$folder/headers" && ln -s ../include/{vulkan,vk_video} "$folder/headers"
  ) 9>"$folder.lock" >&2 || return
  printf '%s\n' "$folder"
}

# configure PRESET FOLDER [CMAKE_ARGUMENT...]
# Configures build/FOLDER, silently unless that fails.
configure() {
  local preset=$1 folder=$root/build/$2 output allocator
  shift 2
  if [[ -n ${KEEL_WERROR:-} ]]; then set -- "-DKEEL_WERROR=$KEEL_WERROR" "$@"; fi
  if allocator=$(vulkan_allocator); then set -- "-DKEEL_VMA_INCLUDE_DIR=$allocator" "$@"; fi
  configured "$folder" || set -- --fresh "$@"
  output=$(cmake -S "$root" -B "$folder" --preset "$preset" "$@" 2>&1) && return
  say "$output"
  explain_failure
}

# suites_option [SUITE...]
# Prints the CMake argument that builds these slow suites and no others.
suites_option() { printf -- '-DKEEL_SUITES=%s\n' "$(printf '%s\n' "$@" | sort -u | paste -sd ';')"; }

# gpu_tool_options SUITE...
# Fetches the compilers and layers that these suites need, and prints their CMake options, one on each line.
gpu_tool_options() {
  local folder
  if [[ " $* " == *" ocloc "* ]] && folder=$(unpacked_package intel-opencl-icd); then
    printf '%s\n' "-DKEEL_OCLOC_ROOT=$folder"
  fi
  folder=''
  if [[ " $* " == *" vulkan_validation "* ]]; then folder=$(vulkan_tools) || true; fi
  printf '%s\n' "-DKEEL_VULKAN_TOOLS=$folder"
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
# Also lists the cases that were skipped. With KEEL_STRICT_SKIPS, one that CI does not allow is a failure.
run_tests() {
  local folder=$root/build/$1 status=0
  shift
  rm -rf "$folder/reports" && mkdir "$folder/reports"
  ctest --test-dir "$folder" --output-on-failure --no-tests=error --parallel "$(nproc)" \
    --output-junit "$folder/reports/ctest.xml" "$@" || status=$?
  PYTHONPATH=$root python3 -B -P -m tools.ci.skips "$folder/reports" \
    ${KEEL_STRICT_SKIPS:+--allowed "$root/.ci/allowed-skips.txt"} || status=1
  return "$status"
}
