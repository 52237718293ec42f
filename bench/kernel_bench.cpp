// Times the kernels on one thread, as `ISA/TYPE/TOKENS` for matmul and `ISA/attention/TYPE/ROWS`. Their
// operands are far larger than the caches, as in a model. `ceiling` is the share that a case reaches of read
// bandwidth or of peak arithmetic, whichever limits it. The peak is the vectors', so AMX can pass it.

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>

#include "ceilings.h"
#include "conformance/op_cases.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/panel_layout.h"
#include "kernels/cpu/segment_layout.h"

namespace keel::kernels {
namespace {

constexpr std::int64_t kDepth = 2048;
constexpr std::int64_t kRows = 1024;
constexpr std::size_t kWeightBytes = std::size_t{256} << 20;

/// Operations per second. Sixteen-bit weights may be multiplied as floats, or at half the rate of bytes.
double arithmetic_peak(const Isa& isa, DType weights) {
  static std::map<std::string_view, std::pair<double, double>> peaks;
  const auto [entry, is_new] = peaks.try_emplace(isa.name);
  if (is_new) entry->second = {bench::float_peak(isa.name, 1), bench::byte_peak(isa.name, 1)};
  const auto [floats, bytes] = entry->second;
  if (weights == DType::kF32) return floats;
  return is_quantized(weights) ? bytes : std::max(floats, bytes / 2);
}

/// Of one iteration.
void count_work(benchmark::State& state, double peak, double operations, double bytes) {
  static const double bandwidth = bench::read_bandwidth(1);
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  state.counters["ops"] = {operations, kRate};
  state.counters["bytes"] = {bytes, kRate};
  if (bandwidth > 0 && peak > 0)
    state.counters["ceiling"] = {std::max(operations / peak, bytes / bandwidth), kRate};
}

void time_matmul(benchmark::State& state, const Isa& isa, DType dtype, std::int64_t tokens) {
  const KernelTable& table = isa.kernels();
  const MatMulKernels& matmul = table.matmul(dtype);
  const PanelLayout layout(dtype, kDepth, table.lanes);
  const std::size_t matrix_bytes = layout.panel_bytes() * static_cast<std::size_t>(kRows / table.lanes);
  const std::size_t matrices = kWeightBytes / matrix_bytes;
  const auto weights = HostBuffer::allocate(kWeightBytes);
  const auto prepared = HostBuffer::allocate(matmul.prepared_bytes(kDepth, tokens));
  const auto out = HostBuffer::allocate(bytes_of(DType::kF32, tokens * kRows));
  const auto scratch = HostBuffer::allocate(matmul.scratch_bytes);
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
    matmul.multiply({panels + next * matrix_bytes, kRows, kDepth, 0, kRows, prepared->data(), tokens,
                     reinterpret_cast<float*>(out->mutable_data()), kRows, scratch->mutable_data()});
  }
  count_work(state, arithmetic_peak(isa, dtype), static_cast<double>(2 * tokens * kRows * kDepth),
             static_cast<double>(matrix_bytes));
}

/// Query rows that see all of a segment.
void time_attention(benchmark::State& state, const Isa& isa, DType dtype, std::int64_t row_count) {
  constexpr std::int64_t kHead = 64;
  const KernelTable& table = isa.kernels();
  const std::size_t bytes = SegmentLayout(SegmentLayout::Kind::kKeys, dtype, kHead, table.lanes).bytes();
  const auto cache = HostBuffer::allocate(kWeightBytes);
  const auto mixes = HostBuffer::allocate(bytes_of(DType::kF32, row_count * kHead));
  const auto scratch = HostBuffer::allocate(kAttentionScratchBytes);
  if (!cache.ok() || !mixes.ok() || !scratch.ok()) return state.SkipWithError("out of memory");
  std::fill_n(cache->mutable_data(), cache->size(), std::byte{0x21});  // Ordinary numbers in every type.

  const std::vector<float> query(kHead, 0.5F);
  std::vector<AttentionRow> rows;
  for (auto* mix = reinterpret_cast<float*>(mixes->mutable_data()); std::ssize(rows) < row_count;
       mix += kHead)
    rows.push_back({query.data(), 0, kSegmentSlots, 0, 0, mix});
  for (std::size_t next = 0; state.KeepRunning(); next = (next + 1) % (kWeightBytes / 2 / bytes)) {
    const std::byte* keys = cache->data() + next * bytes;
    table.attend({{keys, dtype, kHead},
                  {keys + kWeightBytes / 2, dtype, kHead},
                  rows.data(),
                  row_count,
                  scratch->mutable_data()});
  }
  count_work(state, arithmetic_peak(isa, DType::kF32),
             static_cast<double>(4 * row_count * kSegmentSlots * kHead), static_cast<double>(2 * bytes));
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the library's registry owns the cases.
void register_cases() {
  for (const Isa& isa : instruction_sets()) {
    if (!isa.available) continue;
    const auto add = [&](std::string_view prefix, auto* time, DType dtype, std::int64_t count) {
      const std::string name = fmt::format("{}/{}{}/{}", isa.name, prefix, info(dtype).name, count);
      benchmark::RegisterBenchmark(name.c_str(), time, isa, dtype, count);
    };
    for (const DType dtype : conformance::numeric_types()) {
      for (const std::int64_t tokens : {1, 8, 512}) add("", time_matmul, dtype, tokens);
    }
    for (const DType dtype : {DType::kF16, DType::kQ8_0}) {
      for (const std::int64_t rows : {1, 4, 96}) add("attention/", time_attention, dtype, rows);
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
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
