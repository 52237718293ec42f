// The driver's functions for cards and contexts.

#include <algorithm>
#include <cstdio>

#include "blocks.h"
#include "machine.h"

using namespace keel::standin;

namespace {

/// For a function that needs a card but no context.
template <class Body>
CUresult on_card(std::string_view function, CUdevice device, Body body, Effect effect = Effect::kAny) {
  return call(kDriverCodes, function, effect, [&] {
    require(machine().started, "cuInit has not succeeded");
    require(device >= 0 && device < machine().settings.cards, "there is no such card");
    return body(machine().cards[device]);
  });
}

template <class T>
CUresult answer(T* place, T value) {
  *place = value;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuDriverGetVersion(int* version) { return answer(version, machine().settings.driver); }

CUresult cuInit(unsigned flags) {
  return call(kDriverCodes, __func__, Effect::kAny, [&] {
    require(flags == 0, "the flags must be 0");
    if (machine().settings.cards == 0) return CUDA_ERROR_NO_DEVICE;
    machine().started = prepare_blocks();
    return machine().started ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuGetErrorName(CUresult code, const char** name) {
  *name = nullptr;
  if (code == CUDA_ERROR_ILLEGAL_ADDRESS) *name = "CUDA_ERROR_ILLEGAL_ADDRESS";
  if (code == CUDA_ERROR_INVALID_VALUE) *name = "CUDA_ERROR_INVALID_VALUE";
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return on_card(__func__, 0, [&](Card& /*card*/) { return answer(count, machine().settings.cards); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return on_card(__func__, ordinal, [&](Card& /*card*/) { return answer(device, ordinal); });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return on_card(__func__, device, [&](Card& /*card*/) {
    std::snprintf(name, size, "CUDA stand-in (emulated)");
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  return on_card(__func__, device, [&](Card& /*card*/) {
    return answer(bytes, static_cast<std::size_t>(machine().settings.mebibytes) << 20);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return on_card(__func__, device, [&](Card& /*card*/) {
    const Settings& settings = machine().settings;
    switch (attribute) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return answer(value, settings.capability / 10);
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return answer(value, settings.capability % 10);
      case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return answer(value, settings.multiprocessors);
      case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return answer(value, 1'000'000);
      case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return answer(value, 64);
      case CU_DEVICE_ATTRIBUTE_INTEGRATED: return answer(value, settings.integrated);
      case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return answer(value, 0xF0 + device);
      case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
      case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: return answer(value, 0);
      default: throw Misuse("the stand-in lacks this attribute");
    }
  });
}

CUresult cuDeviceCanAccessPeer(int* allowed, CUdevice device, CUdevice peer) {
  return on_card(__func__, device, [&](Card& /*card*/) {
    return answer(allowed, device != peer ? machine().settings.peers : 0);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return on_card(__func__, device, [&](Card& card) {
    if (card.sticky != CUDA_SUCCESS) return card.sticky;
    ++card.retained;
    return answer(context, &card);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  const auto body = [&](Card& card) {
    require(card.retained > 0, "the context is not retained");
    if (--card.retained > 0) return CUDA_SUCCESS;
    card.peers = 0;
    for (Card& other : machine().cards) other.peers &= ~(1U << device);
    require(std::ranges::none_of(machine().objects,
                                 [&](const auto& entry) { return entry.second->card == &card; }),
            "the context still has objects");
    return CUDA_SUCCESS;
  };
  return on_card(__func__, device, body, Effect::kFrees);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(kDriverCodes, __func__, Effect::kAny, [&] {
    ContextStack& stack = context_stack();
    require(context->retained > 0, "the context is not retained");
    require(stack.size < stack.cards.size(), "contexts are pushed and not popped");
    stack.cards[stack.size++] = context;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(kDriverCodes, __func__, Effect::kFrees, [&] {
    *context = &Machine::current();
    --context_stack().size;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return in_context(__func__, [&](Card& card) {
    require(flags == 0 && peer != &card && peer->retained > 0, "the flags or the peer are not valid");
    if (machine().settings.peers == 0) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    const unsigned bit = 1U << machine().number_of(peer);
    if ((card.peers & bit) != 0) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    card.peers |= bit;
    return CUDA_SUCCESS;
  });
}
