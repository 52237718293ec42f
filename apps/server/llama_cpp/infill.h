#pragma once

#include "server/call.h"

namespace keel::server {

/// A gap in a file, for a model to fill in.
struct Infill {
  struct File {
    std::string name;
    std::string text;
  };

  std::string prefix;
  std::string suffix;
  std::vector<File> others;  ///< For context.
};

/// Fails if the model has no tokens for fill-in-the-middle. None of the texts becomes a control token.
Result<std::vector<Token>> infill_prompt(const ServedModel& served, const Infill& infill);

}  // namespace keel::server
