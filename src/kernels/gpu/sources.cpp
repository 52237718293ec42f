#include "kernels/gpu/sources.h"

#include <set>

#include "base/strings.h"

namespace keel::gpu {
namespace {

void append_file(std::string_view name, std::set<std::string_view>& seen, std::string& source) {
  constexpr std::string_view kInclude = "#include \"";
  if (!seen.insert(name).second) return;
  for (const std::string_view line : split(embedded_file(name), '\n')) {
    if (line.starts_with(kInclude)) {
      append_file(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()), seen, source);
    } else {
      source.append(line).push_back('\n');
    }
  }
}

}  // namespace

std::string kernel_source(std::string_view kernel) {
  const std::string name = "kernels/gpu/" + std::string(kernel) + ".cl";
  std::set<std::string_view> seen;
  std::string source;
  append_file(name, seen, source);
  return source;
}

}  // namespace keel::gpu
