#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <type_traits>

#include "keel/base/status.h"

namespace keel {

/// A library loaded at run time, so that Keel starts without it. It is never unloaded: what was bound
/// from it stays valid, and so do the threads and exit handlers that it set up.
class SharedLibrary {
 public:
  /// Loads the first of the names that can be loaded, or fails with the loader's reason for the first.
  static Result<SharedLibrary> open(std::initializer_list<const char*> names);
  /// The same, but a missing library is reported with the `need` for it ("downloading needs libcurl") and the
  /// Debian package that has it.
  static Result<SharedLibrary> open_for(std::initializer_list<const char*> names, std::string_view need,
                                        std::string_view package);

  /// Points `function` at the symbol, or fails with kUnsupported if the library lacks it.
  template <class Function>
  Status bind(const char* symbol, Function*& function) const {
    static_assert(std::is_function_v<Function>);
    KEEL_ASSIGN(void* const address, find(symbol));
    function = reinterpret_cast<Function*>(address);
    return {};
  }

 private:
  SharedLibrary(void* handle, const char* name) : handle_(handle), name_(name) {}
  Result<void*> find(const char* symbol) const;

  void* handle_;
  std::string name_;
};

/// The folder that this code was loaded from, unless that depends on the working directory.
std::optional<std::string> own_library_folder();
/// Replaces it, for a program that holds Keel itself. Call it before any thread starts.
void set_library_folder(std::string folder);
std::string program_path();

/// The path of one of the modules that lie beside libkeel, if it was built.
std::optional<std::string> find_module(std::string_view name);

}  // namespace keel
