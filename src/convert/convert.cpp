#include "convert/convert.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <iterator>
#include <map>
#include <tuple>
#include <vector>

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

formats::Metadata output_metadata(const ModelFile& source, const ConvertOptions& options) {
  const std::optional<DType> requested = options.type;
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
  if (const ImportanceMatrix* importance = options.importance) {
    metadata.set("quantize.imatrix.file", importance->file_name);
    metadata.set("quantize.imatrix.dataset", importance->dataset);
    metadata.set("quantize.imatrix.entries_count", static_cast<std::uint32_t>(importance->size()));
    metadata.set("quantize.imatrix.chunks_count", importance->chunks);
  }
  return metadata;
}

/// Converts runs of a tensor's rows, in buffers that it reuses.
class RowConverter {
 public:
  explicit RowConverter(ThreadPool& pool) : pool_(pool) {}

  /// `importance` is empty, or has a value for each column of each matrix.
  void begin(const TensorType& from, DType to, std::vector<float> importance) {
    from_ = from;
    to_ = to;
    importance_ = std::move(importance);
  }

  /// The result is valid until the next call, and as long as `rows`.
  Result<std::span<const std::byte>> convert(const HostBuffer& rows, std::int64_t first, std::int64_t count) {
    const std::int64_t columns = from_.shape.row_size();
    values_.resize(static_cast<std::size_t>(count * columns));
    encoded_.resize(bytes_of(to_, count * columns));
    std::atomic<bool> is_damaged = false;
    std::atomic<bool> overflows = false;
    pool_.for_ranges(count, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        const std::span values(&values_[row * columns], static_cast<std::size_t>(columns));
        dequantize(from_.dtype, rows.data() + row * from_.row_bytes(), values);
        const bool is_modest = all_below(values, kHeldByEveryType);
        if (!is_modest && !all_below(values, INFINITY)) is_damaged = true;
        if (from_.dtype == to_) continue;
        std::byte* const out = &encoded_[bytes_of(to_, row * columns)];
        quantize(to_, values, out, importance_of(first + row));
        if (is_modest) continue;
        dequantize(to_, out, values);
        if (!all_below(values, INFINITY)) overflows = true;
      }
    });
    if (is_damaged) {
      return Status(StatusCode::kBadData,
                    "it holds NaN or infinity, so the weights are damaged. Download the model again.");
    }
    if (overflows) {
      return error(StatusCode::kOutOfRange, "it holds a weight too large for {}. Convert to bf16 or f32.",
                   info(to_).name);
    }
    return from_.dtype == to_ ? rows.bytes() : std::span<const std::byte>(encoded_);
  }

 private:
  static constexpr float kHeldByEveryType = 1024;

  static bool all_below(std::span<const float> values, float limit) {
    return std::ranges::all_of(values, [=](float x) { return std::abs(x) < limit; });
  }
  const float* importance_of(std::int64_t row) const {
    if (importance_.empty()) return nullptr;
    return &importance_[(from_.shape.rank() == 3 ? row / from_.shape[1] : 0) * from_.shape.row_size()];
  }

  ThreadPool& pool_;
  TensorType from_;
  DType to_ = DType::kF32;
  std::vector<float> importance_;
  std::vector<float> values_;
  std::vector<std::byte> encoded_;
};

Result<std::vector<float>> find_importance(const ConvertOptions& options, const TensorInfo& tensor) {
  return options.importance != nullptr ? options.importance->of(tensor.name, tensor.shape)
                                       : std::vector<float>();
}

Status check_importance(const ModelFile& source, const ConvertOptions& options) {
  if (options.importance == nullptr) return {};
  if (!options.type || !is_quantized(*options.type))
    return {kInvalid, "an importance matrix is only for quantizing. Choose a type such as Q4_K_M."};
  bool has_any = false;
  for (const TensorInfo& tensor : source.tensors()) {
    KEEL_ASSIGN(const std::vector<float> importance, find_importance(options, tensor));
    has_any = has_any || !importance.empty();
  }
  if (has_any) return {};
  return {kInvalid,
          "the importance matrix has no entry for any tensor of the model. Give the one that was computed "
          "for it."};
}

Status write_tensors(const ModelFile& source, std::span<const GgufWriter::Tensor> targets, GgufWriter& writer,
                     const ConvertOptions& options) {
  Progress progress{"converting"};
  for (const TensorInfo& tensor : source.tensors()) progress.total += tensor.bytes;
  KEEL_ASSIGN(const auto pool, ThreadPool::create(options.threads));
  RowConverter converter(*pool);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const TensorInfo& tensor = source.tensors()[i];
    KEEL_ASSIGN(const TensorType type, tensor.type());
    KEEL_ASSIGN(std::vector<float> importance, find_importance(options, tensor));
    converter.begin(type, targets[i].type.dtype, std::move(importance));
    const std::int64_t step = std::max<std::int64_t>(kValuesPerStep / type.shape.row_size(), 1);
    for (std::int64_t first = 0; first < type.shape.row_count(); first += step) {
      const std::int64_t count = std::min(step, type.shape.row_count() - first);
      KEEL_ASSIGN(const HostBuffer rows, read_rows(tensor, first, count));
      const auto bytes = converter.convert(rows, first, count);
      KEEL_TRY(bytes.status().within(fmt::format("{}: tensor {}", source.path(), printable(tensor.name))));
      KEEL_TRY(writer.write(*bytes));
      rows.evict();
      progress.done += rows.size();
      if (options.progress && !options.progress(progress))
        return {StatusCode::kCancelled, "the conversion was cancelled"};
    }
    tensor.stored.bytes.evict();
  }
  return {};
}

Status write_model(const ModelFile& source, const ModelSpec& sizes, const std::string& output_path,
                   const ConvertOptions& options) {
  KEEL_TRY(source.origin().damage);
  KEEL_TRY(check_importance(source, options));
  const auto targets = choose_types(source, sizes, options.type);
  KEEL_TRY(targets.status().within(source.path()));

  KEEL_ASSIGN(GgufWriter writer, GgufWriter::create(output_path, output_metadata(source, options), *targets,
                                                    options.byte_order));
  const Status written = write_tensors(source, *targets, writer, options);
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
