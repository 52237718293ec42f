#include "formats/gguf/header.h"

#include <algorithm>
#include <array>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "formats/gguf/ggml_types.h"
#include "formats/gguf/gguf.h"
#include "formats/wrong_file.h"
#include "tensor/traits.h"

namespace keel::formats {
namespace {

class Parser {
 public:
  Parser(std::span<const std::byte> bytes, std::string_view name, GgufHeader& header)
      : bytes_(bytes), name_(name), header_(header) {}

  Status parse() {
    KEEL_TRY(magic());
    KEEL_TRY(version());
    KEEL_ASSIGN(const auto tensor_count, number<std::uint64_t>());
    KEEL_ASSIGN(const auto key_count, number<std::uint64_t>());

    subject_ = fmt::format("the list of {} keys", key_count);
    KEEL_TRY(require(key_count, kSmallestPair));
    if (key_count > GgufHeader::kMaxKeys) return beyond_limit(fmt::format("{} keys", GgufHeader::kMaxKeys));
    for (std::uint64_t i = 0; i < key_count; ++i) KEEL_TRY(pair(i));
    header_.has_all_metadata = true;

    subject_ = fmt::format("the list of {} tensors", tensor_count);
    KEEL_TRY(require(tensor_count, kSmallestTensor));
    if (tensor_count > GgufHeader::kMaxTensors) {
      return beyond_limit(fmt::format("{} tensors", GgufHeader::kMaxTensors));
    }
    for (std::uint64_t i = 0; i < tensor_count; ++i) KEEL_TRY(tensor(i));
    header_.size = position_;
    return {};
  }

 private:
  static constexpr std::size_t kLengthBytes = 8;
  static constexpr std::size_t kSmallestPair = kLengthBytes + 4 + 1;
  static constexpr std::size_t kSmallestTensor = kLengthBytes + 4 + 4 + 8;

  Status damaged(std::string_view what) const {
    return damaged_file(name_, fmt::format("{} {}", subject_, what));
  }

  Status beyond_limit(std::string_view limit) const {
    return error(StatusCode::kOutOfRange,
                 "{}: {} is beyond the limit of {}. The file is probably damaged; download it again.", name_,
                 subject_, limit);
  }

  /// Every count passes through here before anything is allocated for it.
  Status require(std::uint64_t count, std::size_t item_size) {
    if (count > (bytes_.size() - position_) / item_size) {
      header_.ran_out = true;
      return truncated_gguf(name_, bytes_.size(), subject_);
    }
    if (position_ + count * item_size > GgufHeader::kMaxBytes) {
      return beyond_limit(format_bytes(GgufHeader::kMaxBytes) + " for the header");
    }
    return {};
  }

  Result<std::span<const std::byte>> take(std::uint64_t count, std::size_t item_size) {
    KEEL_TRY(require(count, item_size));
    const auto taken = bytes_.subspan(position_, count * item_size);
    position_ += taken.size();
    return taken;
  }

  template <class T>
  Result<T> number() {
    KEEL_ASSIGN(const auto bytes, take(1, sizeof(T)));
    return load<T>(bytes.data(), header_.byte_order);
  }

