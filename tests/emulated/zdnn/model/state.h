#pragma once

#include <cstdint>
#include <string_view>

#include "abi.h"

// The machine that is modelled, and what the model has seen. Safe on any thread.

namespace zdnn_model {

#ifdef ZDNN_MODEL_1_0
inline constexpr bool kOldLibrary = true;
#else
inline constexpr bool kOldLibrary = false;
#endif

struct Profile {
  std::string_view name;
  std::uint32_t dim1, dim2, outer_dims;
  std::uint64_t bytes;
  bool has_format_1 = false;
  bool rounds_sums = false;

  bool installed() const { return bytes > 0; }
};
/// As this version of the library sees it.
Profile profile();

/// Counts a call that works on tensors. Any status but kOk is injected, or says that there is no accelerator.
Status enter(std::string_view function);
/// The same, for a call that needs no accelerator.
Status enter_on_host(std::string_view function);
void count(std::string_view name, std::uint64_t amount = 1);
/// Counts and prints what no correct caller does, and returns `status`.
Status misuse(Status status, const char* what);

/// Null if memory has run out.
void* allocate(std::uint64_t size);
/// False unless the buffer came from `allocate`, and is still live.
bool release(void* buffer);
void note_transform(const Tensor& tensor);

/// Whether the descriptors are sound and within the limits, and the buffer is aligned and long enough.
Status check_shape(const Desc& sticks);
Status check_tensor(const Tensor& tensor);

/// Marks a buffer as being written while it lives.
class Writer {
 public:
  explicit Writer(const Tensor& tensor);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();
  /// Fails if another call is writing it.
  Status status() const;

 private:
  const void* buffer_;
  bool alone_;
};

}  // namespace zdnn_model
