#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "base/byte_order.h"
#include "formats/gguf/reader.h"
#include "formats/gguf/writer.h"
#include "os/files.h"
#include "support/model_generator.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"
#include "tensor/traits.h"

namespace keel::formats {
namespace {

using namespace std::string_literals;
using enum StatusCode;
using test::fails_with;
using test::must;

/// Spells a file field by field, apart from the writer.
struct Raw {
  std::endian order = std::endian::little;
  std::string bytes;

  template <class T>
  Raw& put(T value) {
    bytes.resize(bytes.size() + sizeof(T));
    store(&bytes[bytes.size() - sizeof(T)], value, order);
    return *this;
  }
  Raw& u32(std::uint32_t value) { return put(value); }
  Raw& u64(std::uint64_t value) { return put(value); }
  Raw& text(std::string_view value) {
    u64(value.size()).bytes += value;
    return *this;
  }
  Raw& start(std::uint64_t tensors, std::uint64_t keys, std::uint32_t version = 3) {
    bytes = "GGUF";
    return u32(version).u64(tensors).u64(keys);
  }
  Raw& vector(std::string_view name, std::uint64_t size, std::uint32_t type, std::uint64_t offset) {
    return text(name).u32(1).u64(size).u32(type).u64(offset);
  }
  /// Pads to 32 bytes, and adds zeros.
  Raw& data(std::size_t size = 0) {
    bytes.resize((bytes.size() + 31) / 32 * 32 + size);
    return *this;
  }
};

class Gguf : public ::testing::Test {
 protected:
  Result<ModelFile> open(std::string_view contents, std::string_view name = "m.gguf") {
    return open_gguf(dir.write(name, contents));
  }
  Result<ModelFile> open(const Raw& raw) { return open(raw.bytes); }
  static std::string contents(const std::string& path) { return must(read_file(path, 1 << 24)); }

  static void expect_tensors(const ModelFile& file, const test::ModelDraft& draft) {
    ASSERT_EQ(file.tensors().size(), draft.tensors.size());
    for (const auto& [name, type, bytes] : draft.tensors) {
      const TensorInfo* tensor = file.find(name);
      ASSERT_NE(tensor, nullptr) << name;
      EXPECT_EQ(must(tensor->type()), type) << name;
      const HostBuffer read = must(file.read(*tensor));
      EXPECT_TRUE(std::ranges::equal(read.bytes(), bytes)) << name;
    }
  }

  test::TempDir dir;
};

TEST_F(Gguf, ReaderAndWriterAgreeWithTheLayoutInBothOrders) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    Raw raw{order};
    raw.start(1, 2).text("n").u32(9).u32(3).u64(2).put<std::int16_t>(-2).put<std::int16_t>(258);
    raw.text("s")
        .u32(8)
        .text("hé")
        .text("w")
        .u32(2)
        .u64(2)
        .u64(1)
        .u32(0)
        .u64(0)
        .data()
        .put(1.5F)
        .put(-2.0F)
        .data();

    const ModelFile file = must(open(raw));
    EXPECT_EQ(file.origin().byte_order, order);
    EXPECT_EQ(must(file.metadata().integers("n")), (std::vector{-2, 258}));
    EXPECT_EQ(must(file.metadata().string("s")), "hé");
    const TensorType type = must(file.tensors()[0].type());
    EXPECT_EQ(type, (TensorType{DType::kF32, {1, 2}}));
    const HostBuffer values = must(file.read(file.tensors()[0]));
    EXPECT_EQ(load<float>(values.data() + 4), -2.0F);
    EXPECT_EQ(values.writable(), order != std::endian::native) << "only a swapped tensor is copied";

    GgufWriter writer = must(GgufWriter::create(dir / "out.gguf", file.metadata(), {{"w", type}}, order));
    must(writer.write(values.bytes().first(4)));
    must(writer.write(values.bytes().last(4)));
    must(writer.commit());
    EXPECT_EQ(contents(dir / "out.gguf"), raw.bytes);
  }
}

