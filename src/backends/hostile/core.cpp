#include "backends/hostile/core.h"

#include <algorithm>
#include <array>

namespace keel::hostile {

Status Core::poison(backend::Region region, std::size_t size) const {
  static constexpr auto kPiece = [] {
    std::array<std::byte, 16384> bytes{};
    bytes.fill(kPoison);
    return bytes;
  }();
  for (std::size_t done = 0; done < size; done += kPiece.size()) {
    const std::span piece(kPiece.data(), std::min(kPiece.size(), size - done));
    KEEL_TRY(finish(queue->write({region.storage, region.offset + done}, piece)));
  }
  return {};
}

}  // namespace keel::hostile
