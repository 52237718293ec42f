#include "state.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "cells.h"

namespace zdnn_model {
namespace {

constexpr Profile kZ16 = {"z16", 32768, 32768, 32768, std::uint64_t{1} << 32};
constexpr std::array<Profile, 5> kProfiles = {{kZ16,
                                               {"z17", 2097152, 1048576, 32768, kZ16.bytes, true},
                                               {"coarse", 32768, 32768, 32768, kZ16.bytes, false, true},
                                               {"tiny", 192, 96, 4, 65536},
                                               {"absent", 0, 0, 0, 0}}};

Profile find_profile(const char* name) {
  const auto found = std::ranges::find(kProfiles, name != nullptr ? name : "z16", &Profile::name);
  if (found != kProfiles.end()) return kOldLibrary && found->has_format_1 ? kZ16 : *found;
  std::fprintf(stderr, "zdnn model: there is no profile %s\n", name);
  std::abort();
}

struct State {
  ~State() {
    if (std::getenv("ZDNN_MODEL_REPORT") == nullptr) return;
    std::string report = "zdnn model: live=" + std::to_string(buffers.size());
    for (const char* name : {"misuse", "repeats", "matrices_transformed", "zdnn_matmul_op"})
      report += " " + std::string(name) + "=" + std::to_string(counters[name]);
    std::fprintf(stderr, "%s\n", report.c_str());
  }

  std::mutex mutex;
  Profile profile = find_profile(std::getenv("ZDNN_MODEL_PROFILE"));
  std::map<std::string_view, std::uint64_t> counters;
  std::map<void*, bool> buffers;  ///< Whether each has been transformed into.
  std::set<const void*> being_written;
  std::string doomed_function;
  std::uint64_t calls_until_doom = 0;
  Status doom = kOk;
} state;

}  // namespace

Profile profile() {
  const std::lock_guard lock(state.mutex);
  return state.profile;
}

void count(std::string_view name, std::uint64_t amount) {
  const std::lock_guard lock(state.mutex);
  state.counters[name] += amount;
}

Status misuse(Status status, const char* what) {
  count("misuse");
  std::fprintf(stderr, "zdnn model: misuse: %s\n", what);
  return status;
}

Status enter(std::string_view function) {
  if (!profile().installed()) return misuse(kUnsupportedException, "a call without an accelerator");
  return enter_on_host(function);
}

Status enter_on_host(std::string_view function) {
  count(function);
  const std::lock_guard lock(state.mutex);
  return function == state.doomed_function && --state.calls_until_doom == 0 ? state.doom : kOk;
}

void* allocate(std::uint64_t size) {
  void* buffer = std::aligned_alloc(kPage, size);
  if (buffer == nullptr) return nullptr;
  std::memset(buffer, 0xFF, size);  // NINF
  const std::lock_guard lock(state.mutex);
  state.buffers[buffer] = false;
  state.counters["peak"] = std::max<std::uint64_t>(state.counters["peak"], state.buffers.size());
  return buffer;
}

bool release(void* buffer) {
  const std::lock_guard lock(state.mutex);
  if (state.buffers.erase(buffer) == 0) return false;
  std::free(buffer);
  return true;
}

void note_transform(const Tensor& tensor) {
  count("bytes_transformed", zdnn_getsize_ztensor(tensor.sticks));
  const std::lock_guard lock(state.mutex);
  const auto own = state.buffers.find(tensor.buffer);
  if (own == state.buffers.end()) return;
  state.counters["matrices_transformed"] += tensor.host->layout != k1D ? 1 : 0;
  state.counters["repeats"] += own->second ? 1 : 0;
  own->second = true;
}

Status check_shape(const Desc& sticks) {
  if (sticks.layout != kNhwc || sticks.format != 0) return misuse(kInvalidLayout, "not a transformed layout");
  if (sticks.type != kDlFloat16) return misuse(kInvalidType, "not a transformed type");
  const Profile most = profile();
  if (std::min({sticks.dim1, sticks.dim2, sticks.dim3, sticks.dim4}) == 0 || sticks.dim1 > most.dim1 ||
      sticks.dim2 > most.dim2 || std::max(sticks.dim3, sticks.dim4) > most.outer_dims ||
      zdnn_getsize_ztensor(&sticks) > most.bytes)
    return misuse(kInvalidShape, "a shape beyond the limits");
  return kOk;
}

Status check_tensor(const Tensor& tensor) {
  if (const Status shape = check_shape(*tensor.sticks)) return shape;
  if (tensor.buffer == nullptr || reinterpret_cast<std::uintptr_t>(tensor.buffer) % kPage != 0 ||
      tensor.buffer_size < zdnn_getsize_ztensor(tensor.sticks))
    return misuse(kInvalidBuffer, "a buffer that is null, misaligned or short");
  return kOk;
}

Writer::Writer(const Tensor& tensor) : buffer_(tensor.buffer) {
  const std::lock_guard lock(state.mutex);
  alone_ = state.being_written.insert(buffer_).second;
}

Writer::~Writer() {
  const std::lock_guard lock(state.mutex);
  if (alone_) state.being_written.erase(buffer_);
}

Status Writer::status() const { return alone_ ? kOk : misuse(kInvalidState, "two calls write one buffer"); }

extern "C" void keel_model_reset(const char* profile) {
  const std::lock_guard lock(state.mutex);
  state.profile = find_profile(profile);
  state.counters.clear();
  state.doomed_function.clear();
}

extern "C" std::uint64_t keel_model_count(const char* name) {
  const std::lock_guard lock(state.mutex);
  if (std::string_view(name) == "live") return state.buffers.size();
  const auto found = state.counters.find(name);
  return found != state.counters.end() ? found->second : 0;
}

extern "C" void keel_model_inject(const char* function, std::uint64_t call, Status status) {
  const std::lock_guard lock(state.mutex);
  state.doomed_function = function;
  state.calls_until_doom = call;
  state.doom = status;
}

}  // namespace zdnn_model
