#pragma once

#include <string>

#include "models/builder.h"
#include "models/settings.h"

namespace keel::models {

/// A causal depthwise convolution, from the tensor `NAME.weight` [channels, taps] and a bias if the file has
/// one. It is applied in parts, each with a state of its own, so that a tensor split can divide every part by
/// heads.
class Convolution {
 public:
  /// The taps are `dilation` tokens apart.
  Convolution(ModelBuilder& b, const std::string& name, std::int64_t channels, std::int64_t taps,
              std::int64_t dilation = 1);

  /// Convolves x [tokens, heads, size] with the next channels.
  Value apply(Value x, const std::string& name);

 private:
  ModelBuilder& b_;
  const formats::TensorInfo* filters_;
  Value bias_;
  std::int64_t taps_;
  std::int64_t dilation_;
  std::int64_t next_channel_ = 0;
};

std::int64_t read_conv_taps(Settings& keys, std::string_view key);

/// The mixer of LFM2: a convolution between two gates. Takes the normed input, and returns heads.
Value short_conv(ModelBuilder& b, const ShortConvSpec& spec, Value x);

}  // namespace keel::models
