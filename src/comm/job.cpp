#include "comm/job.h"

#include <algorithm>
#include <map>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/strings.h"
#include "comm/mpi/entry.h"
#include "keel/base/cause.h"
#include "keel/base/version.h"
#include "os/host.h"
#include "os/process.h"
#include "os/shared_library.h"

namespace keel::comm {
namespace {

using SettingMap = std::map<std::string_view, std::string_view>;

/// Each name and value follows its length, so that they may hold any bytes.
std::string encode(std::span<const Job::Setting> settings) {
  std::string text;
  for (const auto& [name, value] : settings)
    text += fmt::format("{} {}{} {}", name.size(), name, value.size(), value);
  return text;
}

SettingMap decode(std::string_view text) {
  const auto next = [&] {
    const std::size_t start = text.find(' ') + 1;
    const std::string_view item =
        text.substr(start, parse_number<std::size_t>(text.substr(0, start - 1)).value_or(text.size()));
    text.remove_prefix(start + item.size());
    return item;
  };
  SettingMap settings;
  while (!text.empty()) {
    const std::string_view name = next();
    settings[name] = next();
  }
  return settings;
}

// An outcome travels as its status code, followed by a value's text or by a failure's cause, suggestion and
// message.
constexpr std::size_t kSuggestionOffset = 2;
constexpr std::size_t kMessageOffset = kSuggestionOffset + sizeof(std::int32_t);

std::string encode_outcome(const Result<std::string>& outcome) {
  if (outcome.ok()) return static_cast<char>(StatusCode::kOk) + *outcome;
  const Status& failure = outcome.status();
  std::string text{static_cast<char>(failure.code()), static_cast<char>(failure.cause())};
  text.resize(kMessageOffset);
  store(&text[kSuggestionOffset], failure.suggestion(), std::endian::little);
  return text.append(failure.message());
}

/// Returns success if the outcome is a value.
Status decode_failure(std::string_view text) {
  const auto code = static_cast<StatusCode>(text.front());
  if (code == StatusCode::kOk) return {};
  if (text.size() < kMessageOffset) return {code, {}};
  return Status(code, text.substr(kMessageOffset))
      .with_cause(static_cast<Cause>(text[1]),
                  load<std::int32_t>(&text[kSuggestionOffset], std::endian::little));
}

std::string quoted(const SettingMap& settings, std::string_view name) {
  const auto found = settings.find(name);
  if (found == settings.end()) return "none";
  return found->second.empty() ? "it" : fmt::format("'{}'", printable(found->second));
}

}  // namespace

Launch find_launch() noexcept {
  const auto rank = parse_number<std::size_t>(trusted_environment("OMPI_COMM_WORLD_RANK"));
  const auto size = parse_number<std::size_t>(trusted_environment("OMPI_COMM_WORLD_SIZE"));
  return rank && size && *rank < *size ? Launch{*rank, *size} : Launch{};
}

Result<std::shared_ptr<Job>> Job::join(double timeout_seconds) {
  const std::optional<std::string> path = find_module("mpi");
  if (!path)
    return Status(StatusCode::kUnsupported, "this Keel was built without MPI, so mpirun cannot run it");
  const Result<SharedLibrary> module =
      SharedLibrary::open_for({path->c_str()}, "mpirun needs Open MPI's library", "libopenmpi3");
  KEEL_TRY(module.status());
  decltype(&keel_mpi_connector) entry = nullptr;
  KEEL_TRY(module->bind("keel_mpi_connector", entry));
  KEEL_ASSIGN(std::unique_ptr<Network> network, entry()(timeout_seconds));
  return create(std::move(network), host_name());
}

Result<std::shared_ptr<Job>> Job::create(std::unique_ptr<Network> network, const std::string& host) {
  auto job = std::make_shared<Job>(std::move(network));
  KEEL_ASSIGN(job->hosts_, job->gather_bytes(host));
  const Setting basics[] = {{"Keel's version", KEEL_VERSION},
                            {"the byte order", std::endian::native == std::endian::big ? "big" : "little"}};
  KEEL_TRY(job->require_same(basics));
  return job;
}

std::string Job::label(std::size_t rank) const {
  return fmt::format("rank {} ({})", rank, printable(hosts_[rank]));
}

std::vector<std::size_t> Job::neighbours() const {
  std::vector<std::size_t> ranks;
  for (std::size_t other = 0; other < size(); ++other) {
    if (hosts_[other] == hosts_[rank()]) ranks.push_back(other);
  }
  return ranks;
}

Result<std::vector<std::string>> Job::gather_bytes(std::string_view own) {
  std::array<std::byte, sizeof(std::uint64_t)> length{};
  store(length.data(), std::uint64_t{own.size()}, std::endian::little);
  std::vector<std::size_t> widths(size(), length.size());
  std::vector<std::byte> lengths(size() * length.size());
  KEEL_TRY(group_.all_gather(length, 1, widths, lengths));
  std::string all;
  for (std::size_t other = 0; other < size(); ++other) {
    widths[other] = load<std::uint64_t>(&lengths[other * length.size()], std::endian::little);
    all.resize(all.size() + widths[other]);
  }
  KEEL_TRY(
      group_.all_gather(std::as_bytes(std::span(own)), 1, widths, std::as_writable_bytes(std::span(all))));
  std::vector<std::string> texts;
  for (std::size_t at = 0; texts.size() < size(); at += texts.back().size())
    texts.push_back(all.substr(at, widths[texts.size()]));
  return texts;
}

Result<std::vector<std::string>> Job::gather(const Result<std::string>& own) {
  Result<std::vector<std::string>> texts = guarded([&] { return gather_bytes(encode_outcome(own)); });
  failure_is_known_ = true;
  if (!texts.ok()) {
    group_.cancel(texts.status());
    return texts;
  }
  for (std::size_t other = 0; other < size(); ++other) {
    std::string& text = (*texts)[other];
    if (const Status failure = decode_failure(text); !failure.ok()) {
      return std::count(texts->begin(), texts->end(), text) == std::ssize(*texts)
                 ? failure
                 : failure.within(label(other));
    }
    text.erase(0, 1);
  }
  failure_is_known_ = false;
  return texts;
}

Status Job::agree(const Status& own) {
  if (std::exchange(failure_is_known_, false) && !own.ok()) return own;
  Status outcome = gather(own.ok() ? Result<std::string>(std::string()) : own).status();
  failure_is_known_ = false;
  return outcome;
}

Status Job::require_same(std::span<const Setting> settings) {
  KEEL_ASSIGN(const std::vector<std::string> texts, gather(encode(settings)));
  std::map<std::string_view, std::size_t> votes;
  for (const std::string& text : texts) ++votes[text];
  std::size_t usual = 0;
  for (std::size_t other = 0; other < size(); ++other) {
    if (votes[texts[other]] > votes[texts[usual]]) usual = other;
  }
  const SettingMap expected = decode(texts[usual]);
  for (std::size_t other = 0; other < size(); ++other) {
    const SettingMap found = decode(texts[other]);
    std::vector<std::pair<std::string_view, std::string_view>> differences;
    std::set_symmetric_difference(expected.begin(), expected.end(), found.begin(), found.end(),
                                  std::back_inserter(differences), std::less<SettingMap::value_type>());
    if (differences.empty()) continue;
    const std::string_view name = differences.front().first;
    return error(StatusCode::kBadData,
                 "{} differs in {}: it has {}, and rank {} has {}. All ranks need the same.", label(other),
                 printable(name), quoted(found, name), usual, quoted(expected, name));
  }
  return {};
}

}  // namespace keel::comm
