#include <nlohmann/json.hpp>

#include <map>

#include "jinja/failure.h"
#include "jinja/template.h"

namespace keel::jinja {
namespace {

/// Receives the parser's events.
class JsonReader {
 public:
  explicit JsonReader(Author author) : author_(author), open_(1) {}

  bool null() { return add(None{}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return value > INT64_MAX ? add(static_cast<double>(value)) : add(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& value) { return add(Text(value, author_)); }
  bool key(const std::string& name) { return string(name); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }  // Text has none.

  bool start_array(std::size_t /*size*/) {
    if (open_.size() > kMaxJsonDepth) beyond_limit("levels of nesting", kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }
  bool start_object(std::size_t size) { return start_array(size); }
  bool end_array() { return add(close()); }
  /// Of two members with one name, the later value takes the earlier place.
  bool end_object() {
    const List parts = close();
    Dict members;
    std::map<std::string_view, std::size_t> places;
    for (std::size_t i = 0; i < parts.size(); i += 2) {
      const auto [place, is_new] = places.emplace(parts[i].text().view(), members.size());
      if (is_new) members.emplace_back(parts[i], Value());
      members[place->second].second = parts[i + 1];
    }
    return add(std::move(members));
  }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const nlohmann::json::exception& /*failure*/) {
    fail("it is not valid JSON, at byte {}", position);
  }

  Value root() const { return open_.front().front(); }

 private:
  static constexpr std::size_t kMaxJsonDepth = 64;

  bool add(Value value) {
    spend(2);
    open_.back().push_back(std::move(value));
    return true;
  }
  List close() {
    List parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  Author author_;
  std::vector<List> open_;  ///< An object's names and values in turn.
};

}  // namespace

Result<Value> parse_json(std::string_view json, Author author, std::string_view name) {
  try {
    const StepBudget budget;
    JsonReader reader(author);
    nlohmann::json::sax_parse(json, &reader);
    return reader.root();
  } catch (const Failure& failure) {
    return Status(kInvalid, failure.status.message()).within(name);
  }
}

}  // namespace keel::jinja
