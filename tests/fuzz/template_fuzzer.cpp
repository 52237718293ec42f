// The parts of an input are a chat template, and a JSON object with its variables.

#include "inputs.h"
#include "jinja/template.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace keel;
  using namespace keel::test;
  std::vector<std::string> parts = parts_of(as_text(data, size));
  parts.resize(2, "{}");
  const Result<jinja::Value> variables = jinja::parse_json(parts[1], jinja::Author::kUser, "the variables");
  const bool has_variables = accepted(variables.status()) && variables->is<jinja::Dict>();
  accepted(jinja::render(parts[0], has_variables ? *variables->as<jinja::Dict>() : jinja::Dict()).status());
  return 0;
}
