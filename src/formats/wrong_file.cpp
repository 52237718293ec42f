#include "formats/wrong_file.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"

namespace keel::formats {
namespace {

using namespace std::string_view_literals;

std::string_view head_of(std::span<const std::byte> contents) {
  return {reinterpret_cast<const char*>(contents.data()), std::min<std::size_t>(contents.size(), 512)};
}

std::string_view as_text(std::string_view head) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  return trim(head.starts_with(kByteOrderMark) ? head.substr(kByteOrderMark.size()) : head);
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::any_of(starts.begin(), starts.end(), [&](std::string_view s) { return text.starts_with(s); });
}

bool is_printable(std::string_view text) {
  return std::all_of(text.begin(), text.end(),
                     [](char c) { return (c >= ' ' && c <= '~') || c == '\n' || c == '\r' || c == '\t'; });
}

Status refuse(std::string_view name, std::string_view reason) {
  return error(StatusCode::kBadData, "{} {}", name, reason);
}

}  // namespace

Status check_not_placeholder(std::span<const std::byte> contents, std::string_view name) {
  if (contents.empty()) return refuse(name, "is empty. Check for a full disk, and download it again.");
  const std::string_view head = head_of(contents);
  if (head.size() >= 16 && head.find_first_not_of('\0') == std::string_view::npos) {
    return refuse(name, "starts with nothing but zeros, as an unfinished download does. Download it again.");
  }
  const std::string text = ascii_lower(as_text(head));
  if (starts_with_any(
          text, {"<!doctype", "<html", "<head", "<body", "<?xml", "<!--", "<meta", "<script", "<title"})) {
    return refuse(
        name,
        "is a web page saved under the file's name. Download the file itself: on huggingface.co, its "
        "address has /resolve/ where the page's has /blob/.");
  }
  if (text.starts_with("version https://git-lfs")) {
    return refuse(name,
                  "is a Git LFS pointer, not the file that it stands for. Run 'git lfs install' and 'git lfs "
                  "pull' in the clone.")
        .with_cause(Cause::kNoLocalModel);
  }
  return {};
}

Status explain_not_gguf(std::span<const std::byte> contents, std::string_view name) {
  KEEL_TRY(check_not_placeholder(contents, name));
  const std::string_view head = head_of(contents);
  if (head.starts_with("algg")) {
    return refuse(name, "is a LoRA adapter in an old GGML format. Give a whole model, as a GGUF file.");
  }
  if (starts_with_any(head, {"lmgg", "fmgg", "tjgg"})) {
    return refuse(name, "is in an old GGML format, which GGUF has replaced. Download a GGUF of this model.");
  }
  if (head.size() > 8 && head.substr(4, 5) == "\0\0\0\0{"sv) {
    return refuse(name,
                  "is a safetensors file, which holds only weights. Give the folder that holds it, with its "
                  "config.json and tokenizer.json.");
  }
  if (starts_with_any(head, {"PK\3\4", "\x80\2", "\x80\4", "\x80\5"})) {
    return refuse(name,
                  "is a zip archive or a PyTorch checkpoint. Unpack an archive; in place of a checkpoint, "
                  "use a GGUF file or a folder with safetensors.");
  }
  if (starts_with_any(head, {"\x1F\x8B", "\3757zXZ", "\x28\xB5\x2F\xFD", "BZh", "7z\xBC\xAF"})) {
    return refuse(name, "is compressed. Unpack it first.");
  }
  if (head.starts_with("MZqFpD")) {
    return refuse(name, "is a llamafile. Take the GGUF file out of it with unzip.");
  }
  if (name.ends_with(".json"))
    return refuse(name, "is not a model by itself. Give the folder that holds it.");
  if (const std::string_view text = as_text(head); is_printable(text)) {
    return error(
        StatusCode::kBadData,
        "{} is not a GGUF file but text, perhaps an error from a web page: \"{}\". Check the path, or "
        "download the model again.",
        name, printable(text));
  }
  return refuse(
      name,
      "is not a GGUF file: it lacks the magic number. Give a .gguf file or a Hugging Face model folder.");
}

Status check_not_piece(std::string_view path) {
  const std::size_t folder_end = path.rfind('/') + 1;  // 0 without a folder.
  for (const std::string_view marker : {".part"sv, "-split-"sv, ".gguf."sv}) {
    const std::size_t at = path.rfind(marker);
    if (at == std::string_view::npos || at < folder_end) continue;
    // "1of2", "001" or "aa", but not "partial" or "incomplete".
    const std::string_view counter = path.substr(at + marker.size());
    const bool is_number = !counter.empty() && counter[0] >= '0' && counter[0] <= '9' &&
                           counter.find_first_not_of("0123456789of") == std::string_view::npos;
    const bool is_letters = counter.size() == 2 ? counter[0] == 'a' : counter.size() == 1;
    if (!is_number && !is_letters) continue;
    const std::size_t whole = at + (marker == ".gguf." ? marker.size() - 1 : 0);
    return error(StatusCode::kBadData,
                 "{} is one piece of a file that was cut up. Download all the pieces and concatenate them in "
                 "order: cat '{}'* > '{}'",
                 path, path.substr(0, at + marker.size()), path.substr(0, whole));
  }
  return {};
}

Status damaged_file(std::string_view name, std::string_view what) {
  return error(StatusCode::kBadData, "{} is damaged: {}. Download or convert it again.", name, what);
}

}  // namespace keel::formats
