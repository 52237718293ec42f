#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "keel/base/status.h"

namespace keel::test {

inline ::testing::AssertionResult is_ok(const Status& status) {
  if (status.ok()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << status.message();
}

template <class T>
::testing::AssertionResult is_ok(const Result<T>& result) {
  return is_ok(result.status());
}

/// Passes if the status has this code and its message holds every one of the phrases.
inline ::testing::AssertionResult fails_with(const Status& status, StatusCode code,
                                             std::initializer_list<std::string_view> phrases = {}) {
  if (status.code() != code) {
    return ::testing::AssertionFailure() << "expected '" << to_string(code) << "', got '"
                                         << to_string(status.code()) << "': " << status.message();
  }
  for (const std::string_view phrase : phrases) {
    if (status.message().find(phrase) == std::string_view::npos) {
      return ::testing::AssertionFailure() << "'" << phrase << "' is not in: " << status.message();
    }
  }
  return ::testing::AssertionSuccess();
}

template <class T>
::testing::AssertionResult fails_with(const Result<T>& result, StatusCode code,
                                      std::initializer_list<std::string_view> phrases = {}) {
  return fails_with(result.status(), code, phrases);
}

/// The result's value. An error throws, which fails the running test with its message.
template <class T>
T must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

inline void must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

}  // namespace keel::test
