// An input is a JSON schema, and is also tried as GBNF. A walk through its grammar must never get stuck, and
// must end in JSON.

#include <random>

#include "base/json.h"
#include "grammar/matcher.h"
#include "inputs.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace keel;
  using namespace keel::test;
  using grammar::Matcher;
  accepted(Grammar::from_gbnf(as_text(data, size)).status());
  const Result<Grammar> compiled = Grammar::from_json_schema(as_text(data, size));
  if (!accepted(compiled.status())) return 0;
  Matcher matcher(grammar::Rules::of(*compiled));
  std::minstd_rand random(size + 1);
  std::string text;
  Matcher::State state = matcher.start();
  while (matcher.can_go_on(state) && text.size() < Json::kMaxDepth) {
    auto byte = static_cast<std::uint8_t>(random());
    for (int tried = 0; matcher.next(state, byte) == Matcher::kDead; ++byte) {
      if (matcher.is_exhausted()) return 0;
      require(++tried < 256, "some byte can follow");
    }
    if (static_cast<char>(byte) != grammar::kDetourByte) text += static_cast<char>(byte);
    state = matcher.renew(matcher.next(state, byte));
  }
  if (matcher.is_whole(state)) require(Json::parse_message(text, "it", text.size() + 1).ok(), text);
  return 0;
}
