#include <cxxabi.h>
#include <unistd.h>

#include "calls.h"
#include "keel/base/cause.h"
#include "keel/base/version.h"

namespace keel::python {
namespace {

/// Adds to a failure of the library the keyword argument that remedies its cause.
Status with_keyword(const Status& failure) {
  switch (failure.cause()) {
    case Cause::kNoChatTemplate: return failure.with_remedy(" (template=)");
    case Cause::kEmbeddingModel: return failure.with_remedy(". Call embed or rerank");
    case Cause::kNoPooling: return failure.with_remedy(" (pooling=)");
    case Cause::kTextTooLong: return failure.with_remedy(" (truncate=True)");
    case Cause::kContextTooLarge:
      return failure.with_remedy(" (context=" + std::to_string(failure.suggestion()) + ")");
    case Cause::kNotDeterministic: return failure.with_remedy(" (deterministic=True)");
    case Cause::kNoWorker: return failure.with_remedy("; give the Model some with workers=");
    case Cause::kSecretMissing: return failure.with_remedy(", or give secret=");
    default: return failure;
  }
}

}  // namespace

nb::str text_of(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

void checked(const Status& status) {
  if (status.ok()) return;
  const nb::object type =
      nb::module_::import_("keel._errors").attr("error_type")(static_cast<int>(status.code()));
  PyErr_SetObject(type.ptr(), text_of(with_keyword(status).message()).ptr());
  throw nb::python_error();
}

void wait_for_exit() {
  for (;;) pause();
}

void ReleasedGil::retake() const try { PyEval_RestoreThread(thread_); } catch (const abi::__forced_unwind&) {
  wait_for_exit();
}

std::exception_ptr report(const nb::object& observer, const Progress& now) try {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  // Through the C API, so that unwinding destroys no Python object without the GIL.
  PyObject* task = text_of(now.task).release().ptr();
  PyObject* result = PyObject_CallFunction(observer.ptr(), "NKK", task, now.done, now.total);
  if (result == nullptr) throw nb::python_error();
  Py_DECREF(result);
  return nullptr;
} catch (const abi::__forced_unwind&) {
  wait_for_exit();
} catch (...) {
  return std::current_exception();
}

}  // namespace keel::python

NB_MODULE(_keel, module) {
  nanobind::set_leak_warnings(false);  // A daemon thread may hold a model when the interpreter ends.
  module.attr("VERSION") = keel::python::text_of(keel::version());
  keel::python::bind_arrays(module);
  keel::python::bind_graphs(module);
  keel::python::bind_engine(module);
  keel::python::bind_embedder(module);
}
