#include "formats/gguf/writer.h"

#include <algorithm>
#include <array>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "formats/gguf/gguf.h"
#include "tensor/codecs.h"

namespace keel::formats {
namespace {

constexpr std::uint32_t kVersion = 3;
constexpr std::size_t kMaxNameBytes = 63;  ///< What ggml reads.
constexpr std::size_t kSwapBufferBytes = 1 << 20;

class HeaderEncoder {
 public:
  explicit HeaderEncoder(std::endian byte_order) : byte_order_(byte_order) { append(kGgufMagic); }

  std::span<const std::byte> bytes() const { return bytes_; }

  template <class T>
  void number(T value) {
    bytes_.resize(bytes_.size() + sizeof(T));
    store(bytes_.data() + bytes_.size() - sizeof(T), value, byte_order_);
  }

  void string(std::string_view text) {
    number<std::uint64_t>(text.size());
    append(text);
  }

  void value(const MetadataValue& value) {
    if (value.is_array()) number(kGgufArray);
    number(static_cast<std::uint32_t>(value.type()));
    if (value.is_array()) number<std::uint64_t>(value.size());
    for (const std::string& text : value.strings()) string(text);
    const std::span<std::byte> numbers = append(value.number_bytes());
    if (byte_order_ != std::endian::native) swap_numbers(value.type(), numbers);
  }

  void tensor(const GgufWriter::Tensor& tensor, std::uint64_t offset) {
    const Shape& shape = tensor.type.shape;
    string(tensor.name);
    number<std::uint32_t>(shape.rank());
    for (int axis = shape.rank() - 1; axis >= 0; --axis) number(shape[axis]);
    number(static_cast<std::uint32_t>(tensor.type.dtype));
    number(offset);
  }

 private:
  std::span<std::byte> append(std::span<const std::byte> more) {
    const std::size_t start = bytes_.size();
    bytes_.resize(start + more.size());
    std::copy(more.begin(), more.end(), bytes_.data() + start);
    return std::span(bytes_).subspan(start);
  }
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }

  std::endian byte_order_;
  std::vector<std::byte> bytes_;
};

Status write_swapped(OutputFile& file, DType dtype, std::span<const std::byte> blocks) {
  const std::size_t step = kSwapBufferBytes - kSwapBufferBytes % info(dtype).block_bytes;
  std::vector<std::byte> buffer;
  for (std::size_t start = 0; start < blocks.size(); start += step) {
    const auto part = blocks.subspan(start, std::min(step, blocks.size() - start));
    buffer.assign(part.begin(), part.end());
    swap_byte_order(dtype, buffer);
    KEEL_TRY(file.write(buffer));
  }
  return {};
}

}  // namespace

GgufWriter::GgufWriter(OutputFile file, std::vector<Tensor> tensors, std::endian byte_order,
                       std::size_t alignment)
    : file_(std::move(file)), tensors_(std::move(tensors)), byte_order_(byte_order), alignment_(alignment) {}

Result<GgufWriter> GgufWriter::create(const std::string& path, const Metadata& metadata,
                                      std::vector<Tensor> tensors, std::endian byte_order) {
  KEEL_ASSIGN(const std::size_t alignment, gguf_alignment(metadata));
  HeaderEncoder header(byte_order);
  header.number(kVersion);
  header.number<std::uint64_t>(tensors.size());
  header.number<std::uint64_t>(metadata.entries().size());
  for (const Metadata::Entry& entry : metadata.entries()) {
    header.string(entry.key);
    header.value(entry.value);
  }
  std::uint64_t data_size = 0;
  for (const Tensor& tensor : tensors) {
    KEEL_TRY(tensor.type.validate().within("tensor " + printable(tensor.name)));
    if (tensor.name.size() > kMaxNameBytes) {
      return error(StatusCode::kOutOfRange, "the name of tensor {} is longer than GGUF's limit of {} bytes",
                   printable(tensor.name), kMaxNameBytes);
    }
    header.tensor(tensor, data_size);
    data_size += round_up(tensor.type.bytes(), alignment);
  }

  // A file without tensors has no data to align.
  const std::size_t header_alignment = tensors.empty() ? 1 : alignment;
  KEEL_ASSIGN(OutputFile file, OutputFile::create(path));
  KEEL_TRY(file.reserve(round_up(header.bytes().size(), header_alignment) + data_size));
  KEEL_TRY(file.write(header.bytes()));
  GgufWriter writer(std::move(file), std::move(tensors), byte_order, header_alignment);
  KEEL_TRY(writer.pad(header.bytes().size()));
  return writer;
}

Status GgufWriter::pad(std::size_t size) {
  static constexpr std::array<std::byte, 4096> kZeros{};
  for (std::size_t left = round_up(size, alignment_) - size; left > 0;) {
    const std::size_t count = std::min(left, kZeros.size());
    KEEL_TRY(file_.write(std::span(kZeros).first(count)));
    left -= count;
  }
  return {};
}

Status GgufWriter::write(std::span<const std::byte> blocks) {
  if (current_ == tensors_.size()) return {StatusCode::kInvalidArgument, "every tensor is already written"};
  const auto& [name, type] = tensors_[current_];
  if (blocks.size() > type.bytes() - written_ || blocks.size() % info(type.dtype).block_bytes != 0) {
    return error(StatusCode::kInvalidArgument,
                 "{} bytes are not whole blocks within the {} that tensor {} lacks", blocks.size(),
                 type.bytes() - written_, printable(name));
  }
  KEEL_TRY(byte_order_ == std::endian::native ? file_.write(blocks)
                                              : write_swapped(file_, type.dtype, blocks));
  written_ += blocks.size();
  if (written_ < type.bytes()) return {};
  ++current_;
  return pad(std::exchange(written_, 0));
}

Status GgufWriter::commit() {
  if (current_ == tensors_.size()) return file_.commit();
  return error(StatusCode::kInvalidArgument, "tensor {} is not complete", printable(tensors_[current_].name));
}

}  // namespace keel::formats
