#pragma once

#include "keel/engine/model.h"
#include "keel/keel.h"

struct keel_model {  // NOLINT(readability-identifier-naming): the name is C's.
  keel::Model model;
};
