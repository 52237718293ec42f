#include "backends/zdnn/sticks.h"

#include <vector>

#include "base/errors.h"
#include "keel/base/log.h"

namespace keel::zdnn {
namespace {

constexpr std::uint32_t kLayout1D = 0;
constexpr std::uint32_t kLayout2D = 1;
constexpr std::uint32_t kTypeF32 = 255;
constexpr std::uint32_t kAddBias = 0;

}  // namespace

Sticks::~Sticks() {
  if (!owns_memory_) return;
  const Status freed =
      guarded([&] { return api_.check(api_.free_ztensor_buffer(&tensor_), "zdnn_free_ztensor_buffer"); });
  if (!freed.ok()) log_message(LogLevel::kWarning, freed.message());
}

void Sticks::describe_matrix(std::int64_t rows, std::int64_t columns) {
  api_.init_pre_transformed_desc(kLayout2D, kTypeF32, &host_form_, static_cast<std::uint32_t>(rows),
                                 static_cast<std::uint32_t>(columns));
}

Status Sticks::initialise() {
  KEEL_TRY(
      api_.check(api_.generate_transformed_desc(&host_form_, &own_form_), "zdnn_generate_transformed_desc"));
  api_.init_ztensor(&host_form_, &own_form_, &tensor_);
  return {};
}

Status Sticks::take_memory() {
  KEEL_TRY(initialise());
  KEEL_TRY(api_.check(api_.allochelper_ztensor(&tensor_), "zdnn_allochelper_ztensor"));
  owns_memory_ = true;
  return {};
}

Status Sticks::allocate(std::int64_t rows, std::int64_t columns) {
  describe_matrix(rows, columns);
  return take_memory();
}

Status Sticks::allocate_vector(std::int64_t columns) {
  api_.init_pre_transformed_desc(kLayout1D, kTypeF32, &host_form_, static_cast<std::uint32_t>(columns));
  return take_memory();
}

Status Sticks::place(std::int64_t rows, std::int64_t columns, std::span<std::byte> memory) {
  describe_matrix(rows, columns);
  KEEL_TRY(initialise());
  tensor_.buffer = memory.data();
  tensor_.buffer_size = memory.size();
  // A matmul would not notice.
  if (api_.getsize_ztensor(&own_form_) <= memory.size()) return {};
  return error(StatusCode::kInternal, "libzdnn {} lays out a matrix of [{}, {}] in more than {} bytes",
               api_.version, rows, columns, memory.size());
}

Result<bool> Sticks::load(const float* values) {
  api_.reset_ztensor(&tensor_);
  return api_.in_range(api_.transform_ztensor(&tensor_, values), "zdnn_transform_ztensor");
}

Result<bool> Sticks::store(float* values) const {
  return api_.in_range(api_.transform_origtensor(&tensor_, values), "zdnn_transform_origtensor");
}

Result<bool> Sticks::become_product(const Sticks& x, const Sticks& weight, const Sticks& bias) {
  return api_.in_range(api_.matmul_op(&x.tensor_, &weight.tensor_, &bias.tensor_, kAddBias, &tensor_),
                       "zdnn_matmul_op");
}

Result<std::shared_ptr<const Sticks>> ZeroBiases::of_width(std::int64_t width) {
  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  if (std::shared_ptr<const Sticks> bias = known_[width].lock()) return bias;
  const auto bias = std::make_shared<Sticks>(api_);
  KEEL_TRY(bias->allocate_vector(width));
  KEEL_ASSIGN(const bool in_range, bias->load(std::vector<float>(width).data()));
  if (!in_range) return Status(StatusCode::kInternal, "zdnn_transform_ztensor failed to convert zeros");
  known_[width] = bias;
  return std::shared_ptr<const Sticks>(bias);
}

}  // namespace keel::zdnn
