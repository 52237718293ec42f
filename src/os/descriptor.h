#pragma once

#include <unistd.h>

#include <utility>

namespace keel {

/// Owns a file descriptor. Negative means none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(number_);
  }

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }
  /// The caller must close it.
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

}  // namespace keel
