#pragma once

#include <string_view>

#include "rpc/ggml/scope.h"

namespace keel::worker::ggml {

/// By the op's name.
bool is_accepted(std::string_view op, const Dialect& dialect);
/// For an accepted op. Fails if a source is missing, or if the step has a source or a parameter that Keel
/// does not know, since ignoring it could give a wrong result.
Status check_arguments(const Step& step);

/// What a translation is made for.
struct Target {
  Assumptions assumptions = kMasksAreRanges | kExpertsAreChosen;
  int matmul_bits = 24;  ///< The significant bits that the served device keeps in a matmul.
};

/// As many steps as can be one graph, from `first` on: at least one. That step must not run on the host.
Result<Translation> translate(const Description& description, std::size_t first, const Memory& memory,
                              const Target& target);

}  // namespace keel::worker::ggml
