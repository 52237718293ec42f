#include "base/utf8.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "os/text_file.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::text {
namespace {

using namespace std::string_literals;
using test::fails_with;
using test::must;

std::string streamed(const std::vector<std::string>& pieces) {
  Utf8Stream stream;
  std::string text;
  for (const std::string& piece : pieces) text += stream.push(piece);
  return text += stream.finish();
}

TEST(Utf8, EveryCodePointRoundTrips) {
  for (char32_t code_point = 0; code_point <= 0x10FFFF; code_point += code_point == 0xD7FF ? 0x801 : 1) {
    std::string text;
    append_utf8(code_point, text);
    const Utf8Character character = first_character(text);
    ASSERT_TRUE(character.valid() && character.length == text.size() && character.code_point == code_point)
        << static_cast<unsigned>(code_point);
  }
}

TEST(Utf8Stream, HoldsBackAnUnfinishedCharacter) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\xA6"), "");
  EXPECT_EQ(stream.push("\x99!\xE2"), "🦙!");
  EXPECT_EQ(stream.finish(), "�");
  EXPECT_EQ(stream.finish(), "");
}

TEST(Utf8Stream, ReplacesDamageAsTheUnicodeStandardRecommends) {
  EXPECT_EQ(streamed({"\xC0\xAF"}), "��");            // Overlong.
  EXPECT_EQ(streamed({"\xED\xA0\x80"}), "���");       // A surrogate.
  EXPECT_EQ(streamed({"\xF4\x90\x80\x80"}), "����");  // Beyond U+10FFFF.
  EXPECT_EQ(streamed({"\xE2\x82", "x"}), "�x");
}

TEST(Utf8Stream, IsValidWhereverThePiecesEnd) {
  EXPECT_TRUE(rc::check([](const std::vector<std::string>& pieces) {
    std::string whole;
    for (const std::string& piece : pieces) whole += piece;
    const std::string text = streamed(pieces);
    RC_ASSERT(valid_utf8_prefix(text) == text.size());
    RC_ASSERT(text == streamed({whole}));
  }));
}

TEST(TextFile, GivesTheSameTextHoweverItWasSaved) {
  for (const std::string& saved : {
           "é\n🦙"s,
           "é\r🦙"s,
           "\xEF\xBB\xBFé\r\n🦙"s,
           "\xFF\xFE\xE9\0\r\0\n\0\x3E\xD8\x99\xDD"s,
           "\xFE\xFF\0\xE9\0\n\xD8\x3E\xDD\x99"s,
           "\xFF\xFE\0\0\xE9\0\0\0\n\0\0\0\x99\xF9\x01\0"s,
           "\0\0\xFE\xFF\0\0\0\xE9\0\0\0\n\0\x01\xF9\x99"s,
       }) {
    EXPECT_EQ(must(decode_text_file(saved)), "é\n🦙");
  }
  EXPECT_EQ(must(decode_text_file("a\rb\nc\r")), "a\rb\nc\r");
}

TEST(TextFile, NamesTheLineThatIsNotText) {
  EXPECT_TRUE(fails_with(decode_text_file("a\r\nK\xF6ln"), StatusCode::kBadData, {"line 2", "UTF-8"}));
  EXPECT_TRUE(fails_with(decode_text_file("\xFF\xFEx"), StatusCode::kBadData, {"line 1", "UTF-16"}));
  EXPECT_TRUE(
      fails_with(decode_text_file("\xFF\xFE\n\0\x3E\xD8"s), StatusCode::kBadData, {"line 2", "UTF-16"}));
  EXPECT_TRUE(fails_with(decode_text_file("H\0i\0!\0"s), StatusCode::kBadData, {"no byte-order mark"}));
}

TEST(TextFile, APromptLosesOneFinalNewline) {
  const test::TempDir folder;
  EXPECT_EQ(must(read_prompt_file(folder.write("two", "Hi\r\n\r\n"))), "Hi\n");
  EXPECT_EQ(must(read_prompt_file(folder.write("empty", ""))), "");
  EXPECT_TRUE(fails_with(read_prompt_file(folder / "absent"), StatusCode::kNotFound, {"absent"}));
}

}  // namespace
}  // namespace keel::text
