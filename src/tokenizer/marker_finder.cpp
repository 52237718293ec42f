#include "tokenizer/marker_finder.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <tuple>

namespace keel::text {
namespace {

bool is_ascii_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

}  // namespace

MarkerFinder::MarkerFinder(const TokenTable& table, const Vocabulary& vocabulary) {
  const std::set<TokenId> rstrip_ids(vocabulary.rstrip_markers.begin(), vocabulary.rstrip_markers.end());
  const std::set<TokenId> lstrip_ids(vocabulary.lstrip_markers.begin(), vocabulary.lstrip_markers.end());
  for (TokenId id = 0; id < table.size(); ++id) {
    if (!table.is_marker(id)) continue;
    const std::string_view text = table.bytes(id);
    const bool rstrip = rstrip_ids.contains(id) || (vocabulary.rstrip_by_default && text != "<unk>" &&
                                                    text != "<s>" && text != "<|endoftext|>");
    markers_.push_back({text, id, table.is_special(id) ? MarkerAccess::kAll : MarkerAccess::kUserDefined,
                        rstrip, lstrip_ids.contains(id)});
    first_bytes_.set(static_cast<unsigned char>(text.front()));
  }
  std::sort(markers_.begin(), markers_.end(),
            [](const Marker& a, const Marker& b) { return std::tie(a.text, a.id) < std::tie(b.text, b.id); });
  const auto same_text = [](const Marker& a, const Marker& b) { return a.text == b.text; };
  markers_.erase(std::unique(markers_.begin(), markers_.end(), same_text), markers_.end());

  // In sorted order, every prefix of a marker is also a prefix of the marker before it.
  const Marker* candidate = nullptr;
  for (Marker& marker : markers_) {
    while (candidate != nullptr && !marker.text.starts_with(candidate->text)) candidate = candidate->prefix;
    marker.prefix = candidate;
    candidate = &marker;
  }
}

const MarkerFinder::Marker* MarkerFinder::longest_at_start(std::string_view text) const {
  if (!first_bytes_[static_cast<unsigned char>(text.front())]) return nullptr;
  const auto after = std::partition_point(markers_.begin(), markers_.end(),
                                          [&](const Marker& marker) { return marker.text <= text; });
  if (after == markers_.begin()) return nullptr;
  const Marker* marker = &*std::prev(after);
  const auto shared = static_cast<std::size_t>(
      std::mismatch(text.begin(), text.end(), marker->text.begin(), marker->text.end()).first - text.begin());
  while (marker != nullptr && marker->text.size() > shared) marker = marker->prefix;
  return marker;
}

const MarkerFinder::Marker* MarkerFinder::longest_allowed(const Marker* marker,
                                                          std::span<const MarkerAccess> access) {
  const auto room = [longest = access.first(marker->text.size())](MarkerAccess needed) {
    const auto denied = [needed](MarkerAccess given) { return given < needed; };
    return static_cast<std::size_t>(std::find_if(longest.begin(), longest.end(), denied) - longest.begin());
  };
  const std::size_t room_for_user_defined = room(MarkerAccess::kUserDefined);
  if (room_for_user_defined == 0) return nullptr;
  const std::size_t room_for_any = room(MarkerAccess::kAll);
  for (; marker != nullptr; marker = marker->prefix) {
    const bool special = marker->needs == MarkerAccess::kAll;
    if (marker->text.size() <= (special ? room_for_any : room_for_user_defined)) break;
  }
  return marker;
}

std::vector<Symbol> MarkerFinder::find(std::string_view text, std::vector<MarkerAccess> access) const {
  struct Occurrence {
    std::uint32_t begin;
    const Marker* marker;
  };
  // Each position waits with its longest marker. When that is blocked, it queues for a shorter one.
  std::map<std::size_t, std::vector<Occurrence>, std::greater<>> waiting_by_length;
  for (std::uint32_t begin = 0; begin < text.size(); ++begin) {
    if (const Marker* marker = longest_at_start(text.substr(begin))) {
      waiting_by_length[marker->text.size()].push_back({begin, marker});
    }
  }

  const auto in_text_order = [](const auto& a, const auto& b) { return a.begin < b.begin; };
  std::vector<Symbol> found;
  for (auto& [length, waiting] : waiting_by_length) {
    std::sort(waiting.begin(), waiting.end(), in_text_order);
    for (const auto [begin, longest] : waiting) {
      const Marker* marker = longest_allowed(longest, std::span(access).subspan(begin));
      if (marker == longest) {
        auto end = static_cast<std::uint32_t>(begin + length);
        while (marker->rstrip && end < text.size() && access[end] != MarkerAccess::kNone &&
               is_ascii_space(text[end])) {
          ++end;
        }
        std::uint32_t start = begin;
        while (marker->lstrip && start > 0 && access[start - 1] != MarkerAccess::kNone &&
               is_ascii_space(text[start - 1])) {
          --start;
        }
        std::fill(access.begin() + start, access.begin() + end, MarkerAccess::kNone);
        found.push_back({start, end, marker->id});
      } else if (marker != nullptr) {
        waiting_by_length[marker->text.size()].push_back({begin, marker});
      }
    }
    waiting = std::vector<Occurrence>();
  }
  std::sort(found.begin(), found.end(), in_text_order);
  return found;
}

}  // namespace keel::text
