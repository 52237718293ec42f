#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "keel/engine/model.h"
#include "keel/tensor/dtype.h"

namespace keel::cli {

/// As llama-bench spells it.
std::string cache_type_name(DType dtype);

/// One row of a benchmark.
struct BenchCase {
  std::string model;
  std::string devices;
  std::string split_mode;
  std::string shares;  ///< As llama-bench prints them: "3.00/1.00".
  std::int32_t accelerator_layers = -1;
  std::int32_t threads = 0;
  std::int32_t batch_size = 0;  ///< Tokens per call of decode.
  std::int32_t pass_tokens = 0;
  DType key_type = DType::kF16;
  DType value_type = DType::kF16;
  std::int32_t sequences = 1;  ///< Each has the tokens below.
  std::int32_t depth = 0;      ///< Tokens that are in the cache before the clock starts.
  std::int32_t prompt = 0;
  std::int32_t generated = 0;

  /// "pp512", "tg128 @ d64", "pp16+tg4", "tg128 x8".
  std::string test_name() const;
};

/// Times a case by llama-bench's method, in a new context that is just large enough. Returns the
/// nanoseconds of each repetition.
Result<std::vector<std::int64_t>> time_case(const Model& model, const BenchCase& test,
                                            std::int32_t repetitions, bool warm_up);

}  // namespace keel::cli
