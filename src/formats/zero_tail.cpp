#include "formats/zero_tail.h"

#include <algorithm>
#include <functional>

#include "base/errors.h"

namespace keel::formats {
namespace {

constexpr std::size_t kSample = 64;

/// Biases and sinks may be zeros, and so may Gemma's norms in a folder, which hold their gain less 1. So may
/// the last projection of a branch, in a layer that was added and not trained, and the groups and zero
/// points of a quantized weight, and the second matrix of an untrained adapter.
bool may_be_zeros(const TensorInfo& tensor) {
  constexpr std::string_view kWords[] = {"bias",       "sinks",  "norm",   "ffn_down", "attn_output",
                                         "down_proj",  "o_proj", "c_proj", ".w2.",     "g_idx",
                                         "zero_point", "lora_b", "lora_B"};
  const bool is_gguf_norm = tensor.name.ends_with("norm.weight") &&
                            (tensor.name.starts_with("blk.") || tensor.name.starts_with("output_"));
  return !is_gguf_norm && std::ranges::any_of(kWords, [&](std::string_view word) {
    return tensor.name.find(word) != std::string::npos;
  });
}

/// The length of the bytes without the zeros at their end.
std::size_t length_without_zeros(const HostBuffer& bytes) {
  const auto is_set = [](std::byte byte) { return byte != std::byte{0}; };
  const std::span<const std::byte> all = bytes.bytes();
  return static_cast<std::size_t>(all.rend() - std::find_if(all.rbegin(), all.rend(), is_set));
}

/// Whether values like those of trained weights end at this byte.
bool is_dense_before(const TensorInfo& tensor, std::size_t end) {
  if (end < kSample) return false;
  const auto zeros =
      std::ranges::count(tensor.stored.bytes.bytes().subspan(end - kSample, kSample), std::byte{0});
  return static_cast<std::size_t>(zeros) <= kSample * 5 / 8;
}

/// Whether dense values stop after `length` bytes, and padding cannot explain the `zeros` that follow.
/// Padding starts with a row, and is less than half of a tensor.
bool breaks_off(const TensorInfo& tensor, std::size_t length, std::size_t zeros) {
  constexpr std::size_t kSlack = 16;  // The last few values of a row may be zeros by chance.
  const std::size_t size = tensor.stored.bytes.size();
  const std::size_t row_bytes = size / static_cast<std::size_t>(tensor.shape.row_count());
  if (!is_dense_before(tensor, length)) return false;
  if (length <= size / 2 && !may_be_zeros(tensor) && is_dense_before(tensor, kSample)) return true;
  return zeros >= 2 * row_bytes && row_bytes - 1 - (length - 1) % row_bytes >= kSlack;
}

}  // namespace

Status check_no_zero_tail(std::span<const TensorInfo> tensors, std::string_view name) {
  std::vector<const TensorInfo*> last_first;
  for (const TensorInfo& tensor : tensors) {
    if (tensor.stored.bytes.size() > 0) last_first.push_back(&tensor);
  }
  std::ranges::sort(last_first, std::greater(),
                    [](const TensorInfo* each) { return each->stored.bytes.data(); });

  std::size_t zeros = 0;
  for (const TensorInfo* tensor : last_first) {
    const HostBuffer& bytes = tensor->stored.bytes;
    const std::size_t length = length_without_zeros(bytes);
    zeros += bytes.size() - length;
    const bool is_damaged = length == 0 ? !may_be_zeros(*tensor) : breaks_off(*tensor, length, zeros);
    bytes.evict();
    if (is_damaged) {
      return error(StatusCode::kBadData,
                   "{} is damaged: it ends in at least {} of zeros, which take in tensor {}. An unfinished "
                   "download leaves a file like that. Download it again.",
                   name, format_bytes(zeros), printable(tensor->name));
    }
    if (length > 0) break;
  }
  return {};
}

}  // namespace keel::formats
