#include "recording.h"

#include <filesystem>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/strings.h"
#include "formats/json_file.h"
#include "os/files.h"
#include "support/engine_helpers.h"
#include "support/paths.h"

namespace keel::test {
namespace {

template <class T>
void append_little_endian(T value, std::string& out) {
  out.resize(out.size() + sizeof(T));
  store(&out[out.size() - sizeof(T)], value, std::endian::little);
}

/// The formula of tools/oracle/tiny.py.
float noise(std::uint64_t tensor, std::uint64_t element) {
  std::uint64_t state = ((tensor << 32) + element) * 0x9E3779B97F4A7C15;
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
  return static_cast<float>(state >> 48) * 0x1p-17F - 0.25F;
}

}  // namespace

std::string safetensors(const Json& shapes) {
  std::vector<std::string> entries;
  std::string data;
  for (const auto& [name, sizes] : shapes.sorted_members()) {
    std::vector<std::string> shape;
    std::uint64_t count = 1;
    for (const std::int32_t size : integers(sizes)) {
      shape.push_back(std::to_string(size));
      count *= size;
    }
    const float centre = shape.size() == 1 && (name.ends_with(".weight") || name.ends_with("scale") ||
                                               name.ends_with("scalar"))
                             ? 1
                             : 0;
    const std::size_t begin = data.size();
    for (std::uint64_t i = 0; i < count; ++i) append_little_endian(centre + noise(entries.size(), i), data);
    entries.push_back(fmt::format(R"("{}":{{"dtype":"F32","shape":[{}],"data_offsets":[{},{}]}})", name,
                                  join(shape, ","), begin, data.size()));
  }
  const std::string header = "{" + join(entries, ",") + "}";
  std::string file;
  append_little_endian<std::uint64_t>(header.size(), file);
  return file + header + data;
}

std::vector<std::int32_t> integers(const Json& array) {
  std::vector<std::int32_t> numbers;
  for (const Json& number : array.elements())
    numbers.push_back(static_cast<std::int32_t>(number.integer().value()));
  return numbers;
}

double logit_error(std::span<const float> rows, const Json& expected) {
  const std::size_t count = expected["tokens"].elements().size();
  const auto stride = static_cast<std::size_t>(expected["stride"].integer().value_or(1));
  double error = 0;
  double energy = 0;
  for (std::size_t position = 0; position < count; ++position) {
    std::size_t at = position * (rows.size() / count);
    for (const Json& entry : expected["logits"][std::to_string(position)].elements()) {
      if (at >= rows.size()) throw std::out_of_range("too few logits");
      const double wanted = entry.real().value();
      error += (rows[at] - wanted) * (rows[at] - wanted);
      energy += wanted * wanted;
      at += stride;
    }
  }
  return error / energy;
}

double logit_error(const Model& model, const Json& expected, std::int32_t pass_tokens) {
  return logit_error(
      logits_of(model, integers(expected["tokens"]), {.length = 64, .pass_tokens = pass_tokens}), expected);
}

RecordedModel::RecordedModel(const std::string& name)
    : expected(must(
          formats::read_json_file(source_path("tests/integration/recorded/") + name + "/expected.json"))) {
  std::filesystem::copy_file(source_path("tests/integration/recorded/") + name + "/config.json",
                             folder / "config.json");
  folder.write("model.safetensors", safetensors(expected["tensors"]));
}

void RecordedModel::set_in_config(std::string_view key, std::string_view value) const {
  // Of two members with one name, the later counts.
  const std::string text = must(read_file(folder / "config.json", Json::kMaxBytes));
  folder.write("config.json", fmt::format(R"({}, "{}": {}}})", text.substr(0, text.rfind('}')), key, value));
}

}  // namespace keel::test
