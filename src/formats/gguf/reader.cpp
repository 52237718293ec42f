#include "formats/gguf/reader.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <iterator>

#include "base/checked.h"
#include "base/errors.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/header.h"
#include "formats/wrong_file.h"
#include "formats/zero_tail.h"

namespace keel::formats {
namespace {

constexpr std::int64_t kMaxShards = 65535;

/// One file. One that is not split is shard 0 of 1.
struct Shard {
  MappedFile file;
  GgufHeader header;
  std::int64_t index = 0;
  std::int64_t count = 1;
};

bool starts_gguf(std::span<const std::byte> bytes, std::uint64_t offset) {
  return range_fits<std::uint64_t>(offset, kGgufMagic.size(), bytes.size()) &&
         std::memcmp(bytes.data() + offset, kGgufMagic.data(), kGgufMagic.size()) == 0;
}

/// Gives each tensor its slice of the file.
Status locate_tensors(const MappedFile& file, GgufHeader& header) {
  const HostBuffer contents = file.buffer();
  const Result<std::size_t> alignment = gguf_alignment(header.metadata);
  KEEL_TRY(alignment.status().within(file.path()));
  const std::uint64_t start = round_up(header.size, *alignment);
  std::uint64_t end = header.size;
  for (std::size_t i = 0; i < header.tensors.size(); ++i) {
    TensorInfo& tensor = header.tensors[i];
    const std::uint64_t offset = checked_add(start, header.offsets[i]).value_or(UINT64_MAX);
    if (!range_fits(offset, tensor.bytes, contents.size())) {
      return truncated_gguf(
          file.path(), contents.size(),
          fmt::format("tensor {} ({} bytes from byte {})", printable(tensor.name), tensor.bytes, offset));
    }
    if (offset % *alignment != 0) {
      return damaged_file(file.path(),
                          fmt::format("the offset of tensor {} is not a multiple of the alignment, {}",
                                      printable(tensor.name), *alignment));
    }
    tensor.stored.bytes = contents.slice(offset, tensor.bytes);
    end = std::max(end, offset + tensor.bytes);
  }
  if (starts_gguf(contents.bytes(), end) || starts_gguf(contents.bytes(), round_up(end, *alignment))) {
    return error(StatusCode::kBadData,
                 "{} holds several GGUF files joined with cat. Do not concatenate shards such as "
                 "-00001-of-00002.gguf: keep them apart in one folder, and give any of them.",
                 file.path());
  }
  return check_no_overlap(header.tensors, file.path());
}

Status read_position_in_set(Shard& shard) {
  KEEL_ASSIGN(const std::int64_t count, shard.header.metadata.integer(kShardCountKey, 1));
  if (count <= 1) return {};
  shard.count = count;
  KEEL_ASSIGN(shard.index, shard.header.metadata.integer(kShardIndexKey));
  if (count <= kMaxShards && shard.index >= 0 && shard.index < count) return {};
  return error(StatusCode::kBadData, "{} is {} and {} is {}, which cannot be. Download the model again.",
               kShardIndexKey, shard.index, kShardCountKey, count);
}

Result<Shard> open_shard(const std::string& path) {
  KEEL_ASSIGN(MappedFile file, MappedFile::open(path));
  Shard shard{std::move(file)};
  const Status parsed = parse_gguf_header(shard.file.buffer().bytes(), path, shard.header);
  KEEL_TRY(shard.file.verify());
  KEEL_TRY(parsed);
  shard.file.buffer().slice(0, shard.header.size).evict();
  KEEL_TRY(locate_tensors(shard.file, shard.header));
  KEEL_TRY(read_position_in_set(shard).within(path));
  return shard;
}

/// As `open_shard`, but a failure that comes of a file being cut into pieces says so.
Result<Shard> open_given_shard(const std::string& path) {
  Result<Shard> shard = open_shard(path);
  if (shard.status().code() == StatusCode::kBadData) KEEL_TRY(check_not_piece(path));
  if (shard.status().code() == StatusCode::kNotFound) {
    for (int pieces = 2; pieces < 10; ++pieces) {
      const std::string first = fmt::format("{}.part1of{}", path, pieces);
      if (std::error_code ignored; std::filesystem::exists(first, ignored)) return check_not_piece(first);
    }
  }
  return shard;
}

std::string shard_suffix(std::int64_t index, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

/// Another shard of the set that `given` belongs to.
Result<Shard> open_sibling(const Shard& given, std::int64_t index) {
  const std::string& given_path = given.file.path();
  const std::string suffix = shard_suffix(given.index, given.count);
  if (!given_path.ends_with(suffix)) {
    return error(
        StatusCode::kNotFound,
        "{} is shard {} of {}, and the others are missing or cannot be found by its name. Put all the "
        "shards in one folder, with this one's name ending in {}.",
        given_path, given.index + 1, given.count, suffix);
  }
  const std::string path =
      given_path.substr(0, given_path.size() - suffix.size()) + shard_suffix(index, given.count);
  Result<Shard> shard = open_shard(path);
  if (shard.status().code() == StatusCode::kNotFound) {
    return error(StatusCode::kNotFound,
                 "shard {} of {} is missing: {}. Download all the shards into one folder.", index + 1,
                 given.count, path);
  }
  if (shard.ok() && (shard->index != index || shard->count != given.count)) {
    return error(StatusCode::kBadData, "{} holds shard {} of {}, not what its name says. Download it again.",
                 path, shard->index + 1, shard->count);
  }
  return shard;
}

}  // namespace

Result<ModelFile> open_gguf(const std::string& path) {
  KEEL_ASSIGN(Shard given, open_given_shard(path));
  ModelFile::Origin origin{path, fmt::format("GGUF v{}", given.header.version), given.header.byte_order};
  Metadata metadata;
  std::vector<TensorInfo> tensors;
  const auto append = [&](Shard& shard) {
    if (shard.index == 0) metadata = std::move(shard.header.metadata);
    if (origin.damage.ok()) origin.damage = check_no_zero_tail(shard.header.tensors, shard.file.path());
    std::move(shard.header.tensors.begin(), shard.header.tensors.end(), std::back_inserter(tensors));
    origin.files.push_back(shard.file);
  };
  for (std::int64_t index = 0; index < given.count; ++index) {
    if (index == given.index) {
      append(given);
    } else {
      KEEL_ASSIGN(Shard sibling, open_sibling(given, index));
      append(sibling);
    }
  }
  if (given.count > 1) {
    const Result<std::int64_t> stated = metadata.integer(kShardTensorsKey, std::ssize(tensors));
    KEEL_TRY(stated.status().within(path));
    if (*stated != std::ssize(tensors)) {
      return error(StatusCode::kBadData,
                   "{}: the shards hold {} tensors, and should hold {}. They come from different sets; "
                   "download them all again.",
                   path, tensors.size(), *stated);
    }
  }
  return ModelFile::create(std::move(origin), std::move(metadata), std::move(tensors));
}

}  // namespace keel::formats
