#include "formats/safetensors/safetensors.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "base/byte_order.h"
#include "formats/json_file.h"
#include "formats/npy.h"
#include "os/files.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::formats {
namespace {

using namespace std::string_literals;
using enum StatusCode;
using test::fails_with;
using test::must;

std::string file_of(std::string_view header, std::string_view data) {
  std::string length(8, '\0');
  store<std::uint64_t>(length.data(), header.size(), std::endian::little);
  return length.append(header).append(data);
}

/// BF16 [[1, 2, 3], [4, 5, 6]].
const std::string kMatrix =
    file_of(R"({"w":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},"__metadata__":{}} )",
            "\x80\x3F\x00\x40\x40\x40\x80\x40\xA0\x40\xC0\x40"s);

class SafetensorsTest : public ::testing::Test {
 protected:
  Result<Safetensors> open(std::string_view contents) {
    return open_safetensors(dir.write("m.safetensors", contents));
  }

  /// Rows of kMatrix's bytes, presented as F32 in another shape and order.
  std::vector<float> rows(const Shape& shape, bool transposed, std::int64_t run, std::int64_t first,
                          std::int64_t count) {
    TensorInfo tensor = must(open(kMatrix)).tensors.at(0);
    tensor.type_id = static_cast<std::uint32_t>(DType::kF32);
    tensor.shape = shape;
    tensor.stored.widened_from = DType::kBF16;
    tensor.stored.transposed = transposed;
    tensor.stored.interleaved_run = run;
    const HostBuffer bytes = must(read_rows(tensor, first, count));
    const auto* values = reinterpret_cast<const float*>(bytes.data());
    return {values, values + count * shape.row_size()};
  }

  test::TempDir dir;
};

TEST_F(SafetensorsTest, RowsComeWidenedTransposedOrInterleaved) {
  using Floats = std::vector<float>;
  EXPECT_EQ(must(must(open(kMatrix)).tensors.at(0).type()), (TensorType{DType::kBF16, {2, 3}}));
  EXPECT_EQ(rows({2, 3}, false, 0, 1, 1), (Floats{4, 5, 6}));
  EXPECT_EQ(rows({3, 2}, true, 0, 1, 2), (Floats{2, 5, 3, 6}));
  EXPECT_EQ(rows({6}, false, 6, 0, 1), (Floats{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(rows({6, 1}, false, 6, 1, 3), (Floats{4, 2, 5}));
  EXPECT_THROW(rows({6, 1}, false, 4, 0, 6), std::runtime_error);
  EXPECT_THROW(rows({2, 3}, false, 0, 1, 2), std::runtime_error);
}

TEST_F(SafetensorsTest, EveryCutIsReportedAsTruncated) {
  for (std::size_t size = 1; size < kMatrix.size(); ++size) {
    EXPECT_TRUE(fails_with(open(kMatrix.substr(0, size)), kBadData, {"m.safetensors is truncated"})) << size;
  }
}

TEST_F(SafetensorsTest, TheHeaderIsChecked) {
  const std::pair<std::string, std::string_view> cases[] = {
      {R"({"w":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})", "does not fit"},
      {R"({"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", "does not fit"},
      {R"({"w":{"dtype":"F32","shape":[-2],"data_offsets":[0,8]}})", "invalid description"},
      {R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[8,0]}})", "invalid description"},
      {R"({"w":[1]})", "invalid description"},
      {R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},"x":{"dtype":"F32","shape":[],"data_offsets":[4,8]}})",
       "overlaps"},
      {R"({"w":,})", "not valid JSON"},
      {R"({"w":)" + std::string(100000, '['), "nested"},
  };
  for (const auto& [header, phrase] : cases) {
    EXPECT_TRUE(fails_with(open(file_of(header, "12345678")), kBadData, {"m.safetensors", phrase}));
  }
  const std::string bytes = file_of(R"({"w":{"dtype":"F8_E5M2","shape":[1],"data_offsets":[0,1]}})", "1");
  EXPECT_TRUE(fails_with(open(bytes), kUnsupported, {"F8_E5M2"}));
  EXPECT_TRUE(
      must(open_safetensors(dir / "m.safetensors", [](auto name) { return name == "w"; })).tensors.empty());
}

TEST_F(SafetensorsTest, AnIndexNamesFilesBesideIt) {
  const auto open_index = [&](const std::string& file) {
    return open_safetensors(dir.write("m.index.json", R"({"weight_map":{"w":")" + file + R"("}})"));
  };
  dir.write("a.safetensors", kMatrix);
  EXPECT_EQ(must(open_index("a.safetensors")).tensors.size(), 1U);
  EXPECT_TRUE(fails_with(open_index("b.safetensors"), kNotFound, {"shard b.safetensors is missing"}));
  EXPECT_TRUE(fails_with(open_index(dir / "a.safetensors"), kBadData, {"same folder"}));
}

TEST(Json, SaysWhyTextIsNotJson) {
  const std::pair<std::string, std::string_view> cases[] = {{"", "is empty"},
                                                            {"{\"a\": [1, ", "truncated"},
                                                            {"{\"a\": \"b", "truncated"},
                                                            {"\xFF\xFE{\0}\0"s, "UTF-16"},
                                                            {"{\n\"a\": 1,\n}", "line 3"},
                                                            {"{\"a\": 1e999}", "not valid JSON"},
                                                            {"<html>", "web page"}};
  for (const auto& [text, phrase] : cases) {
    EXPECT_TRUE(fails_with(parse_json_file(text, "c.json"), kBadData, {"c.json", phrase}));
  }
}

TEST(Npy, WritesAMatrixOrNothing) {
  const test::TempDir dir;
  const std::vector<float> row = {1, 2, 3};
  NpyWriter writer = must(NpyWriter::create(dir / "a.npy", 2, 3));
  must(writer.write(row));
  EXPECT_TRUE(fails_with(writer.commit(), kInvalidArgument, {"lacks 3"}));
  EXPECT_FALSE(std::filesystem::exists(dir / "a.npy"));
  must(writer.write(row));
  EXPECT_TRUE(fails_with(writer.write(row), kInvalidArgument));
  must(writer.commit());

  const std::string bytes = must(read_file(dir / "a.npy", 1024));
  ASSERT_EQ(bytes.size(), 128U + 24U);
  EXPECT_TRUE(
      bytes.starts_with("\x93NUMPY\1\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }"s));
  EXPECT_EQ(bytes[127], '\n');
  EXPECT_EQ(load<float>(&bytes[148], std::endian::little), 3.0F);
}

}  // namespace
}  // namespace keel::formats
