#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/errors.h"

namespace keel {

Result<SharedLibrary> SharedLibrary::open(std::initializer_list<const char*> names) {
  std::string first_reason;
  for (const char* name : names) {
    if (void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle, name);
    const char* reason = dlerror();
    if (first_reason.empty()) first_reason = reason != nullptr ? reason : name;
  }
  return Status(StatusCode::kNotFound, first_reason);
}

Result<void*> SharedLibrary::find(const char* symbol) const {
  if (void* address = dlsym(handle_, symbol)) return address;
  return error(StatusCode::kUnsupported, "{} has no function {}; it may be too old", name_, symbol);
}

std::optional<std::string> own_library_folder() {
  static const char kAnchor = 0;
  Dl_info found{};
  if (dladdr(&kAnchor, &found) == 0 || found.dli_fname == nullptr) return std::nullopt;
  const std::string_view path = found.dli_fname;
  if (!path.starts_with('/')) return std::nullopt;
  return std::string(path.substr(0, path.rfind('/')));
}

}  // namespace keel
