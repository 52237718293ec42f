#include <gtest/gtest.h>

#include <limits>

#include "base/errors.h"
#include "base/json_value.h"
#include "support/status_checks.h"

namespace keel {
namespace {

Json parsed_json(std::string_view text) { return test::must(Json::parse(text, "the text")); }

TEST(Json, ReadsWhatEditorsAndPythonWrite) {
  const Json json =
      parsed_json("\xEF\xBB\xBF{\r\n\"a\": [4096.0, -Infinity, NaN, 0.5],\r\n\"b\": \"NaN \\\" [\"}");
  const std::vector<Json> a = json["a"].elements();
  ASSERT_EQ(a.size(), 4U);
  EXPECT_EQ(a[0].integer(), 4096);
  EXPECT_TRUE(a[1].is_null() && a[2].is_null() && a[3]["x"].is_null());
  EXPECT_EQ(a[3].integer(), std::nullopt);
  EXPECT_EQ(json["b"].string(), "NaN \" [");
}

TEST(Json, KeysKeepTheirOrderAndARepeatedKeyKeepsItsPlace) {
  // Small objects are scanned and large ones are indexed, so this crosses the border between them.
  for (int count = 1; count <= 20; ++count) {
    std::string first;
    std::string again;
    for (int i = count; i > 0; --i) {
      first += fmt::format(R"("{}":[0],)", i);
      again += fmt::format(R"("{0}":{0}{1})", i, i > 1 ? "," : "");
    }
    const Json json = parsed_json("{" + first + again + "}");
    EXPECT_EQ(json.text(), "{" + again + "}");
    for (int i = 1; i <= count; ++i) EXPECT_EQ(json[std::to_string(i)].integer(), i);
    EXPECT_FALSE(json.contains("0"));
    EXPECT_EQ(json.members().front().first, std::to_string(count));
    EXPECT_EQ(json.sorted_members().front().first, "1");

    JsonValue copy = json.value();
    copy.erase(copy.begin());
    EXPECT_FALSE(copy.contains(std::to_string(count)));
    for (int i = 1; i < count; ++i) EXPECT_EQ(copy[std::to_string(i)].get<int>(), i);
  }
}

TEST(Json, TheKeysOfALargeObjectAreNotSearchedOneByOne) {
  // This key counts how often it is compared.
  struct Key {
    int number;
    std::size_t* comparisons;

    bool operator==(const Key& other) const { return ++*comparisons > 0 && number == other.number; }
    bool operator<(const Key& other) const { return ++*comparisons > 0 && number < other.number; }
  };
  constexpr int kCount = 10'000;
  std::size_t comparisons = 0;
  OrderedMap<Key, int> map;
  for (int i = 0; i < kCount; ++i) map[{i, &comparisons}] = i;
  EXPECT_EQ(map.size(), std::size_t{kCount});
  EXPECT_LT(comparisons, 100U * kCount);
}

TEST(Json, NumbersKeepTheirValue) {
  constexpr std::string_view kText =
      "[0.5,0.30000000000000004,18446744073709551615,-9223372036854775808,1e+300]";
  const Json numbers = parsed_json(kText);
  EXPECT_EQ(numbers.text(), kText);
  EXPECT_EQ(numbers.element(1).real(), 0.1 + 0.2);
  EXPECT_EQ(numbers.element(2).integer(), std::nullopt);
  EXPECT_EQ(numbers.element(3).integer(), std::numeric_limits<std::int64_t>::min());
  EXPECT_EQ(numbers.element(4).integer(), std::nullopt);
  EXPECT_EQ(to_json_text({json_number(0.1F), json_number(2.0), json_number(-0.0), json_number(1e30F)}),
            "[0.1,2,-0.0,1e+30]");
}

TEST(Json, DeepNestingIsRefused) {
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(parsed_json(nested(Json::kMaxDepth)).text(), nested(Json::kMaxDepth));
  for (const std::size_t depth : {Json::kMaxDepth + 1, 1'000'000}) {
    EXPECT_TRUE(test::fails_with(Json::parse(nested(depth), "it"), StatusCode::kBadData, {"nested"}));
    EXPECT_TRUE(test::fails_with(Json::parse_message(nested(depth), "it", SIZE_MAX), kInvalid, {"nested"}));
  }
}

TEST(Json, BytesThatAreNotUtf8AreReplaced) {
  EXPECT_EQ(json_string("a\xFF\"\xE2\x82"), R"("a�\"�")");
  EXPECT_EQ(to_json_text({{"\xFF", 1}}), R"({"�":1})");
}

}  // namespace
}  // namespace keel
