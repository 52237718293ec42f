#include "os/elf_note.h"

#include <link.h>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "os/mapped_file.h"

namespace keel {
namespace {

using Header = ElfW(Ehdr);
using Segment = ElfW(Phdr);
using Note = ElfW(Nhdr);

bool is_native_library(std::string_view file) {
  if (file.size() < sizeof(Header) || !file.starts_with(ELFMAG)) return false;
  const auto header = load<Header>(file.data());
  return header.e_type == ET_DYN &&
         header.e_ident[EI_CLASS] == (sizeof(void*) == 8 ? ELFCLASS64 : ELFCLASS32);
}

std::optional<std::string> find_note(std::string_view notes, std::size_t alignment, std::string_view owner) {
  for (std::size_t start = 0; range_fits(start, sizeof(Note), notes.size());) {
    const auto note = load<Note>(notes.data() + start);
    const std::size_t name = start + sizeof(Note);
    const std::size_t contents = round_up(name + note.n_namesz, alignment);
    if (!range_fits(contents, note.n_descsz, notes.size())) break;
    // The name's size counts its zero byte.
    if (note.n_namesz == owner.size() + 1 && notes.substr(name).starts_with(owner)) {
      return std::string(notes.substr(contents, note.n_descsz));
    }
    start = round_up(contents + note.n_descsz, alignment);
  }
  return std::nullopt;
}

}  // namespace

Result<std::optional<std::string>> read_elf_note(const std::string& path, std::string_view owner) {
  KEEL_ASSIGN(const MappedFile mapped, MappedFile::open(path));
  const HostBuffer buffer = mapped.buffer();
  const std::string_view file(reinterpret_cast<const char*>(buffer.data()), buffer.size());
  if (!is_native_library(file)) {
    return error(StatusCode::kBadData, "{} is not a shared library for this machine", path);
  }
  const auto truncated = [&] {
    return error(StatusCode::kBadData, "{} is truncated. Install it again.", path);
  };
  const auto header = load<Header>(file.data());
  if (!range_fits<std::size_t>(header.e_phoff, header.e_phnum * sizeof(Segment), file.size()))
    return truncated();

  std::optional<std::string> found;
  for (std::size_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = load<Segment>(file.data() + header.e_phoff + i * sizeof(Segment));
    if (!range_fits<std::size_t>(segment.p_offset, segment.p_filesz, file.size())) return truncated();
    if (segment.p_type != PT_NOTE || found) continue;
    found = find_note(file.substr(segment.p_offset, segment.p_filesz), segment.p_align == 8 ? 8 : 4, owner);
  }
  return found;
}

}  // namespace keel
