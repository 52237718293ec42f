// An input is a whole safetensors file, or its header and its data as two parts, which keeps the header's
// length right. A third part is an index of shards, which may name that file.

#include "formats/safetensors/safetensors.h"
#include "inputs.h"
#include "support/temp_dir.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace keel;
  using namespace keel::test;
  static const TempDir folder;
  const std::vector<std::string> parts = parts_of(as_text(data, size));
  std::string file = parts[0];
  if (parts.size() > 1) {
    std::string length;
    for (int byte = 0; byte < 8; ++byte) length += static_cast<char>(std::uint64_t{file.size()} >> 8 * byte);
    file = length + file + parts[1];
  }
  std::string path = folder.write("a.safetensors", file);
  if (parts.size() > 2) path = folder.write("model.safetensors.index.json", parts[2]);
  const Result<formats::Safetensors> opened = formats::open_safetensors(path);
  if (accepted(opened.status())) touch(opened->tensors);
  return 0;
}
