#include "server/http/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>

namespace keel::server {

std::optional<std::string> gunzip(std::string_view data, std::size_t most) {
  constexpr int kAnyHeader = 32;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(data.data()),
                  .avail_in = static_cast<uInt>(data.size())};
  if (inflateInit2(&stream, MAX_WBITS + kAnyHeader) != Z_OK) return std::nullopt;
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  std::string plain;
  std::array<char, 16384> piece{};
  for (int outcome = Z_OK; outcome != Z_STREAM_END && plain.size() <= most;) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    outcome = inflate(&stream, Z_NO_FLUSH);
    if (outcome != Z_OK && outcome != Z_STREAM_END) return std::nullopt;
    plain.append(piece.data(), piece.size() - stream.avail_out);
  }
  return plain;
}

}  // namespace keel::server
