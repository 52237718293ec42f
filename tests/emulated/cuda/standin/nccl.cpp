// The stand-in for NCCL. A sum that some rank has not queued, or whose card is lost, never ends unless it is
// aborted.

#include <nccl.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "machine.h"

using namespace keel::standin;

namespace {

constexpr Codes<ncclResult_t> kNcclCodes{ncclInvalidUsage, ncclSystemError};

struct Comm : Object {
  std::size_t ranks = 0;
  std::shared_ptr<bool> aborted;  ///< Shared by the clique.
};

struct Part {
  const Comm* comm;
  CUdeviceptr source;
  CUdeviceptr destination;
  std::size_t count;
  Stream* stream;
  const Card* card;

  float* floats(CUdeviceptr address) const {
    return reinterpret_cast<float*>(card_bytes(*card, address, 4 * count));
  }
};

/// The calls since ncclGroupStart. One thread makes them at a time.
std::optional<std::list<Part>> group;

/// From the last rank to the first: NCCL promises no order.
void add_up(const std::list<Part>& parts) {
  constexpr std::size_t kRun = 4096;  // Finding a card's bytes is slow, and nothing here may allocate.
  for (std::size_t first = 0; first < parts.front().count; first += kRun) {
    const std::size_t count = std::min(kRun, parts.front().count - first);
    float sums[kRun] = {};
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      const float* values = part->floats(part->source) + first;
      for (std::size_t i = 0; i < count; ++i) sums[i] += values[i];
    }
    for (const Part& part : parts) std::copy_n(sums, count, part.floats(part.destination) + first);
  }
}

ncclResult_t end_comm(std::string_view function, ncclComm_t handle, bool aborts) {
  return call(kNcclCodes, function, Effect::kFrees, [&] {
    if (aborts) *machine().find<Comm>(handle).aborted = true;
    machine().destroy<Comm>(handle);
    return ncclSuccess;
  });
}

}  // namespace

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int count, const int* cards) {
  return call(kNcclCodes, __func__, Effect::kAny, [&] {
    const auto aborted = std::make_shared<bool>(false);
    std::map<void*, std::shared_ptr<Object>> made;
    for (int rank = 0; rank < count; ++rank) {
      require(std::count(cards, cards + count, cards[rank]) == 1, "two ranks share a card");
      const auto comm = std::make_shared<Comm>();
      comm->card = &machine().cards.at(cards[rank]);
      comm->ranks = count;
      comm->aborted = aborted;
      made.emplace(comm.get(), comm);
      comms[rank] = reinterpret_cast<ncclComm_t>(comm.get());
    }
    machine().objects.merge(made);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return end_comm(__func__, comm, false); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return end_comm(__func__, comm, true); }

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return call(kNcclCodes, __func__, Effect::kAny, [&] {
    machine().find<Comm>(comm);
    *state = ncclSuccess;  // It does not notice a card of its own process that has failed.
    return ncclSuccess;
  });
}

const char* ncclGetErrorString(ncclResult_t code) {
  return code == ncclSystemError ? "unhandled system error" : "another error";
}

ncclResult_t ncclGroupStart() {
  return call(kNcclCodes, __func__, Effect::kAny, [&] {
    require(!group, "a group is open");
    group.emplace();
    return ncclSuccess;
  });
}

ncclResult_t ncclAllReduce(const void* source, void* destination, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t handle, cudaStream_t stream) {
  return call(kNcclCodes, __func__, Effect::kAny, [&] {
    require(group.has_value(), "one thread must group its calls for several ranks");
    require(type == ncclFloat32 && operation == ncclSum, "the stand-in lacks this form of reduction");
    const auto& comm = machine().find<Comm>(handle);
    const Part part{&comm, std::bit_cast<CUdeviceptr>(source), std::bit_cast<CUdeviceptr>(destination),
                    count, &machine().find<Stream>(stream),    comm.card};
    require(part.stream->card == comm.card && !part.stream->captured,
            "the stream is another card's, or is captured");
    const std::ptrdiff_t distance = std::abs(part.floats(part.source) - part.floats(part.destination));
    require(distance == 0 || distance >= static_cast<std::ptrdiff_t>(count),
            "the two buffers overlap in part");
    if (comm.card->sticky != CUDA_SUCCESS) return ncclUnhandledCudaError;
    group->push_back(part);
    return ncclSuccess;
  });
}

// What was called is queued, even if the group has failed.
ncclResult_t ncclGroupEnd() {
  return call(kNcclCodes, __func__, Effect::kFrees, [&] {
    require(group.has_value(), "no group is open");
    const std::list<Part> parts = *std::exchange(group, {});
    if (parts.empty()) return ncclSuccess;
    const auto meeting = std::make_shared<Meeting>();
    meeting->aborted = parts.front().comm->aborted;
    for (const Part& part : parts) {
      require(part.count == parts.front().count && part.comm->aborted == meeting->aborted,
              "the ranks disagree");
      meeting->streams.push_back(part.stream->weak_from_this());
    }
    if (parts.size() == parts.front().comm->ranks) meeting->work = [parts] { add_up(parts); };
    for (const Part& part : parts) part.stream->add({.meeting = meeting});
    return ncclSuccess;
  });
}
