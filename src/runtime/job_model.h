#pragma once

#include <memory>
#include <string>

#include "comm/job.h"
#include "keel/engine/model.h"

namespace keel::engine {

/// As `Model::open`, for one rank of a job. All ranks call it, and then make the same calls on the model and
/// its contexts. It fails on all or on none, and names a rank whose model is not the others'.
Result<Model> open_in_job(const std::string& path, ModelOptions options,
                          const std::shared_ptr<comm::Job>& job);

}  // namespace keel::engine
