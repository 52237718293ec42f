#pragma once

#include <string>

#include "support/process.h"

namespace keel::test {

/// Every profile with an accelerator. "lib_1_0" is the old library on a z17.
inline const auto kAccelerators = ::testing::Values("z16", "z17", "tiny", "coarse", "lib_1_0");

/// Starts the program on the software model of libzdnn, which reports its counters at the end.
inline Launch on_zdnn_model(const std::string& models, const std::string& profile) {
  const bool old = profile == "lib_1_0";
  return {.environment = {{"LD_LIBRARY_PATH", models + (old ? "/1_0" : "/1_1")},
                          {"ZDNN_MODEL_PROFILE", old ? "z17" : profile},
                          {"ZDNN_MODEL_REPORT", "1"}}};
}

}  // namespace keel::test
