#include "os/disk_store.h"

#include <chrono>
#include <filesystem>

#include "base/strings.h"
#include "os/files.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::test {
namespace {

/// A store with keys of one byte, and room for four small entries.
class DiskStoreTest : public ::testing::Test {
 protected:
  static constexpr std::size_t kBlock = 4096;

  void put(std::string_view key, std::string_view bytes) {
    must(store.put(key, std::as_bytes(std::span(bytes))));
  }
  void age(std::string_view name, int minutes) const {
    std::filesystem::last_write_time(
        folder / name, std::filesystem::file_time_type::clock::now() - std::chrono::minutes(minutes));
  }
  std::string names() const { return join(must(list_folder(folder.path())), " "); }

  const TempDir folder;
  DiskStore store{folder.path(), 1, 4 * kBlock};
};

TEST_F(DiskStoreTest, AddsReplacesAndRemovesEntries) {
  EXPECT_EQ(store.get("\xF0", kBlock), std::nullopt);
  put("\xF0", "first");
  put("\xF0", "second");
  EXPECT_EQ(names(), "f0");
  EXPECT_EQ(store.get("\xF0", 6), "second");
  EXPECT_EQ(store.get("\xF0", 5), std::nullopt);
  store.remove("\xF0");
  EXPECT_EQ(names(), "");
}

TEST_F(DiskStoreTest, EvictsTheLeastRecentlyUsed) {
  for (const char* key : {"a", "b", "c", "d"}) put(key, key);
  int minutes = 4;
  for (const char* name : {"61", "62", "63", "64"}) age(name, minutes--);
  EXPECT_EQ(store.get("a", kBlock), "a");
  put("e", "e");
  EXPECT_EQ(names(), "61 63 64 65");
}

TEST_F(DiskStoreTest, AnEntryBeyondTheCapacityEvictsNothing) {
  put("a", "a");
  put("b", std::string(4 * kBlock + 1, 'b'));
  EXPECT_EQ(names(), "61");
}

TEST_F(DiskStoreTest, RemovesAbandonedTemporaryFilesAndNoForeignOnes) {
  for (const char* name : {"61.1-0.tmp", "6161", "notes.tmp"}) {
    folder.write(name, std::string(5 * kBlock, 'x'));
    age(name, 60);
  }
  folder.write("62.1-0.tmp", "being written");
  put("c", "c");
  EXPECT_EQ(names(), "6161 62.1-0.tmp 63 notes.tmp");
}

}  // namespace
}  // namespace keel::test
