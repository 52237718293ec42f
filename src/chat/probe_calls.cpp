// The part of probing that is about calls.

#include <algorithm>

#include "base/errors.h"
#include "base/json.h"
#include "base/strings.h"
#include "chat/markup.h"
#include "chat/probe.h"

namespace keel::chat {
namespace {

using Arguments = CallFormat::Arguments;

constexpr std::string_view kFirstName = Prober::kNames[0];
constexpr std::string_view kFirstKey = Prober::kKeys[0];
constexpr std::string_view kSecondKey = Prober::kKeys[1];
constexpr std::string_view kFirstValue = Prober::kValues[0];
constexpr std::string_view kSecondValue = Prober::kValues[1];
constexpr std::size_t kNone = std::string_view::npos;

/// Puts holes in place of the names, the ids and the numbers of the calls.
std::string with_holes(std::string_view rendered) {
  std::string text(rendered);
  for (const std::string_view id : Prober::kIds) text = replaced(text, id, {&kWordHole, 1});
  for (const std::string_view name : Prober::kNames) text = replaced(text, name, {&kNameHole, 1});
  std::string out = text;
  for (const std::string_view atom : atoms_of(text)) {
    if (atom.size() == 1 && atom[0] >= '0' && atom[0] <= '2') out[atom.data() - text.data()] = kWordHole;
  }
  return out;
}

/// Finds where each call starts and ends in a rendering, once it knows the form of the arguments.
class CallReader {
 public:
  CallReader(Prober& prober, std::string_view sample) {
    const std::string_view head = text_between(sample, kFirstName, kFirstKey).value_or("");
    const std::string_view colon = text_between(sample, kFirstKey, kFirstValue).value_or("");
    const std::string_view comma = text_between(sample, kFirstValue, kSecondKey).value_or("");
    const std::string_view tail = text_between(sample, kSecondValue, "").value_or("");
    const auto is = [](std::string_view markup, std::string_view atoms) {
      return join(atoms_of(markup), "") == atoms;
    };
    if (is(colon, "\":\"") && contains(head, "{")) {
      is_known = read_object(sample);
      if (!is_known) is_known = read_bracketed(Arguments::kJson, head, tail);
    } else if (is(colon, "=\"") || is(colon, "='")) {
      format.arguments = Arguments::kPython;
      format.after_name = {with_holes(head)};
      value_end_ = tail.substr(0, 1);
    } else if (colon.starts_with(':') && starts_with_tag(colon.substr(1)) && has_end(head, "{")) {
      format.strings = {{std::string(trim(colon.substr(1)))}};
      is_known = read_bracketed(Arguments::kBareKeys, head, tail);
    } else if (const std::size_t at = comma.find(fmt::format("</{}>", kFirstKey));
               at != kNone && colon == ">") {
      format.arguments = Arguments::kNested;
      format.key_start = comma.substr(0, at);
      format.after_name = {with_holes(without_end(head, format.key_start + "<"))};
      value_end_ = fmt::format("{}</{}>", format.key_start, kSecondKey);
    } else {
      is_known = read_tagged(prober, head, colon, comma, tail);
    }
  }

  /// The text before the call with this number.
  std::optional<std::string_view> before(std::string_view text, std::size_t call) const {
    std::size_t at = text.find(Prober::kNames[call]);
    if (at != kNone && format.arguments == Arguments::kInObject) at = text.rfind('{', at);
    return at == kNone ? std::nullopt : std::optional(text.substr(0, at));
  }

  /// The text after the first call in it.
  std::string_view after(std::string_view text) const {
    text = without_start(text_between(text, kSecondValue, "").value_or(""), value_end_);
    return format.arguments == Arguments::kInObject
               ? text.substr(std::min(text.find('}'), text.size() - 1) + 1)
               : text;
  }

  CallFormat format;
  bool is_known = true;

 private:
  bool read_object(std::string_view sample) {
    const std::size_t start = sample.rfind('{', sample.find(kFirstName));
    const std::size_t end = sample.find('}', sample.find('}', sample.find(kSecondValue)) + 1);
    if (start == kNone || end == kNone) return false;
    const Result<Json> call =
        Json::parse_message(sample.substr(start, end + 1 - start), "a call", sample.size());
    if (!call.ok() || call->members().size() < 2) return false;
    for (const auto& [key, value] : call->members())
      (value.is_object()              ? format.arguments_key
       : value.string() == kFirstName ? format.name_key
                                      : format.id_key) = key;
    value_end_ = "\"}";
    return true;
  }

