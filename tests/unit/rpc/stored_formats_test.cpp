// The files of format v1, byte for byte as docs/worker-protocol.md defines them. Users have such files.

#include "backends/remote/digest_cache.h"
#include "os/files.h"
#include "rpc/worker/weight_cache.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::test {
namespace {

std::string from_hex(std::string_view hex) {
  std::string bytes;
  for (; !hex.empty(); hex.remove_prefix(2))
    bytes += static_cast<char>(std::stoi(std::string(hex.substr(0, 2)), nullptr, 16));
  return bytes;
}

TEST(StoredFormats, AWeightsPieceIsNamedByItsSha256) {
  const std::string piece = "abc";
  const std::string name = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
  const TempDir folder;
  folder.write("stored/v1/" + name, piece);
  worker::WeightCache stored(folder / "stored", 1 << 20);
  must(stored.prepare());
  EXPECT_EQ(stored.find(from_hex(name)), piece);

  worker::WeightCache(folder / "fresh", 1 << 20).add(std::as_bytes(std::span(piece)));
  EXPECT_EQ(must(read_file(folder / ("fresh/v1/" + name), 100)), piece);
}

TEST(StoredFormats, AClientsDigestsAreNamedByTheirSubjectAndEndInAChecksum) {
  // The SHA-256 of "subject", and that of "subjectDIGESTS".
  const std::string name = "a9491f4c1bf7b0cffbadcba2db8f028e4b3f2867cb59e1f3a0bc1968f3c51242";
  const std::string entry =
      "DIGESTS" + from_hex("cc5a18326b2038d1dccbf408d0fb9a0d78a09102e716901cf93e367c3ffd32c8");
  const TempDir folder;
  folder.write("stored/" + name, entry);
  EXPECT_EQ(remote::DigestCache(folder / "stored").find("subject"), "DIGESTS");

  remote::DigestCache(folder / "fresh").add("subject", "DIGESTS");
  EXPECT_EQ(must(read_file(folder / ("fresh/" + name), 100)), entry);
}

}  // namespace
}  // namespace keel::test
