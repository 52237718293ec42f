#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <string_view>
#include <utility>

#include "keel/base/progress.h"
#include "keel/base/status.h"

// How Python calls Keel: without the GIL, interruptibly, and with exceptions for failures.

namespace keel::python {

namespace nb = nanobind;

/// Bytes that are not UTF-8, as in a file's name, become U+FFFD.
nb::str text_of(std::string_view bytes);
inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Raises the exception of keel._errors that stands for a failure.
void checked(const Status& status);

template <class T>
T checked(Result<T> result) {
  checked(result.status());
  return *std::move(result);
}

/// When the interpreter ends, it unwinds any daemon thread that asks for the GIL. That would abort in Keel's
/// noexcept frames, so such a thread waits for the end of the process instead.
[[noreturn]] void wait_for_exit();

class ReleasedGil {
 public:
  ReleasedGil() { release(); }
  ~ReleasedGil() { retake(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  void release() { thread_ = PyEval_SaveThread(); }
  void retake() const;

 private:
  PyThreadState* thread_ = nullptr;
};

template <class Call>
auto without_gil(const Call& call) {
  const ReleasedGil released;
  return call();
}

/// Returns what a signal handler or the observer has raised, if any.
std::exception_ptr report(const nb::object& observer, const Progress& now);

/// Runs `call(progress)` without the GIL. Each report runs Python's signal handlers, and then `observer`. An
/// exception from either cancels the call, and is raised in its place.
template <class Call>
auto interruptibly(const nb::object& observer, const Call& call) {
  std::exception_ptr raised;
  auto outcome = [&] {
    ReleasedGil gil;
    return call(ProgressCallback([&](const Progress& now) {
      gil.retake();
      if (!raised) raised = report(observer, now);
      gil.release();
      return !raised;
    }));
  }();
  if (raised) std::rethrow_exception(raised);
  return checked(std::move(outcome));
}

void bind_arrays(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_embedder(nb::module_& module);

}  // namespace keel::python
