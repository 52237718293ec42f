#include "support/model_fixture.h"

namespace keel::models {
namespace {

using enum StatusCode;
using test::fails_with;
using test::is_ok;

class ZeroTail : public ModelFixture {
 protected:
  Result<Model> with_zeros(const std::string& name, std::size_t count) {
    std::string bytes = contents(dir / name);
    dir.write(name, bytes.replace(bytes.size() - count, count, count, '\0'));
    return load_model(name.ends_with(".gguf") ? dir / name : dir.path());
  }
};

TEST_F(ZeroTail, IsDamageInAFileAndInAFolder) {
  for (const DType type : {DType::kF32, DType::kBF16}) {
    for (const std::size_t count : {5'100, 40'100, 90'100}) {
      test::write_model(dir / "m.gguf", {.type = type});
      EXPECT_TRUE(fails_with(with_zeros("m.gguf", count), kBadData, {"m.gguf", "zeros", "Download it again"}))
          << count;
      EXPECT_TRUE(is_ok(open_model(dir / "m.gguf")));
      test::write_hf_model(dir.path(), {.type = type});
      EXPECT_TRUE(
          fails_with(with_zeros("model.safetensors", count), kBadData, {"model.safetensors", "zeros"}))
          << count;
    }
  }
}

TEST_F(ZeroTail, IsDamageInAnyShard) {
  const std::vector<std::string> shards = test::generate_model({}).write_shards(dir / "m", 3);
  EXPECT_TRUE(fails_with(with_zeros("m-00002-of-00003.gguf", 50'100), kBadData, {"00002-of-00003", "zeros"}));
}

TEST_F(ZeroTail, MostRowsOfAMatrixAreTooManyForPadding) {
  test::ModelDraft draft = test::generate_model({.tied = false});
  const test::ModelDraft::Tensor head = draft.tensor("output.weight");
  draft.erase("output.weight");
  draft.tensors.push_back(head);
  draft.write(dir / "m.gguf");
  EXPECT_TRUE(fails_with(with_zeros("m.gguf", 250 * 64 * 4), kBadData, {"output.weight", "zeros"}));
}

TEST_F(ZeroTail, ZerosThatAModelCanHaveAreNot) {
  test::ModelDraft draft = test::generate_model({.tied = false});
  test::ModelDraft::Tensor head = draft.tensor("output.weight");
  std::fill(head.bytes.end() - 20 * 64 * 4, head.bytes.end(), std::byte{0});  // A padded vocabulary.
  draft.erase("output.weight");
  draft.tensors.push_back(head);
  draft.erase("blk.1.ffn_down.weight");
  draft.fill("blk.1.ffn_down.weight", {64, 96}, 0);
  draft.fill("blk.1.ffn_down.bias", {64}, 0);
  EXPECT_TRUE(is_ok(load_model(draft.write(dir / "m.gguf"))));
}

}  // namespace
}  // namespace keel::models
