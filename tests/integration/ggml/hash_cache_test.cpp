// The cache of large writes, which a client names by their hashes.

#include "rpc/ggml/hash_cache.h"

#include <fstream>

#include "base/hash.h"
#include "client.h"
#include "rpc/ggml/session.h"
#include "support/cli_fixture.h"

namespace keel::test::ggml {
namespace {

using worker::ggml::HashCache;

constexpr std::uint32_t kValues = 11 << 18;

std::string large(float value) { return bytes_in(std::vector(kValues, value)); }

std::string offer(float value, const Tensor& to) {
  return to.record() + packed(std::uint64_t{0}, stable_hash(large(value)));
}

TEST(GgmlCache, ServesOnlyWhatFitsAndIsIntact) {
  const TempDir folder;
  const Worker worker("cpu", {.cache_folder = folder.path(), .cache_bytes = 20 << 20});
  const Client client(worker.address());
  const Buffer buffer = client.allocate(32 << 20);
  const Tensor target = buffer.at(16 << 20, {kValues, 1, 1, 1});
  const auto has = [&](float value, const Tensor& to) {
    return client.call(kSetByHash, offer(value, to)) == "\1";
  };
  EXPECT_FALSE(has(1, target));
  client.set(buffer.at(0, target.sizes), std::vector(kValues, 1.0F));
  EXPECT_FALSE(has(1, buffer.at(16 << 20, {kValues - 1, 1, 1, 1})));
  EXPECT_TRUE(has(1, target));
  EXPECT_TRUE(client.get(target) == std::vector(kValues, 1.0F));

  client.set(target, std::vector(kValues, 2.0F));
  EXPECT_FALSE(has(1, target));
  const std::vector<std::string> entries = must(list_folder(folder / "ggml-2"));
  ASSERT_EQ(entries.size(), 1);
  std::fstream(folder / ("ggml-2/" + entries[0]), std::ios::in | std::ios::out) << "damage";
  EXPECT_FALSE(has(2, target));
}

TEST(GgmlCache, InDialect10InvitesHashesAndKeepsOnlyWhatItIsTold) {
  const TempDir folder;
  const Worker worker("cpu", {.cache_folder = folder.path()}, "ggml");
  const Client client(worker.address(), false);
  EXPECT_EQ(client.call(kHello, std::string(24, '\0'))[3], 1);
  const Tensor target = client.allocate(16 << 20).at(0, {kValues, 1, 1, 1});
  for (const char keeps : {'\0', '\1'}) {
    client.call(kSet, target.record() + packed(keeps, std::uint64_t{0}) + large(1));
    EXPECT_EQ(client.call(kSetByHash, offer(1, target)), packed(keeps));
  }
}

/// A connection whose requests are all known in advance.
struct Script final : worker::ggml::Channel {
  explicit Script(std::string bytes) : requests(std::move(bytes)) {}

  Status read(std::span<std::byte> bytes, bool /*starts_request*/) override {
    if (bytes.size() > requests.size()) return {StatusCode::kUnavailable, "the script has ended"};
    std::ranges::copy(std::as_bytes(std::span(requests).first(bytes.size())), bytes.begin());
    requests.erase(0, bytes.size());
    return {};
  }
  Status write(std::span<const std::byte> bytes) override {
    last_response.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return {};
  }
  bool has_ended() const override { return false; }

  std::string requests;
  std::string last_response;
};

TEST(GgmlCache, KeepsClientsApartByTheirAddresses) {
  const TempDir folder;
  const Worker owner;
  const worker::DeviceOpener open = [&] { return owner.device(); };
  worker::ggml::Service service({.devices = {open}, .cache_folder = folder.path()},
                                must(worker::ggml::Dialect::named("ggml-4.0.0")), open);
  const Tensor target = Buffer{1, std::uint64_t{1} << 40}.at(0, {kValues, 1, 1, 1});
  const auto last_byte = [&](const std::string& client, const std::string& request) {
    Script script(framed(kHello, std::string(24, '\0')) +
                  framed(kAllocate, packed(0, std::uint64_t{16} << 20)) + request);
    must(worker::ggml::Session(service, script, client).serve());
    return script.last_response.back();
  };
  last_byte("192.0.2.1", framed(kSet, target.record() + packed(std::uint64_t{0}) + large(1)));
  EXPECT_EQ(last_byte("192.0.2.1", framed(kSetByHash, offer(1, target))), 1);
  EXPECT_EQ(last_byte("192.0.2.10", framed(kSetByHash, offer(1, target))), 0);
}

// Users have files of these formats, so they must not change.
TEST(GgmlCache, OpensEntriesOfBothFormats) {
  const std::string bytes = "ab";
  constexpr std::uint64_t kHash = 0x089c4407b545986a;
  const std::string second = "ggml-2/089c4407b545986a3a3a31" + std::string(90, '0');
  const TempDir folder;
  folder.write("first/ggml-1/089c4407b545986a", bytes);
  folder.write("second/" + second, bytes);
  EXPECT_EQ(HashCache(folder / "first", 1 << 20).find("::1", kHash, 2), bytes);
  EXPECT_EQ(HashCache(folder / "second", 1 << 20).find("::1", kHash, 2), bytes);

  HashCache(folder / "fresh", 1 << 20).add("::1", std::as_bytes(std::span(bytes)));
  EXPECT_EQ(contents_of(folder / ("fresh/" + second)), bytes);
  EXPECT_FALSE(is_folder(folder / "fresh/ggml-1"));
}

TEST(GgmlCache, BothFormatsTogetherStayWithinTheCapacity) {
  const std::string old(1 << 20, 'o');
  const TempDir folder;
  folder.write(fmt::format("ggml-1/{:016x}", stable_hash(old)), old);
  HashCache cache(folder.path(), 5 << 19);
  for (const char letter : {'a', 'b'}) {
    EXPECT_TRUE(cache.find("::1", stable_hash(old), old.size()));
    const std::string bytes(1 << 20, letter);
    cache.add("::1", std::as_bytes(std::span(bytes)));
  }
  EXPECT_FALSE(cache.find("::1", stable_hash(old), old.size()));
  EXPECT_EQ(must(list_folder(folder / "ggml-2")).size(), 2);
}

}  // namespace
}  // namespace keel::test::ggml
