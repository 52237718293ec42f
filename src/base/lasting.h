#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace keel {

/// A static object that is never destroyed. While a program exits, its other threads and the destructors of
/// its own static objects may still call the library.
template <class T>
class Lasting {
 public:
  template <class... Arguments>
  explicit Lasting(Arguments&&... arguments)
      : value_(new (bytes_) T(std::forward<Arguments>(arguments)...)) {}
  Lasting(const Lasting&) = delete;
  Lasting& operator=(const Lasting&) = delete;

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  alignas(T) std::byte bytes_[sizeof(T)];
  T* value_;
};

}  // namespace keel
