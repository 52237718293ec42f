#include "formats/metadata.h"

#include <array>

#include "base/byte_order.h"
#include "base/errors.h"

namespace keel::formats {
namespace {

struct TypeFacts {
  std::string_view name;
  std::size_t size = 0;
};
constexpr std::array<TypeFacts, 13> kTypes = {{{"u8", 1},
                                               {"i8", 1},
                                               {"u16", 2},
                                               {"i16", 2},
                                               {"u32", 4},
                                               {"i32", 4},
                                               {"f32", 4},
                                               {"bool", 1},
                                               {"string"},
                                               {"array"},
                                               {"u64", 8},
                                               {"i64", 8},
                                               {"f64", 8}}};

using Element = MetadataValue::Element;

template <class T>
std::optional<T> as_integer(const Element& element) {
  const auto* with_sign = std::get_if<std::int64_t>(&element);
  if (with_sign != nullptr && std::in_range<T>(*with_sign)) return static_cast<T>(*with_sign);
  const auto* without_sign = std::get_if<std::uint64_t>(&element);
  if (without_sign != nullptr && std::in_range<T>(*without_sign)) return static_cast<T>(*without_sign);
  return std::nullopt;
}

template <class T>
std::optional<T> as_real(const Element& element) {
  if (const auto* real = std::get_if<double>(&element)) return static_cast<T>(*real);
  if (const auto integer = as_integer<std::int64_t>(element)) return static_cast<T>(*integer);
  return std::nullopt;
}

template <class T>
std::optional<T> as_is(const Element& element) {
  if (const T* value = std::get_if<T>(&element)) return *value;
  return std::nullopt;
}

/// Some converters write booleans as the integers 0 and 1.
std::optional<bool> as_boolean(const Element& element) {
  const std::optional<std::int64_t> number = as_integer<std::int64_t>(element);
  if (number == 0 || number == 1) return number == 1;
  return as_is<bool>(element);
}

/// The failure for a value that is absent, or is not what is wanted.
Status refuse(std::string_view key, const MetadataValue* value, std::string_view wanted) {
  if (value == nullptr)
    return error(StatusCode::kNotFound, "the key {} is missing. {}", key, kUseAnotherConversion);
  return error(StatusCode::kBadData, "the key {} has type {}, and must be {}. {}", key, value->type_name(),
               wanted, kUseAnotherConversion);
}

template <class T>
using Conversion = std::optional<T> (*)(const Element&);

template <class T>
Result<T> get_scalar(const Metadata& metadata, std::string_view key, std::optional<T> fallback,
                     Conversion<T> convert, std::string_view wanted) {
  const MetadataValue* value = metadata.find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && !value->is_array()) {
    if (const std::optional<T> scalar = convert(value->element(0))) return *scalar;
  }
  return refuse(key, value, wanted);
}

template <class T>
Result<std::vector<T>> get_array(const Metadata& metadata, std::string_view key, Conversion<T> convert,
                                 std::string_view wanted) {
  const MetadataValue* value = metadata.find(key);
  if (value == nullptr || !value->is_array()) return refuse(key, value, wanted);
  std::vector<T> out(value->size());
  for (std::size_t i = 0; i < out.size(); ++i) {
    const std::optional<T> element = convert(value->element(i));
    if (!element) return refuse(key, value, wanted);
    out[i] = *element;
  }
  return out;
}

}  // namespace

std::string_view to_string(ValueType type) { return kTypes.at(static_cast<std::size_t>(type)).name; }

std::size_t size_of(ValueType type) { return kTypes.at(static_cast<std::size_t>(type)).size; }

MetadataValue::MetadataValue(std::string text) { strings_.push_back(std::move(text)); }

MetadataValue::MetadataValue(ValueType type, bool is_array, std::span<const std::byte> numbers)
    : type_(type), is_array_(is_array), numbers_(numbers.begin(), numbers.end()) {}

std::string MetadataValue::type_name() const {
  return is_array_ ? fmt::format("{}[{}]", to_string(type_), size()) : std::string(to_string(type_));
}

std::size_t MetadataValue::size() const {
  const std::size_t element_size = size_of(type_);
  return element_size == 0 ? strings_.size() : numbers_.size() / element_size;
}

Element MetadataValue::element(std::size_t index) const {
  const std::byte* number = numbers_.data() + index * size_of(type_);
  switch (type_) {
    case ValueType::kU8: return std::uint64_t{load<std::uint8_t>(number)};
    case ValueType::kU16: return std::uint64_t{load<std::uint16_t>(number)};
    case ValueType::kU32: return std::uint64_t{load<std::uint32_t>(number)};
    case ValueType::kU64: return load<std::uint64_t>(number);
    case ValueType::kI8: return std::int64_t{load<std::int8_t>(number)};
    case ValueType::kI16: return std::int64_t{load<std::int16_t>(number)};
    case ValueType::kI32: return std::int64_t{load<std::int32_t>(number)};
    case ValueType::kI64: return load<std::int64_t>(number);
    case ValueType::kF32: return double{load<float>(number)};
    case ValueType::kF64: return load<double>(number);
    case ValueType::kBool: return load<std::uint8_t>(number) != 0;
    case ValueType::kString: break;
  }
  return std::string_view(strings_[index]);
}

const MetadataValue* Metadata::find(std::string_view key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &entries_[found->second].value;
}

Result<std::int64_t> Metadata::integer(std::string_view key, std::optional<std::int64_t> fallback) const {
  return get_scalar(*this, key, fallback, as_integer<std::int64_t>, "an integer below 2^63");
}

Result<double> Metadata::real(std::string_view key, std::optional<double> fallback) const {
  return get_scalar(*this, key, fallback, as_real<double>, "a number");
}

Result<bool> Metadata::boolean(std::string_view key, std::optional<bool> fallback) const {
  return get_scalar(*this, key, fallback, as_boolean, "a bool");
}

Result<std::string_view> Metadata::string(std::string_view key,
                                          std::optional<std::string_view> fallback) const {
  return get_scalar(*this, key, fallback, as_is<std::string_view>, "a string");
}

Result<std::vector<std::int32_t>> Metadata::integers(std::string_view key) const {
  return get_array<std::int32_t>(*this, key, as_integer<std::int32_t>, "an array of 32-bit integers");
}

Result<std::vector<bool>> Metadata::booleans(std::string_view key) const {
  return get_array<bool>(*this, key, as_boolean, "an array of true and false");
}

Result<std::vector<float>> Metadata::reals(std::string_view key) const {
  return get_array<float>(*this, key, as_real<float>, "an array of numbers");
}

Result<std::span<const std::string>> Metadata::strings(std::string_view key) const {
  const MetadataValue* value = find(key);
  if (value != nullptr && value->is_array() && value->type() == ValueType::kString) return value->strings();
  return refuse(key, value, "an array of strings");
}

void Metadata::set(std::string_view key, MetadataValue value) {
  if (const auto found = positions_.find(key); found != positions_.end()) {
    entries_[found->second].value = std::move(value);
    return;
  }
  entries_.push_back({std::string(key), std::move(value)});
  positions_.emplace(entries_.back().key, entries_.size() - 1);
}

void Metadata::erase(std::string_view key) {
  const auto found = positions_.find(key);
  if (found == positions_.end()) return;
  const std::size_t gone = found->second;
  positions_.erase(found);
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(gone));
  for (auto& [name, position] : positions_) {
    if (position > gone) --position;
  }
}

}  // namespace keel::formats