TEST_F(Gguf, EveryValueAndTensorTypeRoundTripsAtAnyAlignment) {
  test::ModelDraft draft;
  const std::vector<MetadataValue> values = {std::uint8_t{200},
                                             std::int8_t{-3},
                                             std::uint16_t{513},
                                             std::int16_t{-513},
                                             70000U,
                                             -70000,
                                             0.1F,
                                             true,
                                             "a\0b"s,
                                             UINT64_MAX,
                                             INT64_MIN,
                                             0.1,
                                             std::vector{1.0, 2.0},
                                             std::vector<std::int32_t>{},
                                             std::vector{""s, "x"s}};
  for (std::size_t i = 0; i < values.size(); ++i) draft.metadata.set(std::to_string(99 - i), values[i]);
  for (const DTypeInfo& known : all_dtypes()) {
    if (!is_gguf_type(known.dtype)) continue;
    const TensorType type{known.dtype, {3, 1, known.block_size}};
    std::vector<std::byte> bytes(type.bytes());
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i * 7 + 1);
    draft.tensors.push_back({std::string(known.name), type, bytes});
  }
  for (const std::uint32_t alignment : {1U, 8U, 32U, 8192U}) {
    draft.metadata.set("general.alignment", alignment);
    for (const std::endian order : {std::endian::little, std::endian::big}) {
      const ModelFile file = must(open_gguf(draft.write(dir / "m.gguf", order)));
      EXPECT_TRUE(std::ranges::equal(file.metadata().entries(), draft.metadata.entries()));
      expect_tensors(file, draft);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(must(file.read(*file.find("F32"))).data()) % 4, 0U);
    }
  }
}

TEST_F(Gguf, ReadsVersion2AndFilesWithoutTensors) {
  EXPECT_EQ(must(open(Raw().start(0, 1, 2).text("k").u32(4).u32(7))).origin().format, "GGUF v2");
  EXPECT_TRUE(fails_with(open(Raw().start(0, 0, 1)), kUnsupported, {"version 1"}));
  EXPECT_TRUE(fails_with(open(Raw{std::endian::big}.start(0, 0, 4)), kUnsupported, {"version 4"}));
}

TEST_F(Gguf, ListsTypesThatItCannotRun) {
  const ModelFile file =
      must(open(Raw().start(2, 0).vector("a", 128, 9, 0).vector("b", 32, 137, 160).data(192)));
  EXPECT_EQ(file.tensors()[0].type_name(), "Q8_1");
  EXPECT_EQ(file.tensors()[0].bytes, 144U);
  EXPECT_TRUE(fails_with(file.read(file.tensors()[0]), kUnsupported, {"m.gguf", "tensor a", "Q8_1"}));
  EXPECT_TRUE(fails_with(file.tensors()[1].type(), kUnsupported, {"unknown type 137"}));
  const ModelFile other = must(open(Raw().start(1, 0).vector("a", 64, 255, 0).data(96)));
  EXPECT_TRUE(fails_with(other.tensors()[0].type(), kUnsupported, {"unknown type"}));
}

TEST_F(Gguf, EveryCutIsReportedAsTruncated) {
  Raw raw;
  raw.start(1, 2).text("list").u32(9).u32(8).u64(2).text("a").text("b").text("n").u32(4).u32(1);
  raw.vector("w", 8, 0, 0).data(32);
  must(open(raw));
  for (std::size_t size = 1; size < raw.bytes.size(); ++size) {
    EXPECT_TRUE(fails_with(open(raw.bytes.substr(0, size)), kBadData, {"m.gguf is truncated"})) << size;
  }
}

TEST_F(Gguf, CountsBeyondTheFileAreRefusedBeforeAllocating) {
  for (const std::uint64_t huge : {std::uint64_t{1} << 40, std::uint64_t{1} << 62, UINT64_MAX - 31}) {
    for (const Raw& raw :
         {Raw().start(huge, 0).data(64), Raw().start(0, huge).data(64), Raw().start(0, 1).u64(huge).data(64),
          Raw().start(0, 1).text("k").u32(8).u64(huge), Raw().start(0, 1).text("k").u32(9).u32(8).u64(huge),
          Raw().start(0, 1).text("k").u32(9).u32(12).u64(huge),
          Raw().start(1, 0).vector("w", huge, 0, 0).data(64),
          Raw().start(1, 0).vector("w", 8, 0, huge).data(64),
          Raw().start(1, 0).text("w").u32(2).u64(huge).u64(huge).u32(0).u64(0).data(64)}) {
      EXPECT_TRUE(fails_with(open(raw), kBadData, {"truncated"}));
    }
  }
}

