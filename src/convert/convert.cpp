#include "convert/convert.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <tuple>
#include <vector>

#include "base/checked.h"
#include "base/errors.h"
#include "convert/quant_mix.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/writer.h"
#include "keel/base/log.h"
#include "models/model.h"
#include "os/thread_pool.h"
#include "tensor/codecs.h"
#include "tensor/traits.h"

namespace keel::models {
namespace {

using formats::GgufWriter;
using formats::ModelFile;
using formats::TensorInfo;

constexpr std::int64_t kValuesPerStep = 1 << 20;
constexpr std::int64_t kValuesPerUnit = 1 << 12;

constexpr std::string_view kFileTypeKey = "general.file_type";
struct FileType {
  std::uint32_t id;
  std::string_view name;
};
/// The files that mix several types. The id of a file of one type is in that type's traits.
constexpr FileType kMixes[] = {{11, "Q3_K_S"}, {12, "Q3_K_M"}, {13, "Q3_K_L"}, {14, "Q4_K_S"},
                               {15, "Q4_K_M"}, {16, "Q5_K_S"}, {17, "Q5_K_M"}, {21, "Q2_K_S"},
                               {22, "IQ3_XS"}, {27, "IQ3_M"},  {29, "IQ2_M"}};

std::vector<FileType> file_types() {
  std::vector<FileType> types(std::begin(kMixes), std::end(kMixes));
  for (const DTypeInfo& type : all_dtypes()) {
    if (const auto id = traits_of(type.dtype).file_type) types.push_back({*id, type.name});
  }
  return types;
}

Result<std::vector<GgufWriter::Tensor>> choose_types(const ModelFile& source, const ModelSpec& model,
                                                     std::optional<DType> requested) {
  std::vector<GgufWriter::Tensor> tensors;
  int fallbacks = 0;
  int requantized = 0;
  for (const TensorInfo& tensor : source.tensors()) {
    KEEL_ASSIGN(const TensorType old_type, tensor.type());
    DType dtype = requested ? wanted_type(source, model, tensor, *requested) : old_type.dtype;
    if (!is_gguf_type(dtype)) dtype = DType::kBF16;
    if (tensor.shape.row_size() % info(dtype).block_size != 0) dtype = with_small_blocks(dtype);
    if (tensor.shape.row_size() % info(dtype).block_size != 0) {
      dtype = DType::kF16;
      ++fallbacks;
    }
    if (dtype != old_type.dtype && is_quantized(dtype) && is_quantized(old_type.dtype)) ++requantized;
    tensors.push_back({tensor.name, {dtype, tensor.shape}});
  }
  if (fallbacks > 0) {
    log_message(LogLevel::kWarning,
                fmt::format("{} tensors are written as F16, because their rows are not whole {} blocks",
                            fallbacks, info(*requested).name));
  }
  if (requantized > 0) {
    log_message(LogLevel::kWarning,
                fmt::format("{} tensors are quantized a second time; converting from F16 or BF16 loses less",
                            requantized));
  }
  return tensors;
}

formats::Metadata output_metadata(const ModelFile& source, std::optional<DType> requested) {
  formats::Metadata metadata = source.metadata();
  for (const std::string_view key : {formats::kShardIndexKey, formats::kShardCountKey,
                                     formats::kShardTensorsKey, formats::kAlignmentKey}) {
    metadata.erase(key);
  }
  if (requested || !metadata.contains(kFileTypeKey)) {
    const std::string name = requested ? convert_type_name(*requested) : file_type_name(source);
    for (const FileType& type : file_types()) {
      if (type.name == name) metadata.set(kFileTypeKey, type.id);
    }
  }
  if (requested && is_quantized(*requested)) metadata.set("general.quantization_version", std::uint32_t{2});
  return metadata;
}

/// Converts runs of rows, in buffers that it reuses.
class RowConverter {
 public:
  explicit RowConverter(ThreadPool& pool) : pool_(pool) {}

  /// The result is valid until the next call, and as long as `rows`.
  Result<std::span<const std::byte>> convert(const HostBuffer& rows, DType from, DType to,
                                             std::int64_t count) {
    values_.resize(static_cast<std::size_t>(count));
    dequantize(from, rows.data(), values_);
    if (!all_finite()) {
      return Status(StatusCode::kBadData,
                    "it holds NaN or infinity, so the weights are damaged. Download the model again.");
    }
    if (from == to) return rows.bytes();
    encoded_.resize(bytes_of(to, count));
    pool_.for_ranges(ceil_div(count, kValuesPerUnit), [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t first = begin * kValuesPerUnit;
      quantize(to, std::span(values_).subspan(first, std::min(end * kValuesPerUnit, count) - first),
               encoded_.data() + bytes_of(to, first));
    });
    dequantize(to, encoded_.data(), values_);
    if (!all_finite()) {
      return error(StatusCode::kOutOfRange, "it holds a weight too large for {}. Convert to bf16 or f32.",
                   info(to).name);
    }
    return std::span<const std::byte>(encoded_);
  }

