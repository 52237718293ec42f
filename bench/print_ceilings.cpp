// Usage: keel_ceilings [THREADS]
// Prints the processor's ceilings as JSON, for its best instruction set.

#include <fmt/core.h>

#include "base/json_value.h"
#include "base/strings.h"
#include "ceilings.h"
#include "kernels/cpu/isa.h"

int main(int argc, char** argv) {
  const int threads = argc > 1 ? keel::parse_number<int>(argv[1]).value_or(0) : 1;
  if (argc > 2 || threads < 1 || threads > 1024) {
    fmt::print(stderr, "Usage: keel_ceilings [THREADS], with 1 to 1024 threads\n");
    return 2;
  }
  std::string_view best;
  for (const keel::kernels::Isa& isa : keel::kernels::instruction_sets())
    best = isa.available ? isa.name : best;
  const keel::JsonValue ceilings = {{"isa", best},
                                    {"read_bytes_per_second", keel::bench::read_bandwidth(threads)},
                                    {"f32_per_second", keel::bench::float_peak(best, threads)},
                                    {"int8_per_second", keel::bench::byte_peak(best, threads)}};
  fmt::print("{}\n", keel::to_json_text(keel::JsonValue::array({ceilings})));
}