  Result<std::string> string() {
    KEEL_ASSIGN(const auto length, number<std::uint64_t>());
    KEEL_ASSIGN(const auto bytes, take(length, 1));
    return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  Status magic() {
    const std::string_view start(reinterpret_cast<const char*>(bytes_.data()),
                                 std::min(bytes_.size(), kGgufMagic.size()));
    // One version of llama.cpp's byte order converter swaps the magic number too.
    if (start.empty() || !(kGgufMagic.starts_with(start) || start == "FUGG")) {
      return explain_not_gguf(bytes_, name_);
    }
    return take(kGgufMagic.size(), 1).status();
  }

  /// No flag gives the byte order, but a version is a small number.
  Status version() {
    KEEL_ASSIGN(const auto bytes, take(1, sizeof(std::uint32_t)));
    header_.byte_order = load<std::uint16_t>(bytes.data()) == 0 ? std::endian::big : std::endian::little;
    header_.version = load<std::uint32_t>(bytes.data(), header_.byte_order);
    if (header_.version == 2 || header_.version == 3) return {};
    return error(
        StatusCode::kUnsupported,
        "{} has GGUF version {}, and Keel reads versions 2 and 3. Download or convert the model again.",
        name_, header_.version);
  }

  Status pair(std::uint64_t index) {
    subject_ = fmt::format("key number {}", index + 1);
    KEEL_ASSIGN(const std::string key, string());
    if (key.empty()) return damaged("has no name");
    subject_ = "the key " + printable(key);
    if (header_.metadata.contains(key)) return damaged("appears twice");
    KEEL_ASSIGN(MetadataValue parsed, value());
    header_.metadata.set(key, std::move(parsed));
    return {};
  }

  Result<MetadataValue> value() {
    KEEL_ASSIGN(auto type_id, number<std::uint32_t>());
    const bool is_array = type_id == kGgufArray;
    std::uint64_t count = 1;
    if (is_array) {
      KEEL_ASSIGN(type_id, number<std::uint32_t>());
      KEEL_ASSIGN(count, number<std::uint64_t>());
    }
    if (type_id == kGgufArray) return damaged("is an array of arrays");
    if (type_id > static_cast<std::uint32_t>(ValueType::kF64)) {
      return damaged(fmt::format("has the unknown value type {}", type_id));
    }
    const auto type = static_cast<ValueType>(type_id);
    if (type != ValueType::kString) return numbers(type, is_array, count);
    if (is_array) return strings(count);
    KEEL_ASSIGN(std::string text, string());
    return MetadataValue(std::move(text));
  }

  Result<MetadataValue> numbers(ValueType type, bool is_array, std::uint64_t count) {
    KEEL_ASSIGN(const auto stored, take(count, size_of(type)));
    if (header_.byte_order == std::endian::native) return MetadataValue(type, is_array, stored);
    std::vector<std::byte> swapped(stored.begin(), stored.end());
    swap_numbers(type, swapped);
    return MetadataValue(type, is_array, swapped);
  }

  Result<MetadataValue> strings(std::uint64_t count) {
    KEEL_TRY(require(count, kLengthBytes));
    std::vector<std::string> texts;
    texts.reserve(std::min<std::uint64_t>(count, 1 << 20));
    for (std::uint64_t i = 0; i < count; ++i) {
      KEEL_ASSIGN(std::string text, string());
      texts.push_back(std::move(text));
    }
    return MetadataValue(std::move(texts));
  }

  Result<Shape> shape() {
    KEEL_ASSIGN(const auto rank, number<std::uint32_t>());
    if (rank > kMaxRank)
      return damaged(fmt::format("has {} axes, and at most {} are allowed", rank, kMaxRank));
    std::array<std::int64_t, kMaxRank> sizes{1};
    std::uint64_t count = 1;
    for (std::uint32_t i = 0; i < rank; ++i) {
      KEEL_ASSIGN(const auto size, number<std::uint64_t>());
      count = checked_mul(count, std::max<std::uint64_t>(size, 1)).value_or(kMaxElements + 1);
      if (count > kMaxElements) {
        return truncated_gguf(name_, bytes_.size(), subject_ + ", with more than 2^48 values,");
      }
      sizes[rank - 1 - i] = static_cast<std::int64_t>(size);
    }
    return Shape(std::span(sizes).first(std::max(rank, 1U)));
  }

  Status tensor(std::uint64_t index) {
    subject_ = fmt::format("the description of tensor number {}", index + 1);
    TensorInfo tensor;
    KEEL_ASSIGN(tensor.name, string());
    subject_ = "tensor " + printable(tensor.name);
    KEEL_ASSIGN(tensor.shape, shape());
    KEEL_ASSIGN(tensor.type_id, number<std::uint32_t>());
    KEEL_ASSIGN(const auto offset, number<std::uint64_t>());
    if (const std::optional<DType> own = dtype_from_id(tensor.type_id); own && !is_gguf_type(*own))
      tensor.type_id = UINT32_MAX;  // In a file, that id is some other program's.
    if (const std::optional<DTypeInfo> type = ggml_type(tensor.type_id)) {
      if (tensor.shape.row_size() % type->block_size != 0) {
        return damaged(fmt::format("has the shape {}, whose rows are not whole {} blocks of {}",
                                   to_string(tensor.shape), type->name, type->block_size));
      }
      tensor.bytes =
          static_cast<std::uint64_t>(tensor.shape.element_count() / type->block_size) * type->block_bytes;
    }
    tensor.stored.byte_order = header_.byte_order;
    header_.tensors.push_back(std::move(tensor));
    header_.offsets.push_back(offset);
    return {};
  }

  std::span<const std::byte> bytes_;
  std::string_view name_;
  GgufHeader& header_;
  std::size_t position_ = 0;
  std::string subject_ = "the header";  ///< What is being read, for messages.
};

}  // namespace

Status parse_gguf_header(std::span<const std::byte> bytes, std::string_view name, GgufHeader& header) {
  return Parser(bytes, name, header).parse();
}

Status truncated_gguf(std::string_view name, std::uint64_t size, std::string_view what) {
  return error(
      StatusCode::kBadData,
      "{} is truncated or damaged: it has {} bytes, and {} runs past the end. Download it again; if it "
      "came in pieces, concatenate them all.",
      name, size, what);
}

}  // namespace keel::formats
