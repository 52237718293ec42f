// Finding and opening devices, their storage, and the process around them.

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "backends/opencl/driver.h"
#include "fixture.h"
#include "keel/backends/devices.h"
#include "keel/device/array.h"
#include "os/mapped_file.h"
#include "os/process.h"

namespace keel::test {
namespace {

using namespace conformance;
using enum StatusCode;

constexpr Use kProduct{Op::kMatMul, 1};

Tensor in_panels(const Device& device, const TensorType& type, HostBuffer contents) {
  return must(device.allocate({type, Op::kWeight, {&kProduct, 1}, std::move(contents)}));
}

Bytes contents_of(const Device& device, const Tensor& tensor) {
  Bytes bytes(tensor.bytes());
  must(Array(device, tensor).to_host(bytes));
  return bytes;
}

TEST_F(OpenCl, RefusesBadSpecsByName) {
  EXPECT_TRUE(fails_with(open_device("opencl:99"), kNotFound, {"no device 99"}));
  EXPECT_TRUE(fails_with(open_device("opencl:threads=2"), kInvalidArgument, {"threads", "max_group"}));
  EXPECT_TRUE(fails_with(open_device("opencl:fp16=no"), kInvalidArgument, {"fp16 must be 0 or 1"}));
  EXPECT_TRUE(fails_with(open_device("opencl:max_group=4"), kInvalidArgument, {"at least 8"}));
  EXPECT_TRUE(fails_with(open_device("opencl:vector=3"), kInvalidArgument, {"4 or 8"}));
}

TEST_F(OpenCl, TheHostsProcessorIsNeverTheDefault) {
  for (const DeviceInfo& device : must(opencl::driver().list())) {
    if (device.description.find("Portable Computing Language") == std::string::npos) continue;
    EXPECT_FALSE(device.automatic);
    EXPECT_EQ(device.memory_pool, "host");
    return;
  }
  GTEST_SKIP() << "PoCL is not installed";
}

TEST(Child, DISABLED_FindsNoPlatform) {
  EXPECT_FALSE(opencl::driver().may_have_automatic_devices());
  EXPECT_TRUE(fails_with(opencl::driver().list(), kNotFound, {"no OpenCL platform", "Install"}));
  EXPECT_TRUE(fails_with(open_device("opencl"), kNotFound, {"no OpenCL platform"}));
}

TEST(Child, DISABLED_ExpectsAnAccelerator) { EXPECT_TRUE(opencl::driver().may_have_automatic_devices()); }

TEST_F(OpenCl, LoadsNoDriverToLearnThatThereIsNoAccelerator) {
  const TempDir vendors;
  vendors.write("pocl.icd", "libpocl-that-is-missing.so\n");
  ChildRun run = run_in_child("Child.DISABLED_FindsNoPlatform", "OCL_ICD_VENDORS=" + vendors.path());
  EXPECT_EQ(run.status, 0) << run.output;
  vendors.write("gpu.icd", "libgpu.so\n");
  run = run_in_child("Child.DISABLED_ExpectsAnAccelerator", "OCL_ICD_VENDORS=" + vendors.path());
  EXPECT_EQ(run.status, 0) << run.output;
}

TEST_F(OpenCl, PanelsReadBackCanonicallyAfterAnyWrite) {
  const Device device = open_opencl();
  Queue queue = must(device.make_queue());
  Random random("panels");
  for (const DType dtype : numeric_types()) {
    SCOPED_TRACE(info(dtype).name);
    const TensorType type{dtype, {37, is_quantized(dtype) ? 2 * info(dtype).block_size : 45}};
    Bytes expected = random_tensor(type, 1, random);
    const Tensor weight = in_panels(device, type, must(HostBuffer::copy_of(expected)));
    for (int round = 0; round < 4; ++round) {
      const Bytes fresh = random_tensor(type, 1, random);
      const std::int64_t begin = random.between(0, std::ssize(fresh) - 1);
      const std::int64_t size =
          random.between(1, std::min<std::int64_t>(std::ssize(fresh) - begin, round < 2 ? 5 : 9999));
      queue.write(weight, begin, must(HostBuffer::copy_of(std::span(fresh).subspan(begin, size))));
      std::copy_n(fresh.begin() + begin, size, expected.begin() + begin);
    }
    const Tensor twin = in_panels(device, type, {});
    must(queue.copy(weight, twin).wait());
    EXPECT_TRUE(contents_of(device, twin) == expected);
  }
}

TEST_F(OpenCl, MovesWeightsThatAreLargerThanTheStagingBuffer) {
  const Device device = open_opencl();
  const TensorType type{DType::kF32, {4200, 1001}};
  Bytes bytes(type.bytes());
  for (std::size_t i = 0; i < bytes.size(); i += 61) bytes[i] = static_cast<std::byte>(i % 251);
  EXPECT_TRUE(contents_of(device, in_panels(device, type, must(HostBuffer::copy_of(bytes)))) == bytes);
}

TEST_F(OpenCl, ThreadsShareKernelsAndBuffers) {
  const Device device = open_opencl();
  const TensorType type{DType::kQ8_0, {64, 256}};
  const TensorType quarter{DType::kQ8_0, {16, 256}};
  const Tensor weight = in_panels(device, type, {});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::size_t which = 0; which < 4; ++which) {
    threads.emplace_back([&, which] {
      const Array own(device, must(weight.view(quarter, which * quarter.bytes())));
      for (std::size_t round = 0; round < 20; ++round) {
        const Bytes bytes(quarter.bytes(), static_cast<std::byte>(50 * which + round));
        must(own.copy_from(bytes));
        EXPECT_TRUE(contents_of(device, own.tensor()) == bytes);
      }
    });
  }
}

/// A driver's compiler may install signal handlers when it starts. A cold cache makes sure that it runs.
std::string cold_compiler(const TempDir& folder) { return "POCL_CACHE_DIR=" + folder.path(); }

TEST(Child, DISABLED_UploadsAFileThatWasCutAndIsInterrupted) {
  set_up_process();
  const TempDir folder;
  const TensorType type{DType::kF32, {64, 1024}};
  const std::string path = folder.write("weights", std::string(type.bytes(), 'x'));
  const MappedFile file = must(MappedFile::open(path));
  const Device device = open_opencl();
  in_panels(device, type, file.buffer());
  std::filesystem::resize_file(path, 0);
  std::filesystem::remove_all(folder.path());
  in_panels(device, type, file.buffer());
  ASSERT_FALSE(file.verify().ok());
  std::raise(SIGINT);
}

TEST_F(OpenCl, LeavesKeelItsSignals) {
  const TempDir cache;
  const ChildRun run = run_in_child("Child.DISABLED_Uploads*", cold_compiler(cache));
  EXPECT_EQ(run.status, 130) << run.output;
}

}  // namespace
}  // namespace keel::test