TEST_F(Gguf, CountsThatALargeFileCouldHoldHaveLimits) {
  for (const Raw& raw : {Raw().start(0, 1 << 17), Raw().start(1 << 21, 0),
                         Raw().start(0, 1).text("k").u32(9).u32(0).u64(1 << 29)}) {
    const std::string path = dir.write("sparse.gguf", raw.bytes);
    std::filesystem::resize_file(path, 1 << 30);
    EXPECT_TRUE(fails_with(open_gguf(path), kOutOfRange, {"limit"}));
  }
}

TEST_F(Gguf, NamesTheRuleThatAFileBreaks) {
  const std::pair<Raw, std::string_view> cases[] = {
      {Raw().start(0, 1).text("").u32(4).u32(1), "has no name"},
      {Raw().start(0, 2).text("k").u32(4).u32(1).text("k").u32(4).u32(2), "key k appears twice"},
      {Raw().start(0, 1).text("k\x1b").u32(13).u32(1), "k\\x1b has the unknown value type 13"},
      {Raw().start(0, 1).text("k").u32(9).u32(9).u64(0), "array of arrays"},
      {Raw().start(0, 1).text("general.alignment").u32(4).u32(0), "power of two"},
      {Raw().start(0, 1).text("general.alignment").u32(4).u32(24), "power of two"},
      {Raw().start(1, 0).text("w").u32(5).data(64), "5 axes"},
      {Raw().start(1, 0).vector("w", 33, 8, 0).data(128), "not whole Q8_0 blocks"},
      {Raw().start(1, 0).vector("w", 1, 0, 4).data(32), "alignment"},
      {Raw().start(2, 0).vector("w", 8, 0, 0).vector("w", 8, 0, 32).data(64), "tensor w appears twice"},
      {Raw().start(2, 0).vector("a", 9, 0, 0).vector("b", 8, 0, 32).data(64), "overlaps tensor b"},
      {Raw().start(0, 2).text("split.count").u32(4).u32(2).text("split.no").u32(4).u32(2), "split.no is 2"},
  };
  for (const auto& [raw, phrase] : cases) EXPECT_TRUE(fails_with(open(raw), kBadData, {"m.gguf", phrase}));
}

TEST_F(Gguf, SaysWhatOtherFilesAre) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"", "is empty"},
      {"<!DOCTYPE html><html>", "web page"},
      {"\xEF\xBB\xBF\r\n<HTML lang=en>", "web page"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 5\n", "Git LFS"},
      {"Entry not found", "\"Entry not found\""},
      {std::string(4096, '\0'), "unfinished download"},
      {"tjgg\3\0\0\0"s, "old GGML"},
      {"algg\1\0\0\0"s, "LoRA adapter"},
      {"PK\3\4\0\0"s, "PyTorch"},
      {"\x1F\x8B\x08", "compressed"},
      {"\x02\0\0\0\0\0\0\0{}"s, "safetensors"},
      {"\x93\x01\xFE\x77", "not a GGUF"},
  };
  for (const auto& [bytes, phrase] : cases)
    EXPECT_TRUE(fails_with(open(bytes), kBadData, {"m.gguf", phrase}));
}

TEST_F(Gguf, PiecesMustBeConcatenated) {
  const std::string whole = contents(test::write_model(dir / "whole.gguf"));
  const std::string command = "cat '" + dir / "m.gguf.part" + "'* > '" + dir / "m.gguf" + "'";
  EXPECT_TRUE(
      fails_with(open(whole.substr(0, 50000), "m.gguf.part1of2"), kBadData, {"concatenate", command}));
  EXPECT_TRUE(fails_with(open(whole.substr(50000), "m.gguf.part2of2"), kBadData, {"concatenate", command}));
  EXPECT_TRUE(fails_with(open_gguf(dir / "m.gguf"), kBadData, {command}));
  EXPECT_TRUE(fails_with(open(whole.substr(50000), "m.gguf-split-b"), kBadData, {"one piece"}));
  EXPECT_TRUE(fails_with(open(whole.substr(0, 50000), "m.gguf.partial"), kBadData, {"truncated"}));
  EXPECT_TRUE(test::is_ok(open(whole, "m.gguf.part1of2")));
}

