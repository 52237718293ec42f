#pragma once

#include <memory>

#include "comm/network.h"

namespace keel::comm {

/// Starts MPI, which a process can do only once. A rank that stays silent for the timeout counts as lost.
using MpiConnector = Result<std::unique_ptr<Network>>(double timeout_seconds);

}  // namespace keel::comm

/// The entry of the module that links MPI.
extern "C" keel::comm::MpiConnector* keel_mpi_connector();
