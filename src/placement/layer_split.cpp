#include "placement/layer_split.h"

#include <algorithm>

#include "base/errors.h"
#include "exec/probe.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "placement/tensor_split.h"

namespace keel::engine {
namespace {

bool any_above_zero(std::span<const float> shares) {
  return std::any_of(shares.begin(), shares.end(), [](float share) { return share > 0; });
}

bool are_alike(const DeviceInfo& a, const DeviceInfo& b) {
  return a.description == b.description && a.properties == b.properties;
}

}  // namespace

std::string describe_layers(const LayerSplit& split, std::size_t device) {
  const auto output = split.end() - 1;
  const auto first = std::find(split.begin(), output, device) - split.begin();
  const auto count = std::count(split.begin(), output, device);
  std::string text = count == 0 ? "" : std::to_string(first);
  if (count > 1) text += fmt::format("-{}", first + count - 1);
  if (*output == device) text += text.empty() ? "output" : ", output";
  return text;
}

Result<LayerSplitter> LayerSplitter::create(const DeviceList& list, const ModelOptions& options) {
  LayerSplitter splitter;
  std::vector<std::size_t> all;
  for (std::size_t device = 0; device < list.listed; ++device) {
    all.push_back(device);
    if (options.accelerator_layers && !list.is_cpu(device)) splitter.layer_devices_.push_back(device);
  }
  if (splitter.layer_devices_.empty()) {
    splitter.layer_devices_ = all;
    if (options.accelerator_layers > 0) {
      log_failure(
          LogLevel::kInfo,
          Status(kInvalid, "only the CPU is in use, so the number of accelerator layers has no effect")
              .with_cause(Cause::kAcceleratorLayersIgnored));
    }
  } else {
    splitter.accelerator_layers_ = *options.accelerator_layers;
    splitter.cpu_ = list.first_cpu();
  }

  const std::span<const float> shares = options.shares;
  if (splitter.layer_devices_.size() == 1 && shares.size() > 1 && any_above_zero(shares)) {
    log_failure(LogLevel::kInfo,
                error(kInvalid, "{} has no device to share with, so the shares have no effect",
                      list.label(splitter.layer_devices_.front()))
                    .with_cause(Cause::kSharesIgnored));
  } else if (shares.size() > list.listed && any_above_zero(shares.subspan(list.listed))) {
    return too_many_shares(shares.size(), list.listed);
  }
  for (const std::size_t device : splitter.layer_devices_)
    splitter.shares_.push_back(device < shares.size() ? shares[device] : 0);
  if (!any_above_zero(splitter.shares_)) splitter.shares_.clear();

  // A measurement may come out otherwise next time, and with it the logits' last bits.
  if (splitter.fills() && !options.deterministic) {
    const bool cpu_comes_last = options.devices.empty() && list.is_cpu(splitter.layer_devices_.back());
    splitter.unranked_ = splitter.layer_devices_.size() - (cpu_comes_last ? 1 : 0);
  }
  return splitter;
}

Status LayerSplitter::rank(const DeviceList& list, DType weight_type) {
  const std::vector<std::size_t> candidates(layer_devices_.begin(), layer_devices_.begin() + unranked_);
  const auto like_the_first = [&](std::size_t device) {
    return are_alike(list.devices[device].info(), list.devices[candidates.front()].info());
  };
  if (!std::all_of(candidates.begin(), candidates.end(), like_the_first)) {
    std::vector<double> speeds;
    for (const std::size_t device : candidates) {
      KEEL_ASSIGN(speeds.emplace_back(), exec::probe_speed(list.devices[device], weight_type));
      log_message(LogLevel::kDebug, fmt::format("{}: {:.2f} billion multiply-adds per second in the probe",
                                                list.label(device), speeds.back() / 1e9));
    }
    const std::vector<std::size_t> order = plan::fastest_first(speeds);
    for (std::size_t i = 0; i < order.size(); ++i) layer_devices_[i] = candidates[order[i]];
  }
  unranked_ = 0;
  return {};
}

Result<LayerSplit> LayerSplitter::split(const DeviceList& list, std::size_t layers, DType weight_type,
                                        const plan::FitTest& fits) {
  const std::size_t taken = std::min(accelerator_layers_.value_or(layers), layers);
  const auto whole = [&](std::span<const std::size_t> last) {
    LayerSplit split(layers - taken, cpu_);
    split.insert(split.end(), last.begin(), last.end());
    return split;
  };
  if (taken == 0) return whole({});
  if (!shares_.empty()) {
    std::vector<std::size_t> last = plan::split_by_shares(taken, shares_);
    for (std::size_t& device : last) device = layer_devices_[device];
    return whole(last);
  }
  KEEL_TRY(rank(list, weight_type));
  KEEL_ASSIGN(const std::vector<std::size_t> last,
              plan::split_by_filling(taken, layer_devices_,
                                     [&](auto tried, auto settled) { return fits(whole(tried), settled); }));
  return whole(last);
}

}  // namespace keel::engine
