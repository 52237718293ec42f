// Which texts a schema's grammar takes. The server's tests have jsonschema judge the texts that it leads to.

#include <random>

#include "base/errors.h"
#include "base/utf8.h"
#include "grammar/matcher.h"
#include "support/status_checks.h"

namespace keel::test {
namespace {

using enum StatusCode;
using Texts = std::initializer_list<std::string_view>;

class Judge {
 public:
  /// A text that starts with "root" is GBNF.
  explicit Judge(std::string_view source)
      : grammar_(must(source.starts_with("root") ? Grammar::from_gbnf(source)
                                                 : Grammar::from_json_schema(source))) {}

  bool takes(std::string_view text) {
    grammar::Matcher::State state = matcher_.start();
    for (const char byte : text)
      state = matcher_.renew(matcher_.next(state, static_cast<std::uint8_t>(byte)));
    return matcher_.is_whole(state);
  }

 private:
  Grammar grammar_;
  grammar::Matcher matcher_{grammar::Rules::of(grammar_)};
};

void expect_language(std::string_view schema, Texts good, Texts bad) {
  Judge judge(schema);
  for (const std::string_view text : good) EXPECT_TRUE(judge.takes(text)) << schema << " " << text;
  for (const std::string_view text : bad) EXPECT_FALSE(judge.takes(text)) << schema << " " << text;
}

TEST(Schema, AnyValueIsJson) {
  expect_language(
      "{}", {"-0.5e+10", R"({"a": [1, {}, [], null], "b":"\u00e9\/\n"})", "{\n  \"a\": [\n\ttrue\n  ]\n}"},
      {"", "01", "1.", "[1,]", "{\"a\"}", "\"\n\"", R"("\ud800")", R"("\x")", "\"\xC0\x80\"",
       "\"\xED\xA0\x80\"", "1 "});
}

TEST(Schema, PropertiesComeInTheirOrderAndOthersOnlyIfAskedFor) {
  expect_language(R"({"properties": {"z": {}, "m": {}, "a": {}}, "required": ["m"]})",
                  {R"({"m":1})", R"({"z":1,"m":1})", R"({"m":1,"a":1})"},
                  {"{}", R"({"m":1,"z":1})", R"({"m":1,"m":1})", R"({"m":1,"x":1})", "1"});
  expect_language(
      R"({"properties": {"ab": {"const": 1}, "aé": false}, "additionalProperties": {"const": 2}})",
      {"{}", R"({"ab":1,"a":2,"abc":2,"":2,"aè":2})"}, {R"({"ab":2})", R"({"a\u0062":2})", R"({"aé":2})"});
}

TEST(Schema, CountsItemsAndCharacters) {
  expect_language(
      R"({"items": [{"const": 1}], "additionalItems": {"const": 2}, "minItems": 2, "maxItems": 3})",
      {"[1,2]", "[1, 2, 2]"}, {"[]", "[1]", "[2,2]", "[1,2,2,2]"});
  expect_language(R"({"maxItems": 0})", {"[]"}, {"[1]"});
  expect_language(R"({"minLength": 2, "maxLength": 2})", {R"("😀\n")"}, {R"("é")", R"("abc")"});
  // Long enough for the matcher to forget its states many times.
  Judge judge(R"({"items": {"maxLength": 20000}})");
  EXPECT_TRUE(judge.takes("[\"" + std::string(20000, 'a') + "\"]"));
  EXPECT_FALSE(judge.takes("[\"" + std::string(20001, 'a') + "\"]"));
}

TEST(Schema, TakesExactlyTheNumbersOfARange) {
  std::mt19937 random(1);
  for (int round = 0; round < 24; ++round) {
    const int scale = round % 2 == 0 ? 1 : 100;
    const int low = static_cast<int>(random() % 1500) - 1100;
    const int high = low + 2 + static_cast<int>(random() % 1100);
    const bool is_open = round % 4 < 2;
    const auto spelled = [&](int value) { return fmt::format("{}", static_cast<double>(value) / scale); };
    Judge judge(fmt::format(R"({{"type": "{}", "{}": {}, "{}": {}}})", scale == 1 ? "integer" : "number",
                            is_open ? "exclusiveMinimum" : "minimum", spelled(low),
                            is_open ? "exclusiveMaximum" : "maximum", spelled(high)));
    for (int value = -1200; value <= 1600; ++value) {
      const bool is_inside = is_open ? value > low && value < high : value >= low && value <= high;
      ASSERT_EQ(judge.takes(spelled(value)), is_inside) << spelled(value) << " in " << low << " to " << high;
    }
  }
}

TEST(Schema, TakesExactlyTheCharactersOfAClass) {
  for (const auto& [first, last] :
       {std::pair<char32_t, char32_t>{0x7F, 0x841}, {0xFC1, 0xE040}, {0xFFFE, 0x41001}}) {
    std::string schema = R"({"pattern": "^[)";
    text::append_utf8(first, schema);
    text::append_utf8(last, schema += '-');
    Judge judge(schema + R"(]$"})");
    for (char32_t code = 0x60; code < 0x42000; code += code < 0x11000 ? 1 : 63) {
      if (code >= 0xD800 && code <= 0xDFFF) continue;
      std::string string = "\"";
      text::append_utf8(code, string);
      ASSERT_EQ(judge.takes(string + "\""), code >= first && code <= last) << static_cast<unsigned>(code);
    }
  }
}

TEST(Schema, FollowsPatternsAndFormats) {
  expect_language(R"({"pattern": "\\.(c|h)p{2}?$|^a{,}"})", {R"("x.cpp")", R"("a{,}z")"},
                  {R"("x.cppz")", R"("a")"});
  expect_language(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")", R"("1999-12-31")"},
                  {R"("2100-02-29")", R"("2023-04-31")"});
  expect_language(R"({"pattern": "^a+$", "minLength": 2, "maxLength": 3})", {R"("aa")", R"("aaa")"},
                  {R"("a")", R"("aaaa")"});
  expect_language(R"({"format": "duration"})", {R"("P1Y2M")", R"("PT5M")", R"("P3DT1H")"},
                  {R"("P")", R"("P1H")"});
  EXPECT_TRUE(Judge(R"({"pattern": "(\\S+\\s*){1,5000}"})").takes('"' + std::string(3000, 'a') + '"'));
  expect_language(R"({"format": "uri"})", {R"("https://example.org/a%20b?c=d")"}, {R"("example")"});
}

TEST(Schema, TakesTheSpellingsOfFreeModels) {
  expect_language(
      R"({"properties": {"é": {"enum": ["😀", [1, 2]]}, "b": {"format": "path", "contentMediaType": "x"}}})",
      {R"({"\u00E9" : "\ud83d\ude00" , "b": "\ud83d\ude00"})", "{\r\n\r\n  \"é\": [ 1,\n2 ]\n}", "{ }"},
      {R"({"é": "\ud83d"})"});
}

TEST(Schema, TakesExactlyTheMultiples) {
  for (const int step : {1, 5, 7, 25, 100, 1024}) {
    Judge integers(fmt::format(R"({{"type": "integer", "multipleOf": {}}})", step));
    Judge hundredths(
        fmt::format(R"({{"multipleOf": {}, "minimum": -10.5, "exclusiveMaximum": 20.48}})", step / 100.0));
    for (int value = -1200; value <= 2100; ++value) {
      ASSERT_EQ(integers.takes(std::to_string(value)), value % step == 0) << value << " by " << step;
      ASSERT_EQ(hundredths.takes(fmt::format("{}", value / 100.0)),
                value % step == 0 && value >= -1050 && value < 2048)
          << value << " by " << step;
    }
  }
}

TEST(Schema, CountsPropertiesAndKeepsListedItemsApart) {
  expect_language(
      R"({"properties": {"a": {}, "b": {}, "c": {}}, "required": ["c"], "minProperties": 2, "maxProperties": 2})",
      {R"({"a":1,"c":1})", R"({"c":1,"b":1})"},
      {R"({"c":1})", R"({"a":1,"b":1})", R"({"a":1,"b":1,"c":1})", R"({"c":1,"c":1})"});
  expect_language(R"({"items": {"type": "integer", "minimum": 1, "maximum": 3}, "uniqueItems": true})",
                  {"[]", "[3, 1, 2]"}, {"[1, 2, 1]", "[4]"});
}

TEST(Gbnf, FollowsItsRules) {
  expect_language(
      "root ::= item (\", \" item){0,2} # A comment.\nitem ::= [^,\\x00-\\u0060]+ |\n \"(\" root \")\" | "
      "\"\\n\" .?\n",
      {"a", "é, (b, c), \n", "\nA"}, {"", "A", "a, a, a, a", "(a"});
}

TEST(Gbnf, NamesWhatItRefuses) {
  for (const auto& [source, code, word] :
       std::initializer_list<std::tuple<const char*, StatusCode, const char*>>{
           {"a ::= \"a\"", kInvalidArgument, "'root'"},
           {"root ::= a\n\na ::= (\"a\"", kInvalidArgument, "line 3"},
           {"root ::= [a", kInvalidArgument, "no end"},
           {"root ::= \"a\"? b\nb ::= root \"b\" | \"c\"", kUnsupported, "left recursion"},
           {"root ::= <[1]>", kUnsupported, "tokens"}})
    EXPECT_TRUE(fails_with(Grammar::from_gbnf(source), code, {word})) << source;
}

TEST(Schema, LeavesOutBranchesThatCannotEnd) {
  const Grammar grammar = must(Grammar::from_json_schema(
      R"({"anyOf": [{"const": 1}, {"$ref": "#/$defs/a"}], "$defs": {"a": {"items": {"$ref": "#/$defs/a"}, "minItems": 1}}})"));
  grammar::Matcher matcher(grammar::Rules::of(grammar));
  EXPECT_EQ(matcher.next(matcher.start(), "["), grammar::Matcher::kDead);
}

TEST(Schema, NamesWhatItRefuses) {
  for (const auto& [schema, code, word] :
       std::initializer_list<std::tuple<const char*, StatusCode, const char*>>{
           {R"({"items": {"uniqueItems": true}})", kUnsupported, "'uniqueItems'"},
           {R"({"anyOf": [{"contains": {}}]})", kUnsupported, "'contains'"},
           {R"({"multipleOf": 1000003})", kUnsupported, "'multipleOf'"},
           {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", kUnsupported, "'oneOf'"},
           {R"json({"pattern": "(?=a)"})json", kUnsupported, "(?="},
           {R"({"pattern": "^aaaa$", "maxLength": 3})", kUnsupported, "'maxLength'"},
           {R"({"$ref": "other.json"})", kUnsupported, "'$ref'"},
           {R"({"pattern": "[a"})", kInvalidArgument, "regular expression"},
           {R"({"$ref": "#/absent"})", kInvalidArgument, "nowhere"},
           {R"({"anyOf": [{"$ref": "#"}]})", kInvalidArgument, "circle"},
           {R"({"type": "text"})", kInvalidArgument, "'type'"},
           {R"({"properties": {"a": 1}})", kInvalidArgument, "a schema must be"},
           {R"({"minimum": 2, "maximum": 1})", kInvalidArgument, "no value"},
           {"{", kInvalidArgument, "truncated"}})
    EXPECT_TRUE(fails_with(Grammar::from_json_schema(schema), code, {word})) << schema;
}

TEST(Schema, TakesALargeOneAndRefusesAnExplosion) {
  std::string properties = R"("last": {})";
  std::string disjunctions = "{}";
  for (int i = 0; i < 5000; ++i) properties += fmt::format(R"(, "property_{}": {{"type": "string"}})", i);
  for (int i = 0; i < 60; ++i) disjunctions += R"(, {"anyOf": [{"type": "null"}, {"const": null}]})";
  EXPECT_TRUE(
      Judge("{\"properties\": {" + properties + "}}").takes(R"({"property_7": "", "property_4999": ""})"));
  EXPECT_TRUE(fails_with(Grammar::from_json_schema("{\"allOf\": [" + disjunctions + "]}"), kOutOfRange,
                         {"too complex"}));
}

}  // namespace
}  // namespace keel::test
