#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vectors.h"

namespace keel::kernels {

/// The element-wise and per-row kernels of KernelTable.
template <class V>
class Rowwise {
  using F = Floats<V>;

 public:
  static void add(const float* a, const float* b, float* out, std::int64_t size) {
    map(
        out, size, [](F x, F y) { return x + y; }, a, b);
  }

  static void mul(const float* a, const float* b, float* out, std::int64_t size) {
    map(
        out, size, [](F x, F y) { return x * y; }, a, b);
  }

  static void scale(const float* x, float factor, float* out, std::int64_t size) {
    map(
        out, size, [=](F value) { return value * factor; }, x);
  }

  static void blend(const float* a, float a_factor, const float* b, float b_factor, float* out,
                    std::int64_t size) {
    map(
        out, size, [=](F x, F y) { return V::fma(x, splat<F>(a_factor), y * b_factor); }, a, b);
  }

  static void soft_cap(const float* x, float limit, float* out, std::int64_t size) {
    const auto capped = [=](F z) {
      const F y = z / limit;
      const F e = decay<V>(-2.0F * larger(y, -y));
      const F magnitude = limit * (1.0F - e) / (1.0F + e);
      // Near 0 that difference loses digits, and the series does not.
      const F square = y * y;
      const F series =
          z +
          z * square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835))));
      return square >= 0.0625F ? (y < 0.0F ? -magnitude : magnitude) : series;
    };
    map(out, size, capped, x);
  }

  static void squared_relu(const float* x, float* out, std::int64_t size) {
    map(
        out, size, [](F z) { return z < 0.0F ? F{} : z * z; }, x);
  }

  static void gelu_erf(const float* x, float* out, std::int64_t size) {
    // The tail of the normal distribution is formula 26.2.17 of Abramowitz and Stegun, good to 7.5e-8.
    const auto curve = [](F z) {
      constexpr float kTerms[] = {-0.7265760135F, 0.7107068705F, -0.142248368F, 0.127414796F, 0};
      const F t = 1.0F / V::fma(larger(z, -z), splat<F>(0.2316419F), splat<F>(1.0F));
      F series = splat<F>(0.5307027145F);
      KEEL_UNROLL for (const float term : kTerms) series = V::fma(series, t, splat<F>(term));
      const F tail = series * decay<V>(-0.5F * z * z);
      return z * (z < 0.0F ? tail : 1.0F - tail);
    };
    map(out, size, curve, x);
  }

  static void exp_below(const float* x, float max, float* out, std::int64_t size) {
    map(
        out, size, [=](F z) { return decay<V>(z - max); }, x);
  }

  static void sigmoid(const float* x, float* out, std::int64_t size) {
    map(
        out, size, [](F z) { return 1.0F / (1.0F + exponential<V>(-z)); }, x);
  }

  static void activate(Activation activation, const float* x, const float* up, float* out,
                       std::int64_t size) {
    // Both are z * sigmoid(z * (linear + cubic * z^2)), since (1 + tanh y) / 2 = sigmoid(2y).
    const bool gelu = activation == Activation::kGelu;
    const F linear = splat<F>(gelu ? -1.59576912F : -1.0F);
    const float cubic = gelu ? -1.59576912F * 0.044715F : 0.0F;
    const auto curve = [=](F z) { return z / (1.0F + exponential<V>(z * V::fma(z * cubic, z, linear))); };
    if (up == nullptr) return map(out, size, curve, x);
    map(
        out, size, [=](F gate, F value) { return curve(gate) * value; }, x, up);
  }

  static void clamp_and_gate(const float* gate, const float* up, float scale, float limit, float* out,
                             std::int64_t size) {
    const auto at_most = [most = splat<F>(limit)](F x) { return x > most ? most : x; };
    const auto combine = [=](F g, F u) {
      g = at_most(g);
      return g / (1.0F + exponential<V>(g * -scale)) * (1.0F - at_most(-at_most(u)));
    };
    map(out, size, combine, gate, up);
  }

  static void normalize(const float* x, const float* weight, const float* bias, float epsilon, float* out,
                        std::int64_t size) {
    const auto count = static_cast<float>(size);
    if (bias != nullptr) {
      const float mean = sum(x, size, [](F value, F total) { return value + total; }) / count;
      map(
          out, size, [=](F value) { return value - mean; }, x);
      x = out;
    }
    const float squares = sum(x, size, [](F value, F total) { return V::fma(value, value, total); });
    const float factor = 1 / __builtin_sqrtf(squares / count + epsilon);
    if (bias == nullptr)
      return map(
          out, size, [=](F value, F w) { return value * factor * w; }, x, weight);
    map(
        out, size, [=](F value, F w, F b) { return V::fma(value * factor, w, b); }, x, weight, bias);
  }

  static void rotate(RopePairing pairing, const float* x, const float* cosines, const float* sines,
                     float* out, std::int64_t size) {
    const auto turn = [](F value, F partner, F cosine, F sine) {
      return V::fma(value, cosine, partner * sine);
    };
    if (pairing == RopePairing::kAdjacent) {
      const auto turn_neighbours = [=](F value, F cosine, F sine) {
        return turn(value, exchange_lanes<V, 1>(value), cosine, sine);
      };
      return map(out, size, turn_neighbours, x, cosines, sines);
    }
    const std::int64_t half = size / 2;
    map(out, half, turn, x, x + half, cosines, sines);
    map(out + half, half, turn, x + half, x, cosines + half, sines + half);
  }

  static void hadamard(const float* x, std::int64_t count, float* out, std::int64_t size) {
    const float factor = 1 / __builtin_sqrtf(static_cast<float>(count));
    map(
        out, size, [=](F values) { return butterflies<1>(values * factor, count); }, x);
    for (std::int64_t distance = V::kLanes; distance < count; distance *= 2) {
      for (float* run = out; run < out + size; run += 2 * distance) {
        for (float* low = run; low < run + distance; low += V::kLanes) {
          const F a = load_vector<F>(low);
          const F b = load_vector<F>(low + distance);
          store_vector(low, a + b);
          store_vector(low + distance, a - b);
        }
      }
    }
  }

  static void to_f16(const float* x, std::uint16_t* out, std::int64_t size) {
    std::int64_t i = 0;
    for (; i + V::kLanes <= size; i += V::kLanes) V::store_f16(out + i, load_vector<F>(x + i));
    if (i == size) return;
    std::uint16_t tail[V::kLanes];
    V::store_f16(tail, load_first<V>(x + i, size - i));
    std::memcpy(out + i, tail, static_cast<std::size_t>(size - i) * sizeof(*out));
  }

 private:
  /// The stages of a Hadamard transform whose pairs lie within a vector.
  template <int Distance>
  KEEL_INLINE static F butterflies(F values, std::int64_t count) {
    if constexpr (Distance < V::kLanes) {
      F signs;
      KEEL_UNROLL for (int lane = 0; lane < V::kLanes; ++lane) signs[lane] =
          (lane & Distance) != 0 ? -1.0F : 1.0F;
      if (Distance < count)
        return butterflies<2 * Distance>(V::fma(values, signs, exchange_lanes<V, Distance>(values)), count);
    }
    return values;
  }

  template <class Function, class... Pointers>
  KEEL_INLINE static void map(float* out, std::int64_t size, Function function, Pointers... in) {
    std::int64_t i = 0;
    for (; i + V::kLanes <= size; i += V::kLanes) store_vector(out + i, function(load_vector<F>(in + i)...));
    if (i == size) return;
    const F tail = function(load_first<V>(in + i, size - i)...);
    std::memcpy(out + i, &tail, static_cast<std::size_t>(size - i) * sizeof(float));
  }

  /// `step(value, total)` must leave the total as it is for a zero.
  template <class Step>
  KEEL_INLINE static float sum(const float* x, std::int64_t size, Step step) {
    constexpr std::int64_t kStride = 4 * V::kLanes;
    F totals[4] = {};
    std::int64_t i = 0;
    for (; i + kStride <= size; i += kStride) {
      KEEL_UNROLL for (std::int64_t chain = 0; chain < 4; ++chain) {
        totals[chain] = step(load_vector<F>(x + i + chain * V::kLanes), totals[chain]);
      }
    }
    F total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
    for (; i < size; i += V::kLanes) total = step(load_first<V>(x + i, size - i), total);
    return sum_lanes<V>(total)[0];
  }
};

}  // namespace keel::kernels