 private:
  bool all_finite() const {
    return std::all_of(values_.begin(), values_.end(), [](float x) { return std::isfinite(x); });
  }

  ThreadPool& pool_;
  std::vector<float> values_;
  std::vector<std::byte> encoded_;
};

Status write_tensors(const ModelFile& source, std::span<const GgufWriter::Tensor> targets, GgufWriter& writer,
                     const ProgressCallback& report, int threads) {
  Progress progress{"converting"};
  for (const TensorInfo& tensor : source.tensors()) progress.total += tensor.bytes;
  KEEL_ASSIGN(const auto pool, ThreadPool::create(threads));
  RowConverter converter(*pool);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const TensorInfo& tensor = source.tensors()[i];
    KEEL_ASSIGN(const TensorType type, tensor.type());
    const std::int64_t step = std::max<std::int64_t>(kValuesPerStep / type.shape.row_size(), 1);
    for (std::int64_t first = 0; first < type.shape.row_count(); first += step) {
      const std::int64_t count = std::min(step, type.shape.row_count() - first);
      KEEL_ASSIGN(const HostBuffer rows, read_rows(tensor, first, count));
      const auto bytes =
          converter.convert(rows, type.dtype, targets[i].type.dtype, count * type.shape.row_size());
      KEEL_TRY(bytes.status().within(fmt::format("{}: tensor {}", source.path(), printable(tensor.name))));
      KEEL_TRY(writer.write(*bytes));
      rows.evict();
      progress.done += rows.size();
      if (report && !report(progress)) return {StatusCode::kCancelled, "the conversion was cancelled"};
    }
    tensor.stored.bytes.evict();
  }
  return {};
}

Status write_model(const ModelFile& source, const ModelSpec& sizes, const std::string& output_path,
                   const ConvertOptions& options) {
  KEEL_TRY(source.origin().damage);
  const auto targets = choose_types(source, sizes, options.type);
  KEEL_TRY(targets.status().within(source.path()));

  KEEL_ASSIGN(GgufWriter writer, GgufWriter::create(output_path, output_metadata(source, options.type),
                                                    *targets, options.byte_order));
  const Status written = write_tensors(source, *targets, writer, options.progress, options.threads);
  KEEL_TRY(source.verify());
  KEEL_TRY(written);
  return writer.commit();
}

}  // namespace

std::vector<DType> convert_types() {
  std::vector<DType> types;
  std::ranges::copy_if(kDTypes, std::back_inserter(types), can_quantize);
  std::ranges::sort(types, {}, [](DType type) {
    return std::tuple(info(type).block_size, -static_cast<std::int64_t>(info(type).block_bytes), type);
  });
  return types;
}

std::string convert_type_name(DType type) {
  return std::string(info(type).name) + (traits_of(type).file_type ? "" : "_M");
}

Status convert(const ModelFile& source, const std::string& output_path, const ConvertOptions& options) {
  if (options.type && !can_quantize(*options.type)) {
    std::string names;
    for (const DType dtype : convert_types())
      names += fmt::format("{}{}", names.empty() ? "" : ", ", convert_type_name(dtype));
    return error(StatusCode::kUnsupported, "Keel cannot write {}. Choose one of {}.",
                 info(*options.type).name, names);
  }
  // Any GGUF can be copied. Choosing types, or translating a folder, takes knowing every tensor.
  const bool is_copy =
      source.origin().format.starts_with("GGUF") && (!options.type || source.tensors().empty());
  if (is_copy) return write_model(source, {}, output_path, options);
  KEEL_ASSIGN(const Model model, Model::create(source));
  return write_model(model.file(), model.spec(), output_path, options);
}

std::string file_type_name(const ModelFile& file) {
  if (const Result<std::int64_t> id = file.metadata().integer(kFileTypeKey); id.ok()) {
    for (const FileType& type : file_types()) {
      if (type.id == *id) return std::string(type.name);
    }
  }
  std::map<std::string, std::uint64_t> counts;
  for (const TensorInfo& tensor : file.tensors()) counts[tensor.type_name()] += tensor.shape.element_count();
  const auto most = std::max_element(counts.begin(), counts.end(),
                                     [](const auto& a, const auto& b) { return a.second < b.second; });
  return most == counts.end() ? "none" : most->first;
}

}  // namespace keel::models