  bool read_bracketed(Arguments arguments, std::string_view head, std::string_view tail) {
    format.arguments = arguments;
    format.after_name = {with_holes(head.substr(0, head.rfind('{')))};
    value_end_ = tail.substr(0, tail.find('}') + 1);
    return !value_end_.empty();
  }

  bool read_tagged(Prober& prober, std::string_view head, std::string_view colon, std::string_view comma,
                   std::string_view tail) {
    format.arguments = Arguments::kTagged;
    // The markup after a value and after the last value agree in the value's end marker.
    std::string_view end = common_start(comma, tail);
    while (!is_blank(end) && !is_tag(atoms_of(end).back())) end = without_end(end, atoms_of(end).back());
    value_end_ = end;
    format.key_start = comma.substr(end.size());
    format.after_name = {with_holes(without_end(head, format.key_start))};
    format.strings = {{std::string(colon), value_end_}};
    format.other = format.strings.front();

    const auto value_of = [&](std::string_view json, std::string_view text) {
      const std::string sample = prober.after_question(prober.calling(1, json));
      const std::string_view rest = text_between(sample, text, kSecondKey).value_or(comma);
      const std::string_view own_end = without_end(rest, format.key_start);
      return CallFormat::Value{std::string(text_between(sample, kFirstKey, text).value_or(colon)),
                               std::string(own_end.substr(0, own_end.find_last_not_of(" \t\r\n") + 1))};
    };
    // A format may name the type of a value, and may wrap a string that has markup in it.
    const std::string number_start = value_of("7654321", "7654321").start;
    const std::string_view same = common_start(number_start, colon);
    if (const std::vector<std::string_view> rest =
            atoms_of(std::string_view(number_start).substr(same.size()));
        !rest.empty())
      format.other.start = std::string(number_start)
                               .replace(rest[0].data() - number_start.data(), rest[0].size(), 1, kWordHole);
    if (CallFormat::Value wrapped = value_of(R"("Kq0<\nb")", "Kq0<\nb"); wrapped.start != colon)
      format.strings.insert(format.strings.begin(), std::move(wrapped));
    return starts_with_tag(value_end_) && !is_blank(colon) && has_end(head, format.key_start);
  }

  std::string value_end_;  ///< What is left of a call's arguments after their last value.
};

}  // namespace

std::optional<CallFormat> probe_calls(Prober& prober,
                                      const std::function<std::string(std::string_view)>& opener_of,
                                      std::string_view turn_end) {
  const std::string one = prober.after_question(prober.calling(1));
  CallReader reader(prober, one);
  const std::optional<std::string_view> opening = reader.before(one, 0);
  if (!reader.is_known || !opening) return std::nullopt;
  CallFormat& format = reader.format;
  format.openers = {with_holes(opener_of(*opening))};

  Turn with_text = prober.calling(1);
  with_text.content = jinja::Text(Prober::kContent);
  const std::string both = prober.after_question(with_text);
  if (const auto opener = reader.before(text_between(both, Prober::kContent, "").value_or(""), 0)) {
    if (const std::string own = with_holes(*opener); atoms_of(own) != atoms_of(format.openers.front()))
      format.openers.push_back(own);
  }
  // Llama's calls have no marker of their own, but the model may start them with this one.
  if (is_blank(format.openers.front()) && format.arguments == Arguments::kInObject)
    format.openers.emplace_back("<|python_tag|>");

  // Models leave out the outer tag of a call in XML, and the id of a call.
  const std::string usual = format.openers.front();
  if (format.arguments == Arguments::kTagged && starts_with_tag(usual)) {
    const std::string_view inner = trim(without_start(usual, atoms_of(usual).front()));
    if (inner.starts_with('<') && !starts_with_tag(inner))
      format.openers.insert(format.openers.begin() + 1, std::string(inner));
  }
  if (const std::vector<std::string_view> atoms = atoms_of(format.after_name.front());
      atoms.size() == 3 && is_tag(atoms[0]) && atoms[1][0] == kWordHole)
    format.after_name.emplace_back(atoms[2]);

  const std::string two = prober.after_question(prober.calling(2));
  if (const auto between = reader.before(reader.after(two), 1)) format.between = with_holes(*between);
  const std::string_view tail = reader.after(one);
  std::string_view ending = common_end(tail, turn_end);
  while (!is_blank(ending) && !starts_with_tag(ending))
    ending = without_start(ending, atoms_of(ending).front());
  format.ending = ending;
  format.closer = with_holes(tail.substr(0, tail.size() - ending.size()));
  return std::move(format);
}

}  // namespace keel::chat
