// Writes a GGUF file with the shape of Llama 2 7B in Q4_0, for a machine that cannot download one. Its output
// matrix is its embedding too, so decoding reads every byte. Speed does not depend on the values, so all
// layers are copies of one. With a KIND of `spec_of_kind`, it writes a tiny model of that kind instead.

#include <fmt/core.h>

#include <cstdio>
#include <stdexcept>

#include "support/model_generator.h"

int main(int count, char** arguments) try {
  if (count == 3) {
    keel::test::ModelSpec spec = keel::test::spec_of_kind(arguments[2]);
    spec.type = keel::DType::kQ8_0;
    keel::test::write_model(arguments[1], spec);
    return 0;
  }
  if (count != 2) throw std::invalid_argument("usage: keel_make_model OUT.gguf [KIND]");
  constexpr std::uint32_t kLayers = 32;
  constexpr std::string_view kFirst = "blk.0.";
  keel::test::ModelDraft draft = keel::test::generate_model({.type = keel::DType::kQ4_0,
                                                             .layers = 1,
                                                             .hidden_size = 4096,
                                                             .ffn_size = 11008,
                                                             .heads = 32,
                                                             .kv_heads = 32,
                                                             .vocab_size = 32000,
                                                             .context_length = 4096});
  const std::size_t originals = draft.tensors.size();
  for (std::uint32_t layer = 1; layer < kLayers; ++layer) {
    for (std::size_t i = 0; i < originals; ++i) {
      if (!draft.tensors[i].name.starts_with(kFirst)) continue;
      keel::test::ModelDraft::Tensor copy = draft.tensors[i];
      copy.name.replace(0, kFirst.size(), fmt::format("blk.{}.", layer));
      draft.tensors.push_back(std::move(copy));
    }
  }
  draft.metadata.set("llama.block_count", kLayers);
  draft.write(arguments[1]);
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
