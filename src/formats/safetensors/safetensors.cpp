#include "formats/safetensors/safetensors.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "formats/json_file.h"
#include "formats/wrong_file.h"
#include "formats/zero_tail.h"

// The layout: a little-endian u64 length, that many bytes of JSON, and little-endian tensor data.

namespace keel::formats {
namespace {

Status truncated(const MappedFile& file, std::string_view what) {
  return error(StatusCode::kBadData,
               "{} is truncated or damaged: it has {} bytes, and {} runs past the end. Download it again.",
               file.path(), file.buffer().size(), what);
}

/// Nothing unless the value is an array of at most kMaxRank integers, none of them negative.
std::optional<std::vector<std::int64_t>> read_sizes(const Json& array) {
  std::vector<std::int64_t> sizes;
  for (const Json& element : array.elements()) {
    sizes.push_back(element.integer().value_or(-1));
    if (sizes.back() < 0 || sizes.size() > kMaxRank) return std::nullopt;
  }
  return array.is_array() ? std::optional(sizes) : std::nullopt;
}

/// A type of integers, and the words of which a tensor's name must hold one to have that type.
struct RawType {
  std::string_view name;
  std::uint32_t id;
  std::size_t bytes;
  std::array<std::string_view, 5> words;
};

const RawType* find_raw_type(std::string_view type_name, std::string_view tensor_name) {
  static constexpr RawType kRawTypes[] = {
      {"U8", kByteType, 1, {"_blocks", "_scales", ".weight"}},
      {"I32", static_cast<std::uint32_t>(DType::kI32), 4, {".qweight", ".qzeros", "g_idx", ".weight_"}},
      {"I64", kLongType, 8, {".ple_embedding.", ".weight_shape"}}};
  const auto is_in_name = [&](std::string_view word) {
    return !word.empty() && tensor_name.find(word) != std::string_view::npos;
  };
  const RawType* found = std::ranges::find(kRawTypes, type_name, &RawType::name);
  return found != std::end(kRawTypes) && std::ranges::any_of(found->words, is_in_name) ? found : nullptr;
}

Result<TensorInfo> read_tensor(const MappedFile& file, const HostBuffer& data, std::string_view name,
                               const Json& entry) {
  const auto damaged = [&](std::string_view what) {
    return damaged_file(file.path(), fmt::format("tensor {} {}", printable(name), what));
  };
  const std::optional<std::string_view> type_name = entry["dtype"].string();
  const auto sizes = read_sizes(entry["shape"]);
  const auto range = read_sizes(entry["data_offsets"]);
  if (!type_name || !sizes || !range || range->size() != 2 || range->front() > range->back()) {
    return damaged("has the invalid description " + entry.excerpt());
  }
  if (std::cmp_greater(range->back(), data.size())) return truncated(file, "tensor " + printable(name));

  const auto size = static_cast<std::size_t>(range->back() - range->front());
  if (const RawType* raw = find_raw_type(*type_name, name)) {
    const Shape shape = sizes->empty() ? Shape{1} : Shape(*sizes);
    if (!TensorType{DType::kF32, shape}.validate().ok() || size % raw->bytes != 0 ||
        std::cmp_not_equal(shape.element_count(), size / raw->bytes))
      return damaged(fmt::format("has {} bytes, which does not fit its shape, {}", size, to_string(shape)));
    return TensorInfo{std::string(name),
                      raw->id,
                      shape,
                      size,
                      {.bytes = data.slice(range->front(), size), .byte_order = std::endian::little}};
  }
  const std::optional<DType> dtype = dtype_from_name(*type_name);
  if (!dtype || (!is_float(*dtype) && dtype != DType::kF8_E4M3)) {
    return error(StatusCode::kUnsupported,
                 "{}: tensor {} has the unsupported type {}. Use the model's F32, F16 or BF16 weights, or a "
                 "GGUF of it.",
                 file.path(), printable(name), printable(*type_name));
  }
  const TensorType type{*dtype, sizes->empty() ? Shape{1} : Shape(*sizes)};
  if (!type.validate().ok() || type.bytes() != size) {
    return damaged(
        fmt::format("has {} bytes, which does not fit its type and shape, {}", size, to_string(type)));
  }
  return TensorInfo{std::string(name),
                    static_cast<std::uint32_t>(*dtype),
                    type.shape,
                    size,
                    {.bytes = data.slice(range->front(), size), .byte_order = std::endian::little}};
}

Status append_file(const std::string& path, const TensorFilter& skip, Safetensors& out) {
  KEEL_ASSIGN(const MappedFile file, MappedFile::open(path));
  const HostBuffer contents = file.buffer();
  KEEL_TRY(check_not_placeholder(contents.bytes(), path));
  constexpr std::size_t kStart = sizeof(std::uint64_t);
  if (contents.size() <= kStart) return truncated(file, "the header");
  if (contents.data()[kStart] != std::byte{'{'}) {
    return error(StatusCode::kBadData, "{} is not a safetensors file. Download it again.", path);
  }
  const auto length = load<std::uint64_t>(contents.data(), std::endian::little);
  if (length > contents.size() - kStart)
    return truncated(file, fmt::format("the header of {} bytes", length));
  const std::string_view text(reinterpret_cast<const char*>(contents.data()) + kStart, length);
  const Result<Json> header = parse_json_file(text, "the header of " + path);
  KEEL_TRY(file.verify());
  KEEL_TRY(header.status());

  const HostBuffer data = contents.slice(kStart + length, contents.size());
  const std::size_t first = out.tensors.size();
  for (const auto& [name, entry] : header->sorted_members()) {
    if (name == "__metadata__" || (skip && skip(name))) continue;
    KEEL_ASSIGN(TensorInfo tensor, read_tensor(file, data, name, entry));
    out.tensors.push_back(std::move(tensor));
  }
  out.files.push_back(file);
  const std::span own = std::span(out.tensors).subspan(first);
  KEEL_TRY(check_no_overlap(own, path));
  if (out.damage.ok()) out.damage = check_no_zero_tail(own, path);
  return {};
}

/// The files that an index lists, all of which lie beside it.
Result<std::set<std::string>> read_index(const std::string& path) {
  KEEL_ASSIGN(const Json index, read_json_file(path));
  std::set<std::string> names;
  for (const auto& [tensor, file] : index["weight_map"].members()) {
    const std::string_view name = file.string().value_or("");
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
      return damaged_file(path,
                          fmt::format("{} is not the name of a file in the same folder", file.excerpt()));
    }
    names.emplace(name);
  }
  if (names.empty()) return damaged_file(path, "its weight_map lists no files");
  return names;
}

}  // namespace

Result<Safetensors> open_safetensors(const std::string& path, const TensorFilter& skip) {
  Safetensors out;
  if (!path.ends_with(".json")) {
    KEEL_TRY(append_file(path, skip, out));
    return out;
  }
  KEEL_ASSIGN(const std::set<std::string> names, read_index(path));
  for (const std::string& name : names) {
    const std::string shard = path.substr(0, path.rfind('/') + 1) + name;
    const Status appended = append_file(shard, skip, out);
    if (appended.code() == StatusCode::kNotFound) {
      return error(StatusCode::kNotFound, "the shard {} is missing. Download all {} files that {} lists.",
                   printable(name), names.size(), path);
    }
    KEEL_TRY(appended);
  }
  return out;
}

}  // namespace keel::formats