TEST_F(Gguf, ASetOpensFromAnyShard) {
  const test::ModelDraft draft = test::generate_model({.layers = 1});
  // With more shards than tensors, the first holds only metadata.
  for (const int count : {3, 14}) {
    for (const std::string& path : draft.write_shards(dir / "m", count)) {
      const ModelFile file = must(open_gguf(path));
      EXPECT_EQ(must(file.metadata().string("general.architecture")), "llama");
      expect_tensors(file, draft);
    }
  }
}

TEST_F(Gguf, ABrokenSetIsExplained) {
  const std::vector<std::string> paths = test::generate_model({}).write_shards(dir / "m", 3);
  const std::string first = contents(paths[0]);
  const std::string second = contents(paths[1]);
  const std::string_view name = "m-00002-of-00003.gguf";
  EXPECT_TRUE(fails_with(open(first + second, "joined.gguf"), kBadData, {"joined with cat", "concatenate"}));
  EXPECT_TRUE(fails_with(open(second, "renamed.gguf"), kNotFound, {"shard 2 of 3", "-00002-of-00003.gguf"}));
  dir.write(name, first);
  EXPECT_TRUE(fails_with(open_gguf(paths[2]), kBadData, {name, "holds shard 1 of 3"}));
  dir.write(name, contents(test::generate_model({.layers = 1}).write_shards(dir / "other", 3)[1]));
  EXPECT_TRUE(fails_with(open_gguf(paths[2]), kBadData, {"different sets"}));
  dir.write(name, second.substr(0, second.size() / 2));
  EXPECT_TRUE(fails_with(open_gguf(paths[0]), kBadData, {name, "truncated"}));
  std::filesystem::remove(paths[1]);
  EXPECT_TRUE(fails_with(open_gguf(paths[0]), kNotFound, {"shard 2 of 3 is missing", name}));

  const std::vector<std::string> empty = test::ModelDraft().write_shards(dir / "e", 2);
  EXPECT_TRUE(fails_with(open(contents(empty[0]) + contents(empty[1])), kBadData, {"joined with cat"}));
}

TEST_F(Gguf, AnUnfinishedWriteLeavesNothing) {
  {
    GgufWriter writer =
        must(GgufWriter::create(dir / "m.gguf", {}, {{"w", {DType::kF32, {2}}}}, std::endian::little));
    const std::vector<std::byte> bytes(12);
    EXPECT_TRUE(fails_with(writer.write(bytes), kInvalidArgument, {"tensor w"}));
    EXPECT_TRUE(fails_with(writer.write(std::span(bytes).first(3)), kInvalidArgument, {"whole blocks"}));
    must(writer.write(std::span(bytes).first(4)));
    EXPECT_TRUE(fails_with(writer.commit(), kInvalidArgument, {"not complete"}));
  }
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

TEST(Metadata, GettersWidenAndNameWhatIsWrong) {
  Metadata metadata;
  metadata.set("gone", true);
  metadata.set("small", std::uint8_t{7});
  metadata.set("text", "seven");
  metadata.set("wide", std::vector<std::int64_t>{1, std::int64_t{1} << 40});
  metadata.set("small", std::int16_t{-8});
  metadata.erase("gone");
  EXPECT_EQ(metadata.entries()[0].key, "small");
  EXPECT_EQ(must(metadata.integer("small")), -8);
  EXPECT_EQ(must(metadata.real("small")), -8.0);
  EXPECT_EQ(must(metadata.integer("gone", 5)), 5);
  EXPECT_EQ(must(metadata.reals("wide")), (std::vector{1.0F, 0x1p40F}));
  EXPECT_TRUE(fails_with(metadata.boolean("gone"), kNotFound, {"gone"}));
  EXPECT_TRUE(fails_with(metadata.integer("text", 5), kBadData, {"text", "string", "integer"}));
  EXPECT_TRUE(fails_with(metadata.integers("wide"), kBadData, {"i64[2]"}));
  EXPECT_TRUE(fails_with(metadata.strings("text"), kBadData, {"array of strings"}));
}

}  // namespace
}  // namespace keel::formats
