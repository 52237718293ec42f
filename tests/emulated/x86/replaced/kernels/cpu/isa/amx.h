#pragma once

#include <cstddef>

// Stands in for the header of the same name: a software model of AMX, after the pseudocode in Intel's manual.

namespace emulated {

void set_matrices_in_use(bool in_use);
void load_matrix(int matrix, const void* rows, std::size_t stride);
void store_matrix(int matrix, void* rows, std::size_t stride);
void dot_bytes(int sums, int x, int weights, bool signed_weights);
void dot_bf16(int sums, int x, int weights);

struct Amx {
  Amx() { set_matrices_in_use(true); }
  ~Amx() { set_matrices_in_use(false); }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;

  template <int Matrix>
  static void zero() {
    constexpr char kZeros[64] = {};
    load_matrix(Matrix, kZeros, 0);
  }
  template <int Matrix>
  static void load(const void* rows, std::size_t stride) {
    load_matrix(Matrix, rows, stride);
  }
  template <int Matrix>
  static void store(void* rows, std::size_t stride) {
    store_matrix(Matrix, rows, stride);
  }
  template <int Sums, int X, int Weights>
  static void dot_signed_bytes() {
    dot_bytes(Sums, X, Weights, true);
  }
  template <int Sums, int X, int Weights>
  static void dot_unsigned_bytes() {
    dot_bytes(Sums, X, Weights, false);
  }
  template <int Sums, int X, int Weights>
  static void dot_bf16() {
    emulated::dot_bf16(Sums, X, Weights);
  }
};

}  // namespace emulated

namespace keel::kernels {
using emulated::Amx;
}
