#pragma once

#include <string_view>

// What the processor can do at best. Each is the best of a few runs, in all threads together.

namespace keel::bench {

/// Bytes per second from memory; 0 if there is not enough of it.
double read_bandwidth(int threads);

/// Multiplications and additions per second with the instructions of one of Keel's instruction sets, on F32
/// or on bytes; 0 where there is no probe.
double float_peak(std::string_view isa, int threads);
double byte_peak(std::string_view isa, int threads);

}  // namespace keel::bench
