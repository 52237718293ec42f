#include "os/digest.h"

#include "base/strings.h"
#include "support/status_checks.h"

namespace keel::test {
namespace {

std::string digest_in_pieces(Hasher::Algorithm algorithm, std::initializer_list<std::string_view> pieces) {
  Hasher hasher = must(Hasher::start(algorithm));
  for (const std::string_view piece : pieces) must(hasher.update(std::as_bytes(std::span(piece))));
  return to_hex(must(hasher.finish()));
}

TEST(Digests, MatchTheStandardsExamplesHoweverTheBytesAreCut) {
  EXPECT_EQ(to_hex(must(sha256({}))), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(digest_in_pieces(Hasher::Algorithm::kSha256, {"a", "", "bc"}),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(digest_in_pieces(Hasher::Algorithm::kSha1, {"ab", "c"}),
            "a9993e364706816aba3e25717850c26c9cd0d89d");
}

}  // namespace
}  // namespace keel::test
