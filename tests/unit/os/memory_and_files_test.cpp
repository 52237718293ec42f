#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "os/files.h"
#include "os/mapped_file.h"
#include "os/pages.h"
#include "support/sanitizers.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel {
namespace {

namespace fs = std::filesystem;
using test::fails_with;
using test::is_ok;
using test::must;

std::size_t count_of(const HostBuffer& buffer, char letter) {
  return static_cast<std::size_t>(
      std::count(buffer.bytes().begin(), buffer.bytes().end(), static_cast<std::byte>(letter)));
}

std::ptrdiff_t files_in(const test::TempDir& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

TEST(HostBuffer, IsZeroedAlignedAndSeparateAtEverySize) {
  std::vector<HostBuffer> buffers;
  for (const std::size_t size : {0, 1, 32768, 32769, 100001, 100001, 5 << 20}) {
    const HostBuffer buffer = buffers.emplace_back(must(HostBuffer::allocate(size)));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 64, 0U);
    EXPECT_EQ(count_of(buffer, 0), size);
    std::fill_n(buffer.mutable_data(), size, std::byte{'x'});
  }
  buffers.erase(buffers.begin() + 4);
  for (const HostBuffer& buffer : buffers) EXPECT_EQ(count_of(buffer, 'x'), buffer.size());
}

TEST(HostBuffer, AHoleThatTheKernelRefilledGoesBackWithItsNeighbour) {
  if (test::kSanitized) GTEST_SKIP() << "the sanitizers keep buffers of this size on the heap";
  std::vector<HostBuffer> row;  // Three in a row, in one slab.
  while (row.size() < 3) {
    const HostBuffer next = must(HostBuffer::allocate(2 * kHugePage));
    if (!row.empty() && row.back().data() + 2 * kHugePage != next.data()) row.clear();
    row.push_back(next);
  }
  std::byte* hole = row[0].mutable_data() + kHugePage;
  const auto is_resident = [&] {
    unsigned char state = 0;
    EXPECT_EQ(mincore(hole, 1, &state), 0);
    return (state & 1) != 0;
  };
  row[0] = {};
  *hole = std::byte{1};
  EXPECT_TRUE(is_resident());
  row[1] = {};
  EXPECT_FALSE(is_resident());
}

TEST(HostBuffer, RefusesWhatTheSystemCannotGive) {
  for (const std::size_t size : {std::size_t{1} << 55, ~std::size_t{0}}) {
    EXPECT_TRUE(fails_with(HostBuffer::allocate(size), StatusCode::kOutOfMemory, {"out of memory"}));
  }
}

TEST(HostBuffer, ASliceStaysInsideAndOutlivesItsParent) {
  const HostBuffer part = must(HostBuffer::allocate(10)).slice(7, 100);
  EXPECT_EQ(count_of(part, 0), 3U);
  EXPECT_EQ(part.slice(4, 1).size(), 0U);
}

TEST(MappedFile, IsReadOnlyAndSurvivesEviction) {
  const test::TempDir folder;
  const HostBuffer bytes = must(MappedFile::open(folder.write("a", std::string(20000, 'a')))).buffer();
  EXPECT_EQ(bytes.mutable_data(), nullptr);
  bytes.slice(5000, 9000).evict();
  EXPECT_EQ(count_of(bytes, 'a'), 20000U);
}

TEST(HostBuffer, IsEmptyOnceMovedFrom) {
  std::vector<HostBuffer> buffers = {must(HostBuffer::allocate(10))};
  const HostBuffer taken = std::move(buffers[0]);
  EXPECT_EQ(taken.size(), 10U);
  EXPECT_EQ(buffers[0].size(), 0U);
  EXPECT_EQ(buffers[0].data(), nullptr);
}

TEST(ListFolder, SortsTheNames) {
  const test::TempDir folder;
  for (const char* name : {"b", "c/d", ".a"}) folder.write(name, "");
  EXPECT_EQ(must(list_folder(folder.path())), (std::vector<std::string>{".a", "b", "c"}));
  EXPECT_TRUE(fails_with(list_folder(folder / "absent"), StatusCode::kNotFound, {"absent"}));
}

TEST(MappedFile, RefusesWhatIsNotAFile) {
  const test::TempDir folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(fails_with(MappedFile::open(folder / "pipe"), StatusCode::kIoError, {"pipe"}));
  EXPECT_TRUE(fails_with(MappedFile::open(folder.path()), StatusCode::kIoError, {"folder"}));
  EXPECT_TRUE(fails_with(MappedFile::open(folder / "absent"), StatusCode::kNotFound, {"absent"}));
  EXPECT_EQ(must(MappedFile::open(folder.write("empty", ""))).buffer().size(), 0U);
}

TEST(MappedFile, ReadsZerosAndReportsATruncation) {
  const test::TempDir folder;
  const MappedFile file = must(MappedFile::open(folder.write("a", std::string(1 << 20, 'a'))));
  EXPECT_TRUE(is_ok(file.verify()));
  fs::resize_file(file.path(), 100);
  EXPECT_EQ(count_of(file.buffer(), 'a'), 100U);
  EXPECT_TRUE(fails_with(file.verify(), StatusCode::kBadData, {"truncated", "1048576", "100"}));
}

TEST(MappedFile, NoticesARewriteButNotAReplacement) {
  const test::TempDir folder;
  const MappedFile replaced = must(MappedFile::open(folder.write("a", "old")));
  fs::rename(folder.write("b", "new"), folder / "a");
  EXPECT_TRUE(is_ok(replaced.verify()));

  fs::last_write_time(folder / "a", fs::file_time_type::clock::now() - std::chrono::hours(1));
  const MappedFile rewritten = must(MappedFile::open(folder / "a"));
  folder.write("a", "newer");
  EXPECT_TRUE(fails_with(rewritten.verify(), StatusCode::kBadData, {"rewritten"}));
}

TEST(MappedFileDeathTest, LeavesOtherBusErrorsToTheProgram) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fault_elsewhere = [] {
    std::signal(SIGBUS, [](int) { _exit(7); });
    const MappedFile file = must(MappedFile::open("/proc/self/exe"));
    const void* beyond_the_end = mmap(nullptr, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    _exit(*static_cast<const volatile char*>(beyond_the_end));
  };
  EXPECT_EXIT(fault_elsewhere(), testing::ExitedWithCode(7), "");
}

TEST(ReadFile, StopsAtItsLimitEvenWithoutASize) {
  const test::TempDir folder;
  EXPECT_EQ(must(read_file(folder.write("a", "four"), 4)), "four");
  EXPECT_TRUE(fails_with(read_file(folder / "a", 3), StatusCode::kOutOfRange, {"limit"}));
  EXPECT_TRUE(fails_with(read_file("/dev/zero", 1 << 20), StatusCode::kOutOfRange, {"1.0 MiB"}));
}

TEST(OutputFile, AppearsWholeOrNotAtAll) {
  const test::TempDir folder;
  folder.write("a", "old");
  must(must(OutputFile::create(folder / "a")).write("abandoned"));
  EXPECT_EQ(must(read_file(folder / "a", 100)), "old");
  EXPECT_EQ(files_in(folder), 1);

  fs::create_symlink("a", folder / "link");
  OutputFile file = must(OutputFile::create(folder / "link"));
  must(file.reserve(1000));
  must(file.write("new"));
  must(file.commit());
  EXPECT_EQ(must(read_file(folder / "a", 100)), "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(files_in(folder), 2);
}

TEST(OutputFile, NamesAFullDisk) {
  EXPECT_TRUE(
      fails_with(must(OutputFile::create("/dev/full")).write("x"), StatusCode::kIoError, {"disk is full"}));
}

}  // namespace
}  // namespace keel
