#include "backends/cuda/device.h"

#include <algorithm>

#include "backends/cuda/nccl_sums.h"
#include "backends/cuda/peer_channel.h"
#include "base/checked.h"
#include "keel/base/log.h"
#include "kernels/gpu/storage.h"

namespace keel::cuda {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20;

}  // namespace

Result<std::unique_ptr<backend::Device>> Device::open(const Card& card, const Options& options) {
  KEEL_ASSIGN(std::shared_ptr<Context> context, Context::retain(card));
  auto device = std::make_unique<Device>(context, options);
  KEEL_TRY(context->within([&] { return device->prepare(); }));
  return device;
}

Status Device::prepare() {
  Context& context = *toolkit_.context;
  const Card& card = context.card();
  if (toolkit_.options.cublas) {
    const Result<BlasApi> blas = BlasApi::load();
    if (blas.status().code() == StatusCode::kOutOfMemory) return blas.status();
    if (blas.ok()) {
      toolkit_.blas.emplace(context, *blas);
    } else {
      log_message(LogLevel::kWarning,
                  fmt::format("prompts will be slow on cuda:{}, because there is no cuBLAS: {}", card.index,
                              blas.status().message()));
    }
  }
  toolkit_.abilities = {.multiprocessors = static_cast<U32>(card.multiprocessors),
                        .cublas = toolkit_.blas.has_value(),
                        .tensor_cores = toolkit_.options.tensor_cores,
                        .bf16 = card.capability >= 80,
                        .expanded_bytes = std::min(128 * kMebibyte, card.memory / 128)};
  KEEL_ASSIGN(uploads_, Queue::create(toolkit_));

  std::size_t free = 0;
  std::size_t total = 0;
  KEEL_TRY(context.check(api().cuMemGetInfo(&free, &total), "tell the free memory"));
  info_ = card.describe();
  // The rest is for what no storage counts: kernels, graphs, channels, cuBLAS and NCCL.
  if (card.is_integrated) free = info_.memory_available;  // CUDA counts the page cache as used.
  (card.is_integrated ? info_.memory_limit : info_.memory_available) =
      free - std::min({free, 512 * kMebibyte, total / 8});
  info_.properties.emplace_back("cublas", toolkit_.blas ? "1" : "0");
  if (toolkit_.blas && toolkit_.options.tensor_cores) info_.properties.emplace_back("matmul_bits", "11");
  return {};
}

Result<Support> Device::query(const Graph& graph) {
  KEEL_ASSIGN(const gpu::LaunchList launch_list,
              make_launch_list(graph, gpu::planned_bindings(graph), toolkit_.abilities));
  return Support{launch_list.runs, Program::workspace_bytes(graph, launch_list)};
}

// The driver packs small allocations into pages of 2 MiB, and gives larger ones whole pages.
Result<std::size_t> Device::storage_bytes(const StorageRequest& request) {
  const std::size_t bytes = gpu::buffer_bytes(request);
  return bytes > kMebibyte ? round_up(bytes, 2 * kMebibyte) : bytes;
}

Result<std::unique_ptr<backend::Storage>> Device::allocate(const StorageRequest& request) {
  auto storage = std::make_unique<Storage>();
  storage->panels = gpu::panels_for(request);
  KEEL_TRY(toolkit_.context->within([&]() -> Status {
    if (storage->panels) {
      KEEL_ASSIGN(storage->rearrange, toolkit_.kernels.get(gpu::rearranging_kernel()));
    }
    KEEL_ASSIGN(storage->memory, allocate_memory(*toolkit_.context, gpu::buffer_bytes(request)));
    return {};
  }));
  const std::lock_guard lock(uploading_);
  KEEL_TRY(gpu::fill_storage(*uploads_, *storage, request,
                             [&] { return uploads_->clear(*storage, gpu::buffer_bytes(request)); }));
  return storage;
}

Result<std::unique_ptr<backend::Program>> Device::compile(const Graph& graph,
                                                          std::span<const backend::Region> parameters,
                                                          std::span<const backend::Region> outputs) {
  KEEL_ASSIGN(std::unique_ptr<Program> program, toolkit_.context->within([&] {
    return Program::compile(toolkit_, graph, parameters, outputs);
  }));
  return program;
}

Result<std::unique_ptr<backend::Queue>> Device::make_queue() {
  KEEL_ASSIGN(std::unique_ptr<Queue> queue,
              toolkit_.context->within([&] { return Queue::create(toolkit_); }));
  return queue;
}

Result<std::shared_ptr<backend::Link>> Device::open_channel(backend::Device& receiver, std::size_t bytes) {
  const auto* other = dynamic_cast<const Device*>(&receiver);
  if (other == nullptr || !toolkit_.options.peers || !other->toolkit_.options.peers)
    return std::shared_ptr<backend::Link>();
  return open_peer_channel(toolkit_.context, other->toolkit_.context, bytes);
}

Result<std::vector<std::shared_ptr<backend::Link>>> Device::open_sums(
    std::span<const comm::RankDevice> ranks) {
  std::vector<NcclRank> cards;
  for (const comm::RankDevice& rank : ranks) {
    const auto* device = dynamic_cast<const Device*>(rank.device);
    if (device == nullptr || !device->toolkit_.options.nccl)
      return std::vector<std::shared_ptr<backend::Link>>();
    cards.push_back({device->toolkit_.context, rank.hosts});
  }
  return open_nccl_sums(std::move(cards));
}

}  // namespace keel::cuda
