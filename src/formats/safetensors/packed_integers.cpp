#include "formats/safetensors/packed_integers.h"

#include <algorithm>
#include <array>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "formats/assembled.h"
#include "os/pages.h"
#include "tensor/half.h"

namespace keel::formats {
namespace {

constexpr int kRunInputs = 32;  ///< Their codes fill whole words, whatever their width.
using RunCodes = std::array<int, kRunInputs>;

bool holds_words(const TensorInfo& tensor, const Shape& shape) {
  return dtype_from_id(tensor.type_id) == DType::kI32 && tensor.shape == shape;
}

std::uint32_t word_at(const TensorInfo& tensor, std::int64_t index) {
  return load<std::uint32_t>(tensor.stored.bytes.data() + 4 * index, std::endian::little);
}

/// Reads a PackedMatrix whose shapes have been checked.
class PackedReader {
 public:
  explicit PackedReader(PackedMatrix matrix) : m_(std::move(matrix)) {
    const Shape& codes = m_.codes.shape;
    outputs_ = is_by_rows() ? m_.scales.shape[0] : m_.scales.shape[1];
    group_count_ = m_.scales.shape.element_count() / outputs_;
    inputs_ = m_.packing == Packing::kAwq ? codes[0] : codes[is_by_rows() ? 1 : 0] * 32 / m_.bits;
    if (m_.group_size == 0) m_.group_size = inputs_;
  }

  Result<TensorType> check() const {
    const Shape codes = m_.packing == Packing::kAwq ? Shape{inputs_, words_for(outputs_)}
                        : is_by_rows()              ? Shape{outputs_, words_for(inputs_)}
                                                    : Shape{words_for(inputs_), outputs_};
    if (!holds_words(m_.codes, codes) || inputs_ % kRunInputs != 0) return misfit(m_.codes);
    if (!is_float(dtype_from_id(m_.scales.type_id).value_or(DType::kI32)) ||
        group_count_ != ceil_div(inputs_, m_.group_size))
      return misfit(m_.scales);
    const Shape zeros =
        is_by_rows() ? Shape{words_for(outputs_), group_count_} : Shape{group_count_, words_for(outputs_)};
    if (m_.zeros && !holds_words(*m_.zeros, zeros)) return misfit(*m_.zeros);
    if (m_.groups && !holds_words(*m_.groups, {inputs_})) return misfit(*m_.groups);
    bool has_runs = true;
    for (std::int64_t input = 0; input < inputs_; ++input) {
      if (group_of(input) >= group_count_) return misfit(m_.groups.value_or(m_.scales));
      has_runs = has_runs && group_of(input) == group_of(input - input % kRunInputs);
    }
    const int needed = m_.bits + (m_.is_symmetric ? 0 : 1);
    const DType dtype = needed <= 4 ? DType::kQ4_0 : needed == 5 ? DType::kQ5_0 : DType::kQ8_0;
    return TensorType{has_runs && needed <= 8 ? dtype : DType::kF16, {outputs_, inputs_}};
  }

  /// Takes a few rows at a time, since neighbouring outputs may share cache lines.
  Status fill(const TensorType& type, std::int64_t first, std::int64_t count, std::byte* out) const {
    constexpr std::int64_t kTile = 64;
    const std::size_t run_bytes = bytes_of(type.dtype, kRunInputs);
    const std::size_t row_bytes = type.row_bytes();
    for (std::int64_t top = 0; top < count; top += kTile) {
      for (std::int64_t input = 0; input < inputs_; input += kRunInputs) {
        for (std::int64_t row = top; row < std::min(top + kTile, count); ++row) {
          if (!put_run(type.dtype, first + row, input,
                       out + row * row_bytes + input / kRunInputs * run_bytes)) {
            return error(StatusCode::kBadData,
                         "the zeros of tensor {} are not those of a symmetric quantization. "
                         "Correct quantization_config in config.json, or download the model again.",
                         printable(m_.codes.name));
          }
        }
      }
    }
    if (count > 1 && first + count == outputs_) m_.codes.stored.bytes.evict();
    return {};
  }

  void prefetch() const {
    for (const TensorInfo* part : {&m_.codes, &m_.scales}) prefetch_pages(part->stored.bytes.bytes());
  }

 private:
  bool is_by_rows() const { return m_.packing == Packing::kCompressedTensors; }
  std::int64_t words_for(std::int64_t count) const { return ceil_div<std::int64_t>(count * m_.bits, 32); }
  std::int64_t group_of(std::int64_t input) const {
    return m_.groups ? word_at(*m_.groups, input) : input / m_.group_size;
  }
  /// AWQ has 4 bits.
  static std::int64_t awq_place(std::int64_t output) {
    return output / 8 * 8 + output % 8 / 2 + output % 2 * 4;
  }

  /// Number `index` of a stream of bits, whose words lie `stride` apart. `addend` is added to each word.
  int field(const TensorInfo& tensor, std::int64_t start, std::int64_t stride, std::int64_t index,
            std::uint32_t addend = 0) const {
    const std::int64_t bit = index * m_.bits;
    std::uint64_t both = word_at(tensor, start + bit / 32 * stride) + addend;
    if (bit % 32 + m_.bits > 32)
      both |= std::uint64_t{word_at(tensor, start + (bit / 32 + 1) * stride)} << 32;
    return static_cast<int>(both >> (bit % 32)) & ((1 << m_.bits) - 1);
  }

