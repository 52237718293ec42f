// A worker's weight cache.

#include <algorithm>
#include <fstream>
#include <thread>

#include "os/mapped_file.h"
#include "relay.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

namespace fs = std::filesystem;

class Caching : public CliTest {
 protected:
  /// Some matrices take several pieces.
  const ModelSpec usual_spec{.layers = 2, .hidden_size = 256, .ffn_size = 1280};

  Caching() { save(usual_spec); }

  void save(const ModelSpec& spec) {
    write_model(model, spec);
    // Nothing is remembered of a file that changed within the last tick of the file system's clock.
    while (must(MappedFile::open(model)).identity().empty())
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }

  struct Load {
    double share_sent = 0;  ///< Of the file's size.
    bool hashed = false;
  };
  /// Also checks the logits.
  Load load_on(const WorkerProcess& worker) const {
    const Relay relay(worker.port());
    const std::string out = folder / "remote.npy";
    const Outcome outcome = keel(on_model("logits -v -p cached --out", {out, "--rpc", relay.address()}),
                                 {.environment = {{"XDG_CACHE_HOME", folder / "client"}}});
    EXPECT_TRUE(exits_with(outcome, 0));
    logits("-p cached --device cpu");
    EXPECT_TRUE(contents_of(out) == contents_of(folder / "logits.npy"));
    return {static_cast<double>(relay.bytes(Relay::kToWorker)) / fs::file_size(model),
            contains(outcome.err, "hashing blk.")};
  }

  /// The largest first.
  std::vector<fs::path> entries() const {
    std::vector<fs::path> paths(fs::directory_iterator(cache + "/v1"), {});
    std::ranges::sort(paths, std::greater(), [](const fs::path& path) { return fs::file_size(path); });
    return paths;
  }
  std::uintmax_t cached_bytes() const {
    std::uintmax_t total = 0;
    for (const fs::path& entry : entries()) total += fs::file_size(entry);
    return total;
  }

  const std::string cache = folder / "cache";
};

TEST_F(Caching, ASecondLoadSendsUnderOnePercentAndHashesNothing) {
  const Load first = load_on(WorkerProcess("--device cpu --cache", {cache}));
  EXPECT_GT(first.share_sent, 0.99);
  EXPECT_TRUE(first.hashed);
  const std::size_t count = entries().size();
  const Load second = load_on(WorkerProcess("--device cpu --cache", {cache}));
  EXPECT_LT(second.share_sent, 0.01);
  EXPECT_FALSE(second.hashed);
  EXPECT_EQ(entries().size(), count);
  EXPECT_LE(cached_bytes(), fs::file_size(model));
}

TEST_F(Caching, AFileThatChangesInPlaceIsHashedAgain) {
  const WorkerProcess worker("--device cpu --cache", {cache});
  load_on(worker);
  const fs::file_time_type time = fs::last_write_time(model);
  const std::string zeros(4096, '\0');
  std::fstream(model, std::ios::in | std::ios::out).seekp(fs::file_size(model) / 2 & ~63U) << zeros;
  fs::last_write_time(model, time);
  const Load load = load_on(worker);
  EXPECT_TRUE(load.hashed);
  EXPECT_LT(load.share_sent, 0.25);
}

TEST_F(Caching, DamagedEntriesAreSentAgain) {
  const WorkerProcess worker("--device cpu --cache", {cache});
  load_on(worker);
  const std::vector<fs::path> paths = entries();
  const double damaged = 3.0 * fs::file_size(paths[0]) / fs::file_size(model);
  std::fstream(paths[0], std::ios::in | std::ios::out).seekp(1000) << "damage";
  fs::resize_file(paths[1], 100);
  fs::remove(paths[2]);
  EXPECT_NEAR(load_on(worker).share_sent, damaged, 0.01);
  EXPECT_TRUE(worker.logs("damaged cache entry", 2));
  EXPECT_LT(load_on(worker).share_sent, 0.01);
}

TEST_F(Caching, ItsFolderCanBeDeletedMeanwhile) {
  const WorkerProcess worker("--device cpu --cache", {cache});
  load_on(worker);
  fs::remove_all(cache);
  EXPECT_GT(load_on(worker).share_sent, 0.99);
  EXPECT_LT(load_on(worker).share_sent, 0.01);
}

TEST_F(Caching, ItStaysWithinItsCapAndKeepsTheNewest) {
  const WorkerProcess worker("--device cpu --cache-size 14M --cache", {cache});
  for (const std::uint64_t seed : {1, 2, 3}) {
    ModelSpec spec = usual_spec;
    spec.seed = seed;
    save(spec);
    EXPECT_GT(load_on(worker).share_sent, 0.99);
    EXPECT_LE(cached_bytes(), 14U << 20);
  }
  EXPECT_LT(load_on(worker).share_sent, 0.01);
}

TEST_F(Caching, ADiskThatTakesNothingOnlyTurnsItOff) {
  const WorkerProcess full("--device cpu --cache", {cache}, {.limits = {{RLIMIT_FSIZE, 100'000}}});
  EXPECT_GT(load_on(full).share_sent, 0.99);
  EXPECT_TRUE(full.logs("caching is off"));
  for (const fs::path& entry : entries()) EXPECT_EQ(entry.filename().string().size(), 64U) << entry;

  const WorkerProcess homeless("--device cpu --cache", {model + "/below a file"});
  EXPECT_GT(load_on(homeless).share_sent, 0.99);
  EXPECT_TRUE(homeless.logs("caching is off"));
}

TEST_F(Caching, PreloadingSparesTheFirstUpload) {
  fs::copy_file(model, folder / "copy.gguf");
  EXPECT_LT(
      load_on(WorkerProcess("--device cpu --preload", {folder / "copy.gguf", "--cache", cache})).share_sent,
      0.01);
  EXPECT_TRUE(exits_with(keel(words("worker --listen 127.0.0.1:0 --preload", {folder / "absent.gguf"})), 1,
                         {"absent.gguf"}));
}

}  // namespace
}  // namespace keel::test
