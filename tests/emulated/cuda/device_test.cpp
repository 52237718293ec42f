// Queues, memory and failures on one card.

#include <cublas_v2.h>
#include <nccl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/automatic.h"
#include "backends/cuda/blas.h"
#include "backends/cuda/kernel_library.h"
#include "backends/cuda/nccl_sums.h"
#include "conformance/scenario.h"
#include "fixture.h"
#include "keel/device/array.h"

namespace keel::test {
namespace {

using conformance::Bytes;
using CudaDevice = OnStandIn;

static_assert(cuda::BlasApi::kNotInitialized == CUBLAS_STATUS_NOT_INITIALIZED &&
              cuda::BlasApi::kAllocationFailed == CUBLAS_STATUS_ALLOC_FAILED &&
              cuda::NcclApi::kInProgress == ncclInProgress);

TEST_F(CudaDevice, TheStandInDefersWorkHidesMemoryAndRefusesPageableCopies) {
  const auto context = must(cuda::Context::retain(must(cuda::find_cards()).front()));
  must(context->within([&] {
    const cuda::Api& api = cuda::api();
    const cuda::DeviceMemory memory = must(cuda::allocate_memory(*context, 100));
    const auto stream =
        must(cuda::StreamHandle::make(*context, "", api.cuStreamCreate, CU_STREAM_NON_BLOCKING));
    EXPECT_EQ(api.cuMemsetD8Async(memory.get(), 0, 100, stream.get()), CUDA_SUCCESS);
    EXPECT_EQ(standin::operations_waiting(), 1);
    EXPECT_EQ(api.cuStreamQuery(stream.get()), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(api.cuStreamSynchronize(stream.get()), CUDA_SUCCESS);
    EXPECT_EQ(standin::operations_waiting(), 0);

    std::array<int, 2> pipe_ends{};
    EXPECT_EQ(pipe(pipe_ends.data()), 0);
    EXPECT_EQ(syscall(SYS_write, pipe_ends[1], memory.get(), 1), -1);
    EXPECT_EQ(errno, EFAULT);
    for (const int end : pipe_ends) close(end);

    EXPECT_NE(api.cuMemsetD8Async(memory.get(), 0, 101, stream.get()), CUDA_SUCCESS);
    EXPECT_NE(api.cuMemcpyHtoDAsync(memory.get(), pipe_ends.data(), 4, stream.get()), CUDA_SUCCESS);
    cuda::KernelLibrary kernels(*context);
    const cuda::Kernel norm = must(kernels.get({"norm"}));
    cuda::Parameters parameters{};
    EXPECT_FALSE(kernels.launch(stream.get(), {norm.function, 2 * norm.threads}, 1, parameters).ok());
    EXPECT_FALSE(kernels.launch(stream.get(), norm, 0, parameters).ok());
    return Status();
  }));
  EXPECT_EQ(std::ranges::count(standin::misuses(), '\n'), 4);
  standin::forgive_misuses();
}

TEST_F(CudaDevice, TransfersOfManyTimesTheRingKeepTheirOrder) {
  const Device device = must(open_device("cuda"));
  const TensorType type{DType::kQ8_0, {2100, 4096}};
  conformance::Random random(1);
  const Bytes bytes = random_tensor(type, 1, random);
  const std::array uses = {Use{Op::kMatMul, 1}};
  const Tensor panels = must(device.allocate({type, Op::kWeight, uses}));
  const Tensor plain = must(device.allocate({type}));
  const HostBuffer relay = must(HostBuffer::allocate(bytes.size()));
  Queue queue = must(device.make_queue(QueueStart::kOnWait));
  queue.write(panels, 0, must(HostBuffer::copy_of(bytes)));
  queue.read(panels, 0, relay);
  queue.write(plain, bytes.size() - 777, relay.slice(bytes.size() - 777, 777));
  queue.write(plain, 0, relay.slice(0, bytes.size() - 777));
  must(queue.finish());
  EXPECT_TRUE(must(conformance::contents(device, plain)) == bytes);
}

TEST_F(CudaDevice, ItWorksOnAfterAnotherProgramHasTakenItsMemory) {
  standin::reset({.mebibytes = 64});
  const Device device = must(open_device("cuda"));
  const auto other = must(cuda::Context::retain(must(cuda::find_cards()).front()));
  {
    const auto taken = must(other->within([&] { return cuda::allocate_memory(*other, 40 << 20); }));
    EXPECT_TRUE(fails_with(device.allocate_workspace(30 << 20), StatusCode::kOutOfMemory,
                           {"cuda:0", "out of memory"}));
    EXPECT_EQ(device.memory_used(), 0);
    EXPECT_TRUE(is_ok(device.ping()));
  }
  EXPECT_TRUE(is_ok(device.allocate_workspace(30 << 20)));
}

TEST_F(CudaDevice, AStickyErrorLosesTheCardAndKeepsItsCause) {
  const Device device = must(open_device("cuda"));
  const Array array = must(Array::zeros(device, {DType::kF32, {4}}));
  standin::lose_card(0, 0);
  for (const Status& status : {array.copy_from(Bytes(16)), device.ping(),
                               device.allocate_workspace(1).status(), open_device("cuda").status()})
    EXPECT_TRUE(fails_with(status, StatusCode::kUnavailable, {"cuda", "lost", "CUDA_ERROR_ILLEGAL_ADDRESS"}));
  EXPECT_TRUE(is_ok(must(open_device("cuda:1")).allocate_workspace(1)));
}

TEST_F(CudaDevice, BadNamesAreRefused) {
  EXPECT_TRUE(fails_with(open_device("cuda:2"), StatusCode::kNotFound, {"highest index is 1"}));
  EXPECT_TRUE(
      fails_with(open_device("cuda:graphs=yes"), StatusCode::kInvalidArgument, {"graphs must be 0 or 1"}));
  EXPECT_TRUE(fails_with(open_device("cuda:speed=1"), StatusCode::kInvalidArgument, {"speed"}));
}

TEST_F(CudaDevice, ACardThatOpenClOffersTooIsChosenOnce) {
  const std::array chosen = {must(open_device("cuda")).info()};
  EXPECT_TRUE(is_chosen({.location = chosen[0].location}, chosen));
  EXPECT_TRUE(is_chosen({.location = "vendor:10de:0"}, chosen));
  for (const char* other : {"pci:0000:01:00", "integrated", ""})
    EXPECT_FALSE(is_chosen({.location = other}, chosen));

  const std::array guessed = {DeviceInfo{.location = "vendor:1002:0"}};
  EXPECT_TRUE(is_chosen({.location = "vendor:1002:0"}, guessed));
  EXPECT_FALSE(is_chosen({.location = "vendor:1002:1"}, guessed));
}

TEST_F(CudaDevice, AnIntegratedGpuDrawsOnTheHostsPool) {
  standin::reset({.integrated = 1});
  const Device cpu = must(open_device("cpu"));
  const Device gpu = must(open_device("cuda"));
  EXPECT_EQ(gpu.info().memory_pool, "host");
  EXPECT_EQ(gpu.info().location, "integrated");
  const std::uint64_t before = cpu.pool_free();
  const Tensor taken = must(gpu.allocate_workspace(64 << 20));
  EXPECT_LE(cpu.pool_free(), before - (64 << 20));
}

}  // namespace
}  // namespace keel::test
