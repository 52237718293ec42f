// The commands that move a tensor's bytes.

#include "base/checked.h"
#include "base/errors.h"
#include "base/strings.h"
#include "rpc/ggml/session.h"

namespace keel::worker::ggml {
namespace {

/// A client offers the hash of no smaller write.
constexpr std::size_t kMostUnhashedBytes = std::size_t{10} << 20;

}  // namespace

struct Session::Pieces {
  Range first;
  std::uint64_t count = 1;
  std::uint64_t stride = 0;

  std::uint64_t bytes() const { return count * first.size(); }
  Range at(std::uint64_t i) const { return {first.begin + i * stride, first.end + i * stride}; }
};

Result<Range> Session::part_of_tensor(std::uint64_t offset, std::uint64_t size) const {
  const Record record = Record::parse(request_.data());
  KEEL_TRY(memory_.check(record));
  const Range whole = record.layout.range();
  if (range_fits(offset, size, whole.size())) return Range{whole.begin + offset, whole.begin + offset + size};
  return error(StatusCode::kOutOfRange, "{} bytes at offset {} are outside the {} of '{}'", size, offset,
               whole.size(), printable(record.name));
}

Result<Session::Pieces> Session::pieces_of_tensor() const {
  const auto size = field<std::uint64_t>(kTensor + 8);
  const auto count = field<std::uint64_t>(kTensor + 16);
  const auto stride = field<std::uint64_t>(kTensor + 24);
  if (size == 0 || count == 0 || (count > 1 && stride < size))
    return Status(kInvalid, "its pieces are empty, or overlap");
  const std::uint64_t last = checked_mul(count - 1, stride).value_or(UINT64_MAX);
  KEEL_ASSIGN(const Range reach,
              part_of_tensor(field<std::uint64_t>(kTensor), checked_add(last, size).value_or(UINT64_MAX)));
  if (stride == size) return Pieces{reach};
  return Pieces{{reach.begin, reach.begin + size}, count, stride};
}

Status Session::set_tensor() {
  const bool has_flag = service_.dialect().negotiates_caching();
  KEEL_ASSIGN(const Range range, part_of_tensor(field<std::uint64_t>(kTensor + (has_flag ? 1 : 0)), unread_));
  const bool keeps = service_.cache() != nullptr && range.size() > kMostUnhashedBytes &&
                     (!has_flag || request_[kTensor] != std::byte{0});
  return memory_.write(range, [&](std::span<std::byte> place) -> Status {
    programs_.drop_stale();  // So that a weight that is replaced is not in memory twice.
    KEEL_TRY(channel_.read(place, false));
    if (keeps) service_.cache()->add(client_, place);
    return {};
  });
}

Status Session::set_tensor_2d() {
  KEEL_ASSIGN(const Pieces pieces, pieces_of_tensor());
  if (unread_ != pieces.bytes())
    return error(kInvalid, "its pieces take {} bytes, not {}", pieces.bytes(), unread_);
  for (std::uint64_t i = 0; i < pieces.count; ++i)
    KEEL_TRY(
        memory_.write(pieces.at(i), [&](std::span<std::byte> place) { return channel_.read(place, false); }));
  return {};
}

Status Session::set_tensor_by_hash() {
  KEEL_ASSIGN(const Range start, part_of_tensor(field<std::uint64_t>(kTensor), 0));
  const std::uint64_t room = Record::parse(request_.data()).layout.range().end - start.begin;
  const std::optional<std::string> bytes =
      service_.cache() != nullptr ? service_.cache()->find(client_, field<std::uint64_t>(kTensor + 8), room)
                                  : std::nullopt;
  if (bytes) KEEL_TRY(memory_.write(start.begin, std::as_bytes(std::span(*bytes))));
  return answer(static_cast<std::uint8_t>(bytes.has_value()));
}

Status Session::fill_tensor() {
  KEEL_ASSIGN(const Range range,
              part_of_tensor(field<std::uint64_t>(kTensor), field<std::uint64_t>(kTensor + 8)));
  KEEL_TRY(memory_.fill(range, request_[kTensor + 16]));
  return answer();
}

Status Session::send(const Pieces& pieces) {
  constexpr std::uint64_t kPacketBytes = std::uint64_t{1} << 20;
  std::vector<std::byte> packet(sizeof(std::uint64_t));  // The first bytes go with the length.
  store(packet.data(), pieces.bytes());
  for (std::uint64_t i = 0; i < pieces.count; ++i) {
    for (Range rest = pieces.at(i); rest.size() > 0;) {
      const std::size_t size = std::min(kPacketBytes, rest.size());
      packet.resize(packet.size() + size);
      KEEL_TRY(memory_.read(rest.begin, std::span(packet).last(size)));
      rest.begin += size;
      if (packet.size() < kPacketBytes) continue;
      KEEL_TRY(channel_.write(packet));
      packet.clear();
    }
  }
  return channel_.write(packet);
}

Status Session::get_tensor() {
  KEEL_ASSIGN(const Range range,
              part_of_tensor(field<std::uint64_t>(kTensor), field<std::uint64_t>(kTensor + 8)));
  return send({range});
}

Status Session::get_tensor_2d() {
  KEEL_ASSIGN(const Pieces pieces, pieces_of_tensor());
  return send(pieces);
}

Status Session::copy_tensor() {
  const Record source = Record::parse(request_.data());
  const Record destination = Record::parse(&request_[kTensor]);
  KEEL_TRY(memory_.check(source));
  KEEL_TRY(memory_.check(destination));
  const Range from = source.layout.range();
  const Range to = destination.layout.range();
  Layout moved = source.layout;
  moved.address = to.begin;
  // After a 0, the client copies by itself.
  if (moved != destination.layout || (from.begin < to.end && to.begin < from.end))
    return answer(std::uint8_t{0});
  KEEL_TRY(memory_.write(to, [&](std::span<std::byte> place) { return memory_.read(from.begin, place); }));
  return answer(std::uint8_t{1});
}

}  // namespace keel::worker::ggml
