#pragma once

#include <cstddef>
#include <span>

// What every transport does with the bytes once it has them, so that all give the same bits.

namespace keel::comm {

/// The values that one rank sums for all.
struct Chunk {
  std::size_t begin = 0;
  std::size_t size = 0;
};
Chunk chunk_of(std::size_t count, std::size_t rank, std::size_t ranks);

/// Adds the chunk of each term, from the first term to the last, and writes it to each sum. A sum may be one
/// of the terms.
void add_in_order(std::span<float* const> terms, std::span<float* const> sums, Chunk chunk);

/// As `Communicator::all_gather`, from each rank's rows.
void interleave_rows(std::span<const std::byte* const> parts, std::size_t rows,
                     std::span<const std::size_t> widths, std::span<std::byte> all);

}  // namespace keel::comm
