#include "convert/importance_matrix.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/byte_order.h"
#include "base/errors.h"
#include "formats/assembled.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/reader.h"
#include "formats/gguf/writer.h"

namespace keel::models {
namespace {

constexpr std::string_view kSquaresEnding = ".in_sum2";
constexpr std::string_view kCountsEnding = ".counts";

Status not_an_importance_matrix() {
  return {StatusCode::kBadData,
          "this is no importance matrix, or it is damaged. Compute or download it again."};
}

}  // namespace

Result<ImportanceMatrix> ImportanceMatrix::read(const std::string& path) {
  KEEL_ASSIGN(const MappedFile file, MappedFile::open(path));
  const HostBuffer contents = file.buffer();
  ImportanceMatrix matrix;
  matrix.file_name = std::filesystem::path(path).filename();
  const bool is_gguf = std::ranges::equal(contents.slice(0, 4).bytes(), std::as_bytes(std::span("GGUF", 4)));
  KEEL_TRY((is_gguf ? matrix.read_gguf(path) : matrix.read_legacy(contents.bytes())).within(path));
  KEEL_TRY(file.verify());
  const auto is_sensible = [](double value) { return std::isfinite(value) && value >= 0; };
  for (const auto& [name, entry] : matrix.entries_) {
    if (std::ranges::all_of(entry.squares, is_sensible) && std::ranges::all_of(entry.counts, is_sensible))
      continue;
    return error(StatusCode::kBadData,
                 "{}: the entry for {} is negative or not finite. Compute or download it again.", path,
                 printable(name));
  }
  if (matrix.entries_.empty()) return not_an_importance_matrix().within(path);
  return matrix;
}

Status ImportanceMatrix::read_gguf(const std::string& path) {
  KEEL_ASSIGN(const formats::ModelFile file, formats::open_gguf(path));
  if (const auto names = file.metadata().strings("imatrix.datasets"); names.ok() && !names->empty())
    dataset = names->front();
  KEEL_ASSIGN(const std::int64_t count, file.metadata().integer("imatrix.chunk_count", 0));
  chunks = static_cast<std::uint32_t>(count);
  for (const formats::TensorInfo& tensor : file.tensors()) {
    if (!tensor.name.ends_with(kSquaresEnding)) continue;
    const std::string weight = tensor.name.substr(0, tensor.name.size() - kSquaresEnding.size());
    const formats::TensorInfo* counted = file.find(weight + std::string(kCountsEnding));
    if (counted == nullptr) return not_an_importance_matrix();
    KEEL_ASSIGN(const std::vector<float> squares, formats::read_floats(tensor));
    KEEL_ASSIGN(const std::vector<float> counts, formats::read_floats(*counted));
    entries_[weight] = {{squares.begin(), squares.end()}, {counts.begin(), counts.end()}};
  }
  return {};
}

/// The file has the number of entries. Each has the length of its name, the name, a count, the number of its
/// values, and the values. All numbers have 32 bits.
Status ImportanceMatrix::read_legacy(std::span<const std::byte> bytes) {
  const auto take = [&](std::size_t size) -> Result<const std::byte*> {
    if (size > bytes.size()) return not_an_importance_matrix();
    return std::exchange(bytes, bytes.subspan(size)).data();
  };
  const auto number = [&]() -> Result<std::size_t> {
    KEEL_ASSIGN(const std::byte* at, take(4));
    return std::size_t{load<std::uint32_t>(at, std::endian::little)};
  };
  KEEL_ASSIGN(std::size_t left, number());
  for (; left > 0; --left) {
    KEEL_ASSIGN(const std::size_t length, number());
    KEEL_ASSIGN(const std::byte* name, take(length));
    KEEL_ASSIGN(const std::size_t count, number());
    KEEL_ASSIGN(const std::size_t size, number());
    KEEL_ASSIGN(const std::byte* values, take(4 * size));
    Entry& entry = entries_[{reinterpret_cast<const char*>(name), length}];
    entry = {std::vector<double>(size), {static_cast<double>(std::max<std::size_t>(count, 1))}};
    for (std::size_t i = 0; i < size; ++i)
      entry.squares[i] = std::bit_cast<float>(load<std::uint32_t>(values + 4 * i, std::endian::little));
  }
  return {};
}

Status ImportanceMatrix::write(const std::string& path) const {
  formats::Metadata metadata;
  metadata.set("general.type", "imatrix");
  metadata.set("imatrix.datasets", std::vector{dataset});
  metadata.set("imatrix.chunk_count", chunks);
  metadata.set("imatrix.chunk_size", chunk_size);
  std::vector<formats::GgufWriter::Tensor> tensors;
  for (const auto& [name, entry] : entries_) {
    const std::int64_t matrices = std::ssize(entry.counts);
    tensors.push_back({name + std::string(kSquaresEnding),
                       {DType::kF32, {matrices, std::ssize(entry.squares) / matrices}}});
    tensors.push_back({name + std::string(kCountsEnding), {DType::kF32, {matrices, 1}}});
  }
  KEEL_ASSIGN(formats::GgufWriter writer,
              formats::GgufWriter::create(path, metadata, tensors, std::endian::little));
  for (const auto& [name, entry] : entries_) {
    for (const std::vector<double>* sums : {&entry.squares, &entry.counts}) {
      const std::vector<float> values(sums->begin(), sums->end());
      KEEL_TRY(writer.write(std::as_bytes(std::span(values))));
    }
  }
  return writer.commit();
}

void ImportanceMatrix::add(const std::string& weight, std::int64_t matrices, std::int64_t matrix,
                           std::span<const float> row) {
  Entry& entry = entries_[weight];
  entry.counts.resize(static_cast<std::size_t>(matrices));
  entry.squares.resize(entry.counts.size() * row.size());
  ++entry.counts[matrix];
  double* sums = &entry.squares[matrix * row.size()];
  for (const float value : row) *sums++ += static_cast<double>(value) * value;
}

Result<std::vector<float>> ImportanceMatrix::of(const std::string& weight, const Shape& shape) const {
  const auto found = entries_.find(weight);
  if (found == entries_.end()) return std::vector<float>();
  const auto& [squares, counts] = found->second;
  const auto matrices = static_cast<std::size_t>(shape.rank() == 3 ? shape[0] : 1);
  const auto columns = static_cast<std::size_t>(shape.row_size());
  if (squares.size() != matrices * columns || (counts.size() != 1 && counts.size() != matrices)) {
    return error(kInvalid,
                 "the importance matrix has {} values for {}, which is {}. Give the one that was computed "
                 "for this model.",
                 squares.size(), printable(weight), to_string(shape));
  }
  std::vector<float> means(squares.size());
  for (std::size_t i = 0; i < means.size(); ++i) {
    const double count = counts[i / columns % counts.size()];
    means[i] = count >= 1 ? static_cast<float>(squares[i] / count) : 1;
  }
  return means;
}

}  // namespace keel::models
