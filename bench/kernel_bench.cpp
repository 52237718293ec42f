// Times each matmul kernel on one thread, as `ISA/TYPE/TOKENS`. The weights are far larger than the
// caches, as in a model.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <string>

#include "conformance/op_cases.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/panel_layout.h"

namespace keel::kernels {
namespace {

constexpr std::int64_t kDepth = 2048;
constexpr std::int64_t kRows = 1024;
constexpr std::size_t kWeightBytes = std::size_t{256} << 20;

void time_matmul(benchmark::State& state, const KernelTable& table, DType dtype, std::int64_t tokens) {
  const MatMulKernels& matmul = table.matmul(dtype);
  const PanelLayout layout(dtype, kDepth, table.lanes);
  const std::size_t matrix_bytes = layout.panel_bytes() * static_cast<std::size_t>(kRows / table.lanes);
  const std::size_t matrices = kWeightBytes / matrix_bytes;
  const auto weights = HostBuffer::allocate(kWeightBytes);
  const auto prepared =
      HostBuffer::allocate(matmul.prepared_slice_bytes * static_cast<std::size_t>(tokens * kDepth / kSlice));
  const auto out = HostBuffer::allocate(bytes_of(DType::kF32, tokens * kRows));
  const auto scratch = HostBuffer::allocate(kKernelScratchBytes);
  if (!weights.ok() || !prepared.ok() || !out.ok() || !scratch.ok())
    return state.SkipWithError("out of memory");

  conformance::Random random(1);
  std::byte* panels = weights->mutable_data();
  layout.pack(random_tensor({dtype, {table.lanes, kDepth}}, 0.02F, random).data(), table.lanes, panels);
  for (std::size_t at = layout.panel_bytes(); at < matrices * matrix_bytes; at += layout.panel_bytes()) {
    std::copy_n(panels, layout.panel_bytes(), panels + at);
  }
  std::vector<float> row(kDepth);
  for (std::int64_t token = 0; token < tokens; ++token) {
    std::generate(row.begin(), row.end(), [&] { return random.unit(); });
    matmul.prepare(row.data(), kDepth, token, tokens, prepared->mutable_data());
  }

  for (std::size_t next = 0; state.KeepRunning(); next = (next + 1) % matrices) {
    matmul.multiply({panels + next * matrix_bytes, kRows, kDepth, prepared->data(), tokens,
                     reinterpret_cast<float*>(out->mutable_data()), kRows, scratch->mutable_data()});
  }
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  state.counters["ops"] = {static_cast<double>(2 * tokens * kRows * kDepth), kRate};
  state.counters["bytes"] = {static_cast<double>(matrix_bytes), kRate};
}

void register_cases() {
  for (const Isa& isa : instruction_sets()) {
    for (const DType dtype : isa.available ? conformance::numeric_types() : std::vector<DType>()) {
      for (const std::int64_t tokens : {1, 8, 512}) {
        const std::string name =
            std::string(isa.name) + "/" + std::string(info(dtype).name) + "/" + std::to_string(tokens);
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library's registry owns it.
        benchmark::RegisterBenchmark(name.c_str(), time_matmul, isa.kernels(), dtype, tokens);
      }
    }
  }
}

}  // namespace
}  // namespace keel::kernels

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  keel::kernels::register_cases();
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
