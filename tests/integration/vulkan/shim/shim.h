#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// How a test steers the shim. A program that does not link it takes the pose from the variable KEEL_SHIM.

namespace keel::shim {

/// Forgets the calls and failures so far. The pose is any of these words:
///
///   minimal     Vulkan 1.2, no optional feature that Keel uses, and the least limits that the specification
///   allows card        a discrete GPU, with 256 MiB of memory integrated  an integrated GPU old Vulkan 1.1
///   crowded     a card that tells a budget of only 64 MiB
///   reset       it drops all submitted work, and yet signals the fences
///   broken      its dispatches do nothing
void reset(std::string_view pose = "");

/// From now on counts the calls of the functions that can fail and whose names contain `name`. Fails that
/// one, from 1, with this code, and with `lasts` all later ones too.
void fail_call(std::string_view name, std::int64_t number, int code, bool lasts = false);
/// Stops that, and returns the name of the function that failed first, if any did.
std::string stop_failing();

std::int64_t calls_of(std::string_view function);
/// Devices, memory, buffers, pools, fences, pipelines and the like.
std::int64_t objects_alive();

}  // namespace keel::shim
