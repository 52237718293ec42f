#pragma once

#include <gtest/gtest.h>

#include "models/open.h"
#include "recording.h"
#include "support/engine_helpers.h"
#include "support/model_generator.h"
#include "support/status_checks.h"

namespace keel::test {

class VariantFile {
 public:
  explicit VariantFile(const std::string& name) : recorded_(name) {
    const formats::ModelFile file = must(models::open_model(recorded_.folder.path()));
    draft.metadata = file.metadata();
    for (const formats::TensorInfo& tensor : file.tensors()) {
      const HostBuffer bytes = must(file.read(tensor));
      draft.tensors.push_back(
          {tensor.name, must(tensor.type()), {bytes.data(), bytes.data() + bytes.size()}});
    }
  }

  /// A part is a tensor, and the rows that it gives in each round.
  using Parts = std::vector<std::pair<std::string, std::int64_t>>;

  /// Replaces the parts by one tensor, which takes their rows in turn. `skipped` rows of each come before its
  /// first.
  void merge(const std::string& layer, const std::string& name, const Parts& parts, const Shape& shape,
             std::vector<std::int64_t> skipped = {}) {
    ModelDraft::Tensor merged{layer + name + ".weight", {DType::kF32, shape}};
    skipped.resize(parts.size());
    const auto row_bytes = static_cast<std::int64_t>(merged.type.row_bytes());
    for (std::int64_t round = 0; merged.bytes.size() < merged.type.bytes(); ++round) {
      for (std::size_t i = 0; i < parts.size(); ++i) {
        const auto first = draft.tensor(layer + parts[i].first + ".weight").bytes.begin() +
                           (skipped[i] + round * parts[i].second) * row_bytes;
        merged.bytes.insert(merged.bytes.end(), first, first + parts[i].second * row_bytes);
      }
    }
    for (const auto& part : parts) draft.erase(layer + part.first + ".weight");
    draft.tensors.push_back(std::move(merged));
  }

  const Json& expected() const { return recorded_.expected; }
  std::string write() const { return draft.write(recorded_.folder / "variant.gguf"); }

  void expect_recorded_logits() const {
    const std::string path = write();
    EXPECT_LE(logit_error(open_on(path), recorded_.expected, 64), kMaxNmse);
    for (const char* devices : {"cpu:threads=1,cpu:threads=1", "cpu:threads=1,cpu:threads=1,reference"})
      EXPECT_LE(logit_error(open_on(path, devices, {.split = SplitMode::kTensor}), recorded_.expected, 13),
                kMaxNmse);
  }

  ModelDraft draft;

 private:
  RecordedModel recorded_;
};

}  // namespace keel::test
