// The driver's functions for memory. A card's addresses carry a tag in their high bits, so the host cannot
// follow them, and each allocation lies between pages that nothing may touch.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "machine.h"

using namespace keel::standin;

namespace {

constexpr auto kGarbage = std::byte{0xFF};  // NaN in every float type.

std::size_t rounded(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

struct Allocation : Object {
  Allocation(std::size_t wanted, bool pinned) : size(wanted), is_pinned(pinned) {
    const auto page = static_cast<std::size_t>(getpagesize());
    mapped = rounded(size, page) + 2 * page;
    void* pages = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    mapping = static_cast<std::byte*>(pages);
    if (mprotect(mapping + page, mapped - 2 * page, PROT_READ | PROT_WRITE) != 0) {
      munmap(mapping, mapped);
      throw std::bad_alloc();
    }
    start = mapping + mapped - page - rounded(size, 256);
    if (!pinned) std::fill(mapping + page, mapping + mapped - page, kGarbage);
  }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() override { munmap(mapping, mapped); }

  bool slack_is_untouched() const {
    const auto untouched = [](std::byte byte) { return byte == kGarbage; };
    return std::all_of(mapping + getpagesize(), start, untouched) &&
           std::all_of(start + size, start + rounded(size, 256), untouched);
  }
  /// The driver gives large allocations whole pages of 2 MiB.
  std::size_t charged() const { return size > 1 << 20 ? rounded(size, 2 << 20) : rounded(size, 512); }

  std::size_t size;
  bool is_pinned;
  std::size_t mapped = 0;
  std::byte* mapping = nullptr;
  std::byte* start = nullptr;
};

std::byte* allocate(Card& card, const std::shared_ptr<Allocation>& allocation) {
  allocation->card = &card;
  machine().objects.emplace(allocation->start, allocation);
  return allocation->start;
}

const Allocation* allocation_with(std::byte* bytes, std::size_t size) {
  const auto after = machine().objects.upper_bound(bytes);
  if (after == machine().objects.begin()) return nullptr;
  const auto* found = dynamic_cast<const Allocation*>(std::prev(after)->second.get());
  return found != nullptr && bytes + size <= found->start + found->size ? found : nullptr;
}

std::byte* pinned_bytes(const void* host, std::size_t size) {
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(host));
  const Allocation* allocation = allocation_with(bytes, size);
  require(allocation != nullptr && allocation->is_pinned, "the host memory is not pinned");
  return bytes;
}

std::size_t capacity() { return static_cast<std::size_t>(machine().settings.mebibytes) << 20; }

/// The ends are looked up now, and again when the copy is done, by when they may have been freed.
template <class To, class From>
CUresult add_copy(CUstream stream, To to, From from, std::size_t size) {
  const std::byte* destination = to();
  const std::byte* source = from();
  require(destination + size <= source || source + size <= destination, "the two ranges overlap");
  machine().find_own<Stream>(stream).add({[=] { std::memcpy(to(), from(), size); }});
  return CUDA_SUCCESS;
}

auto on(const Card& card, CUdeviceptr address, std::size_t size) {
  return [&card, address, size] { return card_bytes(card, address, size); };
}
auto on_host(const void* host, std::size_t size) {
  return [=] { return pinned_bytes(host, size); };
}

}  // namespace

std::byte* keel::standin::card_bytes(const Card& card, CUdeviceptr address, std::size_t size) {
  auto* bytes = std::bit_cast<std::byte*>(address ^ machine().tag_of(&card));
  const Allocation* allocation = allocation_with(bytes, size);
  require(allocation != nullptr && !allocation->is_pinned && allocation->card == &card,
          "the range is not within an allocation of the card");
  return bytes;
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return in_context(__func__, [&](Card& card) {
    *total = capacity();
    *free = capacity() - card.used_bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t size) {
  return in_context(__func__, [&](Card& card) {
    require(size > 0, "the size is 0");
    if (size > capacity() - card.used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    const auto allocation = std::make_shared<Allocation>(size, false);
    if (allocation->charged() > capacity() - card.used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = std::bit_cast<CUdeviceptr>(allocate(card, allocation)) ^ machine().tag_of(&card);
    card.used_bytes += allocation->charged();
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  const auto body = [&](Card& card) {
    std::byte* start = card_bytes(card, address, 1);
    const auto& allocation = machine().find_own<Allocation>(start);
    const bool was_respected = allocation.slack_is_untouched();
    card.used_bytes -= allocation.charged();
    machine().destroy<Allocation>(start);
    require(was_respected, "something has written outside the allocation");
    return CUDA_SUCCESS;
  };
  return in_context(__func__, body, Effect::kFrees);
}

CUresult cuMemHostAlloc(void** host, std::size_t size, unsigned flags) {
  return in_context(__func__, [&](Card& card) {
    require(size > 0 && flags == 0, "the size is 0, or the stand-in lacks the flags");
    *host = allocate(card, std::make_shared<Allocation>(size, true));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* host) { return destroy_in_context<Allocation>(__func__, host); }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t size, CUstream stream) {
  return in_context(
      __func__, [&](Card& card) { return add_copy(stream, on(card, to, size), on_host(from, size), size); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t size, CUstream stream) {
  return in_context(
      __func__, [&](Card& card) { return add_copy(stream, on_host(to, size), on(card, from, size), size); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream) {
  return in_context(
      __func__, [&](Card& card) { return add_copy(stream, on(card, to, size), on(card, from, size), size); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext receiver, CUdeviceptr from, CUcontext sender,
                           std::size_t size, CUstream stream) {
  return in_context(__func__, [&](Card& /*card*/) {
    require((sender->peers >> machine().number_of(receiver) & 1) != 0, "this would go through the host");
    return add_copy(stream, on(*receiver, to, size), on(*sender, from, size), size);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t size, CUstream stream) {
  return in_context(__func__, [&](Card& card) {
    const auto bytes = on(card, to, size);
    bytes();
    machine().find_own<Stream>(stream).add({[=] { std::memset(bytes(), value, size); }});
    return CUDA_SUCCESS;
  });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, std::size_t count, CUstream stream) {
  return in_context(__func__, [&](Card& card) {
    require(to % sizeof(value) == 0, "the words are misaligned");
    const auto bytes = on(card, to, count * sizeof(value));
    bytes();
    machine().find_own<Stream>(stream).add(
        {[=] { std::fill_n(reinterpret_cast<unsigned*>(bytes()), count, value); }});
    return CUDA_SUCCESS;
  });
}