  RunCodes codes_of(std::int64_t output, std::int64_t input) const {
    RunCodes codes;
    if (m_.packing == Packing::kAwq) {
      const std::int64_t stride = m_.codes.shape[1];
      const auto shift = static_cast<int>(awq_place(output) % 8 * 4);
      for (int i = 0; i < kRunInputs; ++i)
        codes[i] = static_cast<int>(word_at(m_.codes, (input + i) * stride + output / 8) >> shift & 15);
      return codes;
    }
    const std::int64_t stride = is_by_rows() ? 1 : outputs_;
    const std::int64_t start =
        (is_by_rows() ? output * m_.codes.shape[1] : output) + words_for(input) * stride;
    for (int i = 0; i < kRunInputs; i += 8) {
      const std::uint32_t word = m_.bits == 4 ? word_at(m_.codes, start + i / 8 * stride) : 0;
      for (int j = 0; j < 8; ++j)
        codes[i + j] =
            m_.bits == 4 ? static_cast<int>(word >> (4 * j) & 15) : field(m_.codes, start, stride, i + j);
    }
    return codes;
  }

  int zero_of(std::int64_t output, std::int64_t group) const {
    if (!m_.zeros) return 1 << (m_.bits - 1);
    if (is_by_rows()) return field(*m_.zeros, group, group_count_, output);
    const std::int64_t start = group * words_for(outputs_);
    if (m_.packing != Packing::kGptq)
      return field(*m_.zeros, start, 1, m_.packing == Packing::kAwq ? awq_place(output) : output);
    // GPTQModel takes 1 off all zeros of a word with one subtraction, so a zero of 0 borrows from the next.
    const std::uint32_t mask = (1U << m_.bits) - 1;
    if (32 % m_.bits == 0) return field(*m_.zeros, start, 1, output, UINT32_MAX / mask);
    return (field(*m_.zeros, start, 1, output) + 1) & static_cast<int>(mask);
  }

  float scale_of(std::int64_t output, std::int64_t group) const {
    const std::int64_t index = is_by_rows() ? output * group_count_ + group : group * outputs_ + output;
    const auto dtype = static_cast<DType>(m_.scales.type_id);
    if (dtype == DType::kF32) return std::bit_cast<float>(word_at(m_.scales, index));
    const auto half = load<std::uint16_t>(m_.scales.stored.bytes.data() + 2 * index, std::endian::little);
    return dtype == DType::kF16 ? f16_to_f32(half) : bf16_to_f32(half);
  }

  /// Returns whether the type holds the values.
  bool put_run(DType dtype, std::int64_t output, std::int64_t input, std::byte* out) const {
    RunCodes codes = codes_of(output, input);
    if (dtype == DType::kF16) {
      for (int i = 0; i < kRunInputs; ++i, out += 2) {
        const std::int64_t group = group_of(input + i);
        store(out,
              f32_to_f16(scale_of(output, group) * static_cast<float>(codes[i] - zero_of(output, group))));
      }
      return true;
    }
    const std::int64_t group = group_of(input);
    const int zero = zero_of(output, group);
    store(out, f32_to_f16(scale_of(output, group)));
    out += 2;
    const int offset = dtype == DType::kQ4_0 ? 8 : dtype == DType::kQ5_0 ? 16 : 0;
    for (int& code : codes) code += offset - zero;
    if (dtype == DType::kQ8_0) {
      std::ranges::transform(codes, out, [](int code) { return static_cast<std::byte>(code); });
    } else {
      if (dtype == DType::kQ5_0) {
        std::uint32_t fifth_bits = 0;
        for (int i = 0; i < kRunInputs; ++i) fifth_bits |= static_cast<std::uint32_t>(codes[i] >> 4) << i;
        store(out, fifth_bits);
        out += 4;
      }
      for (int i = 0; i < 16; ++i) out[i] = static_cast<std::byte>((codes[i] & 15) | codes[i + 16] << 4);
    }
    return !m_.is_symmetric || zero == 1 << (m_.bits - 1);
  }

  PackedMatrix m_;
  std::int64_t outputs_;
  std::int64_t inputs_;
  std::int64_t group_count_;
};

}  // namespace

Result<TensorInfo> join_packed(PackedMatrix matrix) {
  for (const TensorInfo* part : {&matrix.codes, &matrix.scales}) {
    if (part->shape.rank() != 2) return misfit(*part);
  }
  const TensorInfo codes = matrix.codes;
  const auto reader = std::make_shared<const PackedReader>(std::move(matrix));
  KEEL_ASSIGN(const TensorType type, reader->check());
  TensorInfo joined = assembled(codes, type, [=](std::int64_t first, std::int64_t count, std::byte* out) {
    return reader->fill(type, first, count, out);
  });
  joined.stored.prefetch = [=](std::int64_t /*first*/, std::int64_t /*count*/) { reader->prefetch(); };
  return joined;
}

}  // namespace keel::formats
