#include "rpc/wire/message.h"

#include <optional>

#include "base/errors.h"
#include "keel/base/cause.h"
#include "rpc/wire/limits.h"

namespace keel::wire {
namespace {

enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr int kPayloadField = rpc::Request::kPayloadFieldNumber;
static_assert(kPayloadField == int{rpc::Reply::kPayloadFieldNumber});

struct Field {
  int number = 0;
  std::optional<std::string_view> contents;  ///< Of a field with a length.
};

std::optional<std::uint64_t> take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

std::optional<Field> take_field(std::string_view& bytes) {
  const std::optional<std::uint64_t> tag = take_varint(bytes);
  if (!tag || *tag > UINT32_MAX) return std::nullopt;
  Field field{static_cast<int>(*tag >> 3)};
  const std::uint64_t type = *tag & 7;
  if (type == kVarint) return take_varint(bytes) ? std::optional(field) : std::nullopt;
  std::optional<std::uint64_t> size;
  if (type == kDelimited) size = take_varint(bytes);
  if (type == kFixed64 || type == kFixed32) size = type == kFixed64 ? 8 : 4;
  if (!size || *size > bytes.size()) return std::nullopt;
  if (type == kDelimited) field.contents = bytes.substr(0, *size);
  bytes.remove_prefix(*size);
  return field;
}

Status malformed() { return {StatusCode::kBadData, "the message is not valid protobuf"}; }

/// No type of the protocol contains itself, so the recursion is shallow.
Status count_fields(std::string_view bytes, const google::protobuf::Descriptor& type, std::size_t& count) {
  while (!bytes.empty()) {
    const std::optional<Field> field = take_field(bytes);
    if (!field) return malformed();
    if (++count > kMaxFields)
      return error(StatusCode::kOutOfRange, "a message can have at most {} fields", kMaxFields);
    const auto* known = field->contents ? type.FindFieldByNumber(field->number) : nullptr;
    if (known != nullptr && known->message_type() != nullptr)
      KEEL_TRY(count_fields(*field->contents, *known->message_type(), count));
  }
  return {};
}

Status check_message_size(std::size_t size) {
  if (size <= kMaxMessageBytes) return {};
  return error(StatusCode::kOutOfRange, "a message of {} is beyond the limit of {}", format_bytes(size),
               format_bytes(kMaxMessageBytes));
}

bool merge(std::string_view bytes, google::protobuf::Message& message) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  return message.MergeFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

}  // namespace

Result<std::string> encode(const google::protobuf::Message& message, std::span<const Bytes> payload) {
  std::size_t payload_size = 0;
  for (const Bytes part : payload) payload_size += part.size();
  constexpr std::size_t kMostPrefix = 6;
  const std::size_t size = message.ByteSizeLong() + kMostPrefix + payload_size;
  KEEL_TRY(check_message_size(size));
  std::string out;
  out.reserve(size);
  message.AppendToString(&out);
  if (payload_size == 0) return out;
  out += static_cast<char>(kPayloadField << 3 | kDelimited);
  for (; payload_size >= 0x80; payload_size >>= 7) out += static_cast<char>(payload_size | 0x80);
  out += static_cast<char>(payload_size);
  for (const Bytes part : payload) out.append(reinterpret_cast<const char*>(part.data()), part.size());
  return out;
}

Result<Bytes> decode(std::string_view bytes, google::protobuf::Message& message) {
  KEEL_TRY(check_message_size(bytes.size()));
  std::size_t count = 0;
  KEEL_TRY(count_fields(bytes, *message.GetDescriptor(), count));
  std::string_view before = bytes;
  std::string_view payload;
  std::string_view after;
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::size_t start = bytes.size() - rest.size();
    const Field field = *take_field(rest);
    if (field.number != kPayloadField || !field.contents) continue;
    before = bytes.substr(0, start);
    payload = *field.contents;
    after = rest;
  }
  if (!merge(before, message) || !merge(after, message)) return malformed();
  if (payload.size() <= kMaxPayloadBytes) return as_bytes(payload);
  return error(StatusCode::kOutOfRange, "a payload of {} bytes is beyond the limit of {}", payload.size(),
               kMaxPayloadBytes);
}

int first_field(std::string_view bytes) noexcept { return take_field(bytes).value_or(Field()).number; }

void set_failure(const Status& failure, rpc::Reply& reply) {
  constexpr std::size_t kLongest = 4096;  // It may quote names from the request.
  reply.mutable_failure()->set_code(static_cast<std::uint32_t>(failure.code()));
  reply.mutable_failure()->set_cause(static_cast<std::uint32_t>(failure.cause()));
  reply.mutable_failure()->set_message(std::string(failure.message().substr(0, kLongest)));
}

Status failure_of(const rpc::Reply& reply) {
  if (!reply.has_failure()) return {};
  const std::uint32_t code = reply.failure().code();
  const bool is_known = code > 0 && code <= static_cast<std::uint32_t>(StatusCode::kPermissionDenied);
  const std::uint32_t cause = reply.failure().cause();
  return Status(is_known ? static_cast<StatusCode>(code) : StatusCode::kInternal,
                foreign_text(reply.failure().message()))
      .with_cause(cause <= UINT8_MAX ? static_cast<Cause>(cause) : Cause::kNone);
}

std::string foreign_text(std::string_view text) {
  constexpr std::size_t kLongest = 1000;
  std::string out(text.substr(0, kLongest));
  for (char& letter : out) {
    if (static_cast<unsigned char>(letter) < 0x20 || letter == 0x7F) letter = ' ';
  }
  return out;
}

}  // namespace keel::wire
