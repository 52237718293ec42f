#include "formats/json_tree.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "formats/json.h"

namespace keel::formats {
namespace {

/// The library's message without its error number and its quotation of the input.
std::string describe(const nlohmann::json::exception& failure) {
  std::string_view message = failure.what();
  message.remove_prefix(message.find(' ') + 1);
  return printable(message.substr(0, std::min(message.find("; last read"), message.find("; expected"))));
}

/// Receives the parser's events.
class Builder {
 public:
  Builder(std::string_view name, std::size_t text_size) : name_(name), text_size_(text_size) {}

  bool null() { return set(std::monostate()); }
  bool boolean(bool value) { return set(value); }
  bool number_integer(std::int64_t value) { return set(value); }
  bool number_unsigned(std::uint64_t value) { return set(value); }
  bool number_float(double value, const std::string& /*text*/) { return set(value); }
  bool string(const std::string& value) { return set(value); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }  // Text has none.

  bool start_array(std::size_t /*size*/) { return open(JsonTree::Array()); }
  bool start_object(std::size_t /*size*/) { return open(JsonTree::Object()); }
  bool key(const std::string& name) {
    auto& object = std::get<JsonTree::Object>(open_.back()->value);
    next_ = &object.try_emplace(name, JsonTree{.place = object.size()}).first->second;
    return true;
  }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& failure) {
    failure_ = error(StatusCode::kBadData, "{} is {} ({})", name_,
                     position > text_size_ ? "truncated" : "not valid JSON", describe(failure));
    return false;
  }

  Result<JsonTree> take() {
    KEEL_TRY(failure_);
    return std::move(root_);
  }

 private:
  template <class T>
  bool set(T value) {
    if (auto* array = open_.empty() ? nullptr : std::get_if<JsonTree::Array>(&open_.back()->value)) {
      next_ = &array->emplace_back();
    }
    next_->value = std::move(value);
    return true;
  }
  template <class T>
  bool open(T container) {
    set(std::move(container));
    open_.push_back(next_);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view name_;
  std::size_t text_size_;
  JsonTree root_;
  JsonTree* next_ = &root_;
  std::vector<JsonTree*> open_;
  Status failure_;
};

struct Printer {
  std::string& out;

  void operator()(std::monostate /*null*/) const { out += "null"; }
  void operator()(const auto& scalar) const { out += nlohmann::json(scalar).dump(); }
  void operator()(const JsonTree::Array& array) const {
    out += '[';
    for (const JsonTree& element : array) {
      if (&element != array.data()) out += ',';
      element.print(out);
    }
    out += ']';
  }
  void operator()(const JsonTree::Object& object) const {
    out += '{';
    for (const auto* member : JsonTree::as_written(object)) {
      if (member->second.place > 0) out += ',';
      (*this)(member->first);
      out += ':';
      member->second.print(out);
    }
    out += '}';
  }
};

}  // namespace

Result<JsonTree> JsonTree::parse(std::string_view text, std::string_view name) {
  Builder builder(name, text.size());
  nlohmann::json::sax_parse(text, &builder);
  return builder.take();
}

void JsonTree::print(std::string& out) const { std::visit(Printer{out}, value); }

std::vector<const JsonTree::Object::value_type*> JsonTree::as_written(const Object& object) {
  std::vector<const Object::value_type*> members(object.size());
  for (const auto& member : object) members[member.second.place] = &member;
  return members;
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace keel::formats
