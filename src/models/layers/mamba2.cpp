#include "models/layers/mamba2.h"

#include <cmath>

#include "base/errors.h"
#include "formats/assembled.h"
#include "models/layers/columns.h"
#include "models/layers/convolution.h"
#include "models/layers/norms.h"

namespace keel::models {

Mamba2Spec read_mamba2(Settings& keys) {
  Mamba2Spec spec{.heads = keys.count_up_to("ssm.time_step_rank", kMaxHeadSize),
                  .groups = keys.count("ssm.group_count"),
                  .state_size = keys.count_up_to("ssm.state_size", kMaxHeadSize),
                  .conv_taps = read_conv_taps(keys, "ssm.conv_kernel")};
  const std::int64_t width = keys.count("ssm.inner_size");
  spec.head_size = width / spec.heads;
  keys.require(width % spec.heads == 0, "ssm.inner_size",
               fmt::format("must be a multiple of the {} heads", spec.heads));
  keys.require(spec.heads % spec.groups == 0, "ssm.group_count",
               fmt::format("must divide the {} heads", spec.heads));
  return spec;
}

Value mamba2(ModelBuilder& b, const Mamba2Spec& spec, Value x) {
  GraphBuilder& graph = b.graph();
  const std::int64_t heads = spec.heads;
  const std::int64_t width = heads * spec.head_size;
  const std::int64_t channels = width + 2 * spec.groups * spec.state_size;
  Columns columns(b, b.linear(x, "ssm_in", width + channels + heads));
  const Value gate = columns.take(heads, spec.head_size);
  Convolution convolution(b, "ssm_conv1d", channels, spec.conv_taps);
  const auto convolved = [&](std::int64_t count, std::int64_t size, const std::string& name) {
    return graph.activate(convolution.apply(columns.take(count, size), name), Activation::kSilu);
  };
  const Value inputs = convolved(heads, spec.head_size, "x_conv");
  const Value writes = convolved(spec.groups, spec.state_size, "b_conv");
  const Value reads = convolved(spec.groups, spec.state_size, "c_conv");

  const Value step_bias = b.weight("ssm_dt.bias", {heads});
  const Value step = graph.unary(graph.add(columns.take(heads), step_bias), Unary::kSoftplus);
  const Value log_decay = graph.mul(step, graph.reshape(b.weight("ssm_a", {heads, 1}, true), {heads}));
  const Value state =
      b.cache(CacheKind::kRecurrent, "ssm_state", {DType::kF32, {heads, spec.state_size, spec.head_size}});
  const Value scanned = b.named(
      graph.selective_scan(inputs, writes, reads, log_decay, step, state, b.input(Input::kStateSlots))[0],
      "ssm_scan");
  const Value mixed = graph.add(graph.mul(inputs, b.weight("ssm_d", {heads, 1}, true)), scanned);
  const Value gated = b.named(graph.gated(gate, mixed, Activation::kSilu), "ssm_gated");
  return grouped_rms_norm(b, graph.reshape(gated, {b.shape(x)[0], spec.groups, width / spec.groups}),
                          "ssm_norm");
}

void import_mamba2(Settings& config, const Mamba2Spec& spec, std::string_view conv_bias_key,
                   std::string_view bias_key, ImportedConfig& out) {
  out.set_count("ssm.conv_kernel", spec.conv_taps);
  out.set_count("ssm.state_size", spec.state_size);
  out.set_count("ssm.group_count", spec.groups);
  out.set_count("ssm.time_step_rank", spec.heads);
  out.set_count("ssm.inner_size", std::min(spec.heads * spec.head_size, Settings::kMaxCount + 1));
  const bool has_biases = config.flag(bias_key, false);
  out.optional_tensors.insert(
      out.optional_tensors.end(),
      {{"ssm_conv1d.bias", "ssm_conv1d.weight", conv_bias_key, config.flag(conv_bias_key, true)},
       {"ssm_in.bias", "ssm_in.weight", bias_key, has_biases},
       {"ssm_out.bias", "ssm_out.weight", bias_key, has_biases}});
  constexpr InertKey kLimits[] = {{"time_step_limit", "0 inf", "limits on Mamba's step"},
                                  {"mamba_dt_limit", "0 inf", "limits on Mamba's step"}};
  config.refuse_unless_inert(kLimits);
}

Status rearrange_mamba2(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors) {
  const auto* spec = model.first<Mamba2Spec>();
  for (formats::TensorInfo& tensor : tensors) {
    if (spec == nullptr || tensor.shape.rank() != 1) continue;
    const std::int64_t size = tensor.shape[0];
    if (tensor.name.ends_with(".ssm_norm.weight") && size % spec->groups == 0)
      tensor.shape = {spec->groups, size / spec->groups};
    if (tensor.name.ends_with(".ssm_a") || tensor.name.ends_with(".ssm_d")) tensor.shape = {size, 1};
    if (!tensor.name.ends_with(".ssm_a")) continue;
    KEEL_ASSIGN(tensor, formats::each_value(tensor, [](float a_log) { return -std::exp(a_log); }));
  }
  return {};
}

}  // namespace keel::models
