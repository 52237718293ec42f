"""The suites that follow scripts/test in CI, in their order, and the files that each covers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Suite:
    name: str
    command: str
    # Git pathspecs. The suite is due until it has passed with these files as they are now.
    covers: tuple[str, ...]
    # The purposes in scripts/common.sh whose packages it needs.
    needs: tuple[str, ...] = ()


def slow(name: str, *covers: str) -> Suite:
    """A suite that scripts/test builds on request."""
    return Suite(name, f"scripts/test -L {name} --stop-on-failure", covers, needs=(name,))


CODE = ("apps", "include", "src", "tests", "cmake", "CMakeLists.txt", "CMakePresets.json")
OPS = ("include/keel/graph", "include/keel/tensor", "src/graph", "src/tensor", "src/conformance")
CPU = (*OPS, "src/kernels/CMakeLists.txt", "src/kernels/cpu", "src/backends/cpu", "tests/unit/backends")
GPU = (*OPS, "src/kernels/gpu")
CUDA = ("src/kernels/cuda", "cmake/cuda.cmake", "cmake/dtypes.cmake", "tests/emulated/cuda")
VULKAN = ("src/kernels/vulkan", "src/backends/vulkan", "cmake/vulkan.cmake", "tests/integration/vulkan")
READERS = ("src/base", "src/formats", "src/tokenizer", "src/jinja", "src/models", "src/rpc")
INSTALLED = ("include", "python", "examples", "src/capi", "cmake", "pyproject.toml", "README.md", "docs")

FORMAT = Suite("format", "scripts/lint --quick", (".",), ("lint",))
ASAN = Suite("asan", "scripts/sanitize asan --stop-on-failure", CODE)
TSAN = Suite("tsan", "scripts/sanitize tsan --stop-on-failure", CODE)
TIDY = Suite("tidy", "scripts/lint --changed", ("*.c", "*.cpp", "*.h", "*.clang-tidy"), ("lint",))
SLOW = (
    slow("zdnn", *OPS, "src/backends/zdnn", "tests/emulated/zdnn"),
    slow("oclgrind", *GPU, "src/backends/opencl", "tests/integration/opencl", "tests/emulated/oclgrind"),
    slow("ocloc", "src/kernels/gpu", "src/backends/opencl/kernel_library.cpp", "tests/emulated/ocloc"),
    slow("cuda", *GPU, *CUDA, "src/backends/cuda", "src/backends/self_test.cpp", "scripts/check-cuda"),
    Suite("cuda-counts", "scripts/count-cuda --tokens 1,8,64", ("src/kernels/gpu", *CUDA, "tools/cuda")),
    slow("vulkan_validation", *GPU, *VULKAN, "tests/emulated/vulkan_validation"),
    slow("packages", *INSTALLED, "tests/packaging"),
    slow("browser", "apps/server/web", "apps/server/reports.cpp", "tests/browser"),
    slow("x86", *CPU, "tests/emulated/x86"),
    slow("aarch64", *CPU, "src/os", "tests/emulated/aarch64"),
    Suite(
        "fuzz",
        "scripts/fuzz",
        (*READERS, "src/grammar", "src/graph", "tests/fuzz", "scripts/fuzz"),
        ("fuzz",),
    ),
    slow("s390x", *CPU, *READERS, "src/convert", "src/backends/zdnn", "tests/emulated/s390x"),
)
ROUTINE = (FORMAT, ASAN, TSAN, TIDY, *SLOW)

# .ci/full runs each of these in place of a routine suite.
WHOLE = {
    ASAN: Suite("asan-full", "scripts/sanitize asan --full", CODE),
    TSAN: Suite("tsan-full", "scripts/sanitize tsan --full", CODE),
    TIDY: Suite("tidy-full", "scripts/lint", TIDY.covers, TIDY.needs),
}
# A pass of the key counts for the value too. That is not so for the sanitizers: only their routine suites
# run every test with the portable kernels.
CONTAINS = {WHOLE[TIDY]: TIDY}
