#include "os/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "base/checked.h"
#include "base/no_destructor.h"

namespace keel {
namespace {

constexpr std::size_t kSlabBytes = 16 * kHugePage;
constexpr std::size_t kLargestSlabPiece = kSlabBytes / 8;
constexpr std::size_t kLargestRequest = std::size_t{1} << 56;

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kLargestHeapBlock = std::size_t{1} << 28;  // Only the heap has red zones.
#else
constexpr std::size_t kLargestHeapBlock = std::size_t{32} << 10;
#endif

class HeapBlock final : public HostBuffer::Owner {
 public:
  explicit HeapBlock(std::size_t size) {
    if (posix_memalign(&data_, 64, std::max<std::size_t>(size, 1)) == 0) std::memset(data_, 0, size);
  }
  ~HeapBlock() override { std::free(data_); }
  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void* data_ = nullptr;
};

/// An anonymous mapping that starts on a huge page.
class Mapping final : public HostBuffer::Owner {
 public:
  explicit Mapping(std::size_t size) : size_(round_up(size, page_size())) {
    void* raw = mmap(nullptr, size_ + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (raw == MAP_FAILED) return;
    const auto address = reinterpret_cast<std::uintptr_t>(raw);
    const std::size_t lead = round_up(address, kHugePage) - address;
    data_ = static_cast<std::byte*>(raw) + lead;
    if (lead > 0) munmap(raw, lead);
    munmap(data_ + size_, kHugePage - lead);
    madvise(data_, size_, MADV_HUGEPAGE);
  }
  ~Mapping() override {
    if (data_ != nullptr) munmap(data_, size_);
  }
  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_;
};

/// A mapping that mid-sized buffers share, so that they too lie on huge pages. Addresses are never
/// reused: a freed piece returns its memory, and the last one unmaps the slab.
class Slab {
 public:
  std::byte* data() const { return mapping_.data(); }

  /// Returns the freed neighbours' memory again too: the kernel fills the holes around a live piece
  /// to make a huge page of it, and nothing else would empty them.
  void release(std::size_t offset, std::size_t size) {
    std::size_t first = offset / kSmallestPage;
    std::size_t end = first;
    const std::lock_guard lock(mutex_);
    while (end < (offset + size) / kSmallestPage) freed_[end++] = true;
    while (end < freed_.size() && freed_[end]) ++end;
    while (first > 0 && freed_[first - 1]) --first;
    madvise(data() + first * kSmallestPage, (end - first) * kSmallestPage, MADV_DONTNEED);
  }

 private:
  static constexpr std::size_t kSmallestPage = 4096;

  Mapping mapping_{kSlabBytes};
  std::mutex mutex_;
  std::bitset<kSlabBytes / kSmallestPage> freed_;
};

class SlabPiece final : public HostBuffer::Owner {
 public:
  SlabPiece(std::shared_ptr<Slab> slab, std::size_t offset, std::size_t size)
      : slab_(std::move(slab)), offset_(offset), size_(size) {}
  ~SlabPiece() override { slab_->release(offset_, size_); }
  std::byte* data() const { return slab_->data() + offset_; }

 private:
  std::shared_ptr<Slab> slab_;
  std::size_t offset_;
  std::size_t size_;
};

template <class Owner, class... Args>
Pages make_pages(Args&&... args) {
  auto owner = std::make_shared<Owner>(std::forward<Args>(args)...);
  return {owner->data(), owner};
}

Pages take_from_slab(std::size_t size) {
  static std::mutex mutex;
  static const NoDestructor<std::weak_ptr<Slab>> current;
  static std::size_t used = 0;

  size = round_up(size, page_size());
  const std::lock_guard lock(mutex);
  std::shared_ptr<Slab> slab = current->lock();
  if (!slab || used + size > kSlabBytes) {
    slab = std::make_shared<Slab>();
    if (slab->data() == nullptr) return make_pages<Mapping>(size);
    *current = slab;
    used = 0;
  }
  used += size;
  return make_pages<SlabPiece>(std::move(slab), used - size, size);
}

}  // namespace

void prefetch_pages(std::span<const std::byte> bytes) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.data()) % page_size();
  // Linux cuts each call short at the disk's limit for a request, which may be as low as this.
  constexpr std::size_t kMostAtOnce = std::size_t{128} << 10;
  for (std::size_t at = 0; !bytes.empty() && at < lead + bytes.size(); at += kMostAtOnce)
    madvise(const_cast<std::byte*>(bytes.data() - lead + at), std::min(kMostAtOnce, lead + bytes.size() - at),
            MADV_WILLNEED);
}

void zero_pages(std::span<std::byte> bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::size_t lead = std::min(round_up(start, page_size()) - start, bytes.size());
  std::size_t whole = (bytes.size() - lead) / page_size() * page_size();
  if (whole > 0 && madvise(bytes.data() + lead, whole, MADV_DONTNEED) != 0) whole = 0;
  std::ranges::fill(bytes.first(lead), std::byte{0});
  std::ranges::fill(bytes.subspan(lead + whole), std::byte{0});
}

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

Pages allocate_pages(std::size_t size) {
  if (size > kLargestRequest) return {};
  if (size <= kLargestHeapBlock) return make_pages<HeapBlock>(size);
  if (size <= kLargestSlabPiece) return take_from_slab(size);
  return make_pages<Mapping>(size);
}

}  // namespace keel
