#include "os/shared_library.h"

#include <dlfcn.h>

#include "base/errors.h"
#include "base/no_destructor.h"
#include "keel/base/version.h"
#include "os/files.h"
#include "os/process.h"

namespace keel {
namespace {

std::optional<std::string>& given_library_folder() {
  static const NoDestructor<std::optional<std::string>> folder;
  return *folder;
}

}  // namespace

Result<SharedLibrary> SharedLibrary::open(std::initializer_list<const char*> names) {
  std::string first_reason;
  for (const char* name : names) {
    if (void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle, name);
    const char* reason = dlerror();
    if (first_reason.empty()) first_reason = reason != nullptr ? reason : name;
  }
  // The loader gives its reason only in words.
  if (is_address_space_limited() && first_reason.find(" map ") != std::string::npos) {
    return error(StatusCode::kOutOfMemory,
                 "out of memory while loading a library ({}). Raise ulimit -v and -d.", first_reason);
  }
  return Status(StatusCode::kNotFound, first_reason);
}

Result<SharedLibrary> SharedLibrary::open_for(std::initializer_list<const char*> names, std::string_view need,
                                              std::string_view package) {
  Result<SharedLibrary> library = open(names);
  if (library.status().code() != StatusCode::kNotFound) return library;
  return error(StatusCode::kUnsupported, "{} ({}). Install it (Debian: {}).", need,
               library.status().message(), package);
}

Result<void*> SharedLibrary::find(const char* symbol) const {
  if (void* address = dlsym(handle_, symbol)) return address;
  return error(StatusCode::kUnsupported, "{} has no function {}; it may be too old", name_, symbol);
}

void set_library_folder(std::string folder) { given_library_folder() = std::move(folder); }

std::string program_path() { return real_path("/proc/self/exe"); }

std::optional<std::string> own_library_folder() {
  if (given_library_folder()) return given_library_folder();
  static const char kAnchor = 0;
  Dl_info found{};
  if (dladdr(&kAnchor, &found) == 0 || found.dli_fname == nullptr) return std::nullopt;
  const std::string_view path = found.dli_fname;
  if (!path.starts_with('/')) return std::nullopt;
  return std::string(path.substr(0, path.rfind('/')));
}

std::optional<std::string> find_module(std::string_view name) {
  const std::optional<std::string> folder = own_library_folder();
  if (!folder) return std::nullopt;
  std::string path = real_path(fmt::format("{}/keel/{}-{}.so", *folder, name, KEEL_VERSION));
  return file_facts(path) ? std::optional(std::move(path)) : std::nullopt;
}

}  // namespace keel
