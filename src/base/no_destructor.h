#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace keel {

/// A static object that is never destroyed. While a program exits, its other threads and the destructors of
/// its own static objects may still call the library.
template <class T>
class NoDestructor {
 public:
  template <class... Arguments>
  explicit NoDestructor(Arguments&&... arguments)
      : value_(new (bytes_) T(std::forward<Arguments>(arguments)...)) {}
  NoDestructor(const NoDestructor&) = delete;
  NoDestructor& operator=(const NoDestructor&) = delete;

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  alignas(T) std::byte bytes_[sizeof(T)];
  T* value_;
};

}  // namespace keel
