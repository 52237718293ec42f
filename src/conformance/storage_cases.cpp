#include <fmt/core.h>

#include <algorithm>

#include "conformance/op_cases.h"
#include "conformance/product.h"
#include "keel/device/array.h"
#include "os/memory_probes.h"

namespace keel::conformance {
namespace {

constexpr std::array<Use, 1> kAsTable = {{{Op::kGatherRows, 0}}};
constexpr std::array<Use, 2> kAsKeys = {{{Op::kScatterRows, 0}, {Op::kAttention, 1}}};
constexpr std::array<Use, 2> kAsValues = {{{Op::kScatterRows, 0}, {Op::kAttention, 2}}};

/// Every kind of storage that a device might lay out in a way of its own.
std::vector<StorageRequest> layouts() {
  std::vector<StorageRequest> requests = {{.type = {DType::kF32, {37, 45}}, .name = "plain"}};
  for (const DType dtype : numeric_types()) {
    const std::int64_t depth = is_quantized(dtype) ? 3 * info(dtype).block_size : 45;
    requests.push_back({{dtype, {37, depth}}, Op::kWeight, kAsMatrix, {}, "matrix"});
    requests.push_back({{dtype, {37, depth}}, Op::kWeight, kAsTable, {}, "table"});
  }
  for (const DType dtype : kFloatTypes) {
    requests.push_back({{dtype, {300, 2, 21}}, Op::kState, kAsKeys, {}, "keys"});
    requests.push_back({{dtype, {300, 2, 21}}, Op::kState, kAsValues, {}, "values"});
  }
  return requests;
}

/// Positions [first, first + count) of axis 0.
struct Part {
  Part(const TensorType& whole, std::int64_t first, std::int64_t count) : type(whole) {
    type.shape[0] = count;
    offset = type.bytes() / static_cast<std::size_t>(count) * static_cast<std::size_t>(first);
  }
  std::span<std::byte> of(Bytes& whole) const { return std::span(whole).subspan(offset, type.bytes()); }
  Result<Tensor> of(const Tensor& whole) const { return whole.view(type, offset); }

  TensorType type;
  std::size_t offset;
};

Status starts_as_zeros(Rig& rig, const StorageRequest& request) {
  KEEL_TRY(upload(rig.device(), request, Bytes(request.type.bytes(), std::byte{0x11})).status());
  KEEL_ASSIGN(const Tensor tensor, rig.device().allocate(request));
  return expect_contents(rig.device(), tensor, Bytes(tensor.bytes()), "fresh storage is not zeros");
}

/// Reads into the middle of a larger buffer.
Status expect_part(Queue& queue, const Tensor& tensor, std::size_t offset, std::span<const std::byte> part) {
  constexpr std::size_t kMargin = 259;
  Bytes expected(part.size() + 2 * kMargin, std::byte{0xC5});
  KEEL_ASSIGN(const HostBuffer buffer, HostBuffer::copy_of(expected));
  KEEL_TRY(queue.read(tensor, offset, buffer.slice(kMargin, part.size())).wait());
  std::copy(part.begin(), part.end(), expected.begin() + kMargin);
  KEEL_TRY(expect_bytes(buffer.bytes().subspan(kMargin, part.size()), part, "a partial read"));
  return expect_bytes(buffer.bytes(), expected, "a read wrote outside the caller's bytes");
}

/// Every source ends, or begins, at a page that cannot be read.
Status partial_transfers(Rig& rig, StorageRequest request) {
  Random random(1);
  Bytes expected = random_tensor(request.type, 1, random);
  KEEL_ASSIGN(request.contents, fenced_copy(expected, Fence::kAfter));
  KEEL_ASSIGN(const Tensor tensor, rig.device().allocate(request));
  KEEL_ASSIGN(Queue queue, rig.device().make_queue(QueueStart::kOnWait));
  const std::int64_t size = std::ssize(expected);
  for (int round = 0; round < 12; ++round) {
    const std::int64_t length = random.between(1, round % 2 == 0 ? 40 : size);
    const std::int64_t begin = round < 2 ? size - length : random.between(0, size - length);
    const auto offset = static_cast<std::size_t>(begin);
    const std::span part(expected.data() + begin, static_cast<std::size_t>(length));
    KEEL_TRY(expect_part(queue, tensor, offset, part));
    std::generate(part.begin(), part.end(), [&] { return static_cast<std::byte>(random.next()); });
    KEEL_ASSIGN(const HostBuffer source, fenced_copy(part, round % 3 == 2 ? Fence::kBefore : Fence::kAfter));
    queue.write(tensor, offset, source);
  }
  KEEL_TRY(queue.finish());
  return expect_contents(rig.device(), tensor, expected, "after partial writes");
}

Status copies_of_views(Rig& rig, const StorageRequest& request) {
  Random random(2);
  Bytes expected = random_tensor(request.type, 1, random);
  const Part low(request.type, 1, 9);
  const Part middle(request.type, 14, 9);
  const Part high(request.type, 28, 9);
  KEEL_ASSIGN(const Tensor whole, upload(rig.device(), request, expected));
  KEEL_ASSIGN(const Tensor plain, rig.device().allocate({low.type}));
  KEEL_ASSIGN(const Tensor low_view, low.of(whole));
  KEEL_ASSIGN(const Tensor middle_view, middle.of(whole));
  KEEL_ASSIGN(const Tensor high_view, high.of(whole));
  KEEL_TRY(expect_contents(rig.device(), middle_view, middle.of(expected), "a view"));

  KEEL_ASSIGN(Queue queue, rig.device().make_queue(QueueStart::kOnWait));
  queue.copy(low_view, plain);
  queue.copy(high_view, low_view);
  KEEL_TRY(queue.copy(plain, high_view).wait());
  std::swap_ranges(low.of(expected).begin(), low.of(expected).end(), high.of(expected).begin());
  return expect_contents(rig.device(), whole, expected, "after copies between views");
}

/// The layout was chosen for other ops than these.
Status undeclared_use(Rig& rig, const StorageRequest& request) {
  const Part rest(request.type, 1, request.type.shape[0] - 1);
  ScenarioBuilder b(request.name);
  Bytes bytes = random_tensor(request.type, 1, b.random());
  Value value = b.parameter(is_float(rest.type.dtype) ? Op::kState : Op::kWeight, rest.type,
                            {rest.of(bytes).begin(), rest.of(bytes).end()});
  if (is_float(rest.type.dtype)) {
    const auto tokens = b.tokens(2);
    const Value where = counting(b, tokens);
    value = b.scatter_rows(value, where,
                           b.activations(tokens, {rest.type.shape.begin() + 1, rest.type.shape.end()}));
  }
  KEEL_ASSIGN(const Scenario scenario, b.finish(std::array{b.cast(value, DType::kF32)}));
  KEEL_TRY(rig.require(scenario.graph));
  KEEL_ASSIGN(const Tensor whole, upload(rig.device(), request, bytes));
  KEEL_ASSIGN(const Tensor view, rest.of(whole));
  KEEL_ASSIGN(const auto loaded, LoadedScenario::create(scenario, rig.device(), std::array{view}));
  KEEL_TRY(expect_results(rig, loaded, scenario, "a use that was not declared"));
  KEEL_ASSIGN(const Bytes after, contents(rig.device(), whole));
  return expect_bytes(std::span(after).first(rest.offset), std::span(bytes).first(rest.offset),
                      "a run changed bytes outside its view");
}

Status views_compute(Rig& rig, const StorageRequest& request) {
  KEEL_ASSIGN(Scenario whole, exact_product(request.type));
  for (const std::int64_t first : {0, 3, 16}) {
    const Part part(request.type, first, 21);
    KEEL_ASSIGN(Scenario scenario, exact_product(part.type, first == 3 ? 1 : 5));
    KEEL_TRY(rig.require(scenario.graph));
    scenario.parameters[0].assign(part.of(whole.parameters[0]).begin(), part.of(whole.parameters[0]).end());
    KEEL_ASSIGN(Tensor tensor, upload(rig.device(), request, whole.parameters[0]));
    KEEL_ASSIGN(tensor, part.of(tensor));  // Only the view keeps the storage alive.
    KEEL_ASSIGN(const auto loaded, LoadedScenario::create(scenario, rig.device(), std::array{tensor}));
    KEEL_TRY(expect_results(rig, loaded, scenario, fmt::format("a view from row {}", first)));
  }
  return {};
}

/// A program that is already compiled must see a write of some rows and a bit, and then of all.
Status rewrites_compute(Rig& rig, const StorageRequest& request) {
  KEEL_ASSIGN(Scenario scenario, exact_product(request.type));
  KEEL_TRY(rig.require(scenario.graph));
  const auto source = std::make_shared<MappedSource>(scenario.parameters[0]);
  const Bytes original = source->bytes;
  KEEL_ASSIGN(const Tensor weight, load_mapped(rig.device(), request.type, source));
  KEEL_ASSIGN(const auto loaded, LoadedScenario::create(scenario, rig.device(), std::array{weight}));
  KEEL_TRY(loaded.run(scenario.live).status());
  KEEL_ASSIGN(Queue queue, rig.device().make_queue(QueueStart::kOnWait));
  Random random(3);
  const std::size_t block = info(request.type.dtype).block_bytes;
  const std::size_t row = request.type.row_bytes();
  for (const auto& [offset, size] : {std::pair{5 * row + block, 13 * row + block}, {0, weight.bytes()}}) {
    KEEL_ASSIGN(const HostBuffer fresh, HostBuffer::copy_of(random_tensor(request.type, 0.04F, random)));
    std::copy_n(fresh.data() + offset, size, scenario.parameters[0].data() + offset);
    KEEL_TRY(queue.write(weight, offset, fresh.slice(offset, size)).wait());
    KEEL_TRY(expect_results(rig, loaded, scenario, fmt::format("after a write of {} bytes", size)));
  }
  return expect_bytes(source->bytes, original, "a write went to the weight's read-only source");
}

/// A transform that is skipped or repeated gives wrong results; one that is put off or done anew evicts
/// again, or reads a source that the device has let go of.
Status mapped_once(Rig& rig, const StorageRequest& request) {
  KEEL_ASSIGN(const Scenario scenario, exact_product(request.type));
  KEEL_TRY(rig.require(scenario.graph));
  const auto source = std::make_shared<MappedSource>(scenario.parameters[0]);
  KEEL_ASSIGN(const Tensor weight, load_mapped(rig.device(), request.type, source));
  KEEL_TRY(expect_bytes(source->bytes, scenario.parameters[0], "the read-only source was changed"));
  const std::size_t evicted = source->evicted;
  KEEL_TRY(expect(evicted <= weight.bytes(), "the source was copied and evicted more than once"));
  if (source.use_count() == 1) {
    KEEL_TRY(
        expect(evicted == weight.bytes(), "the source was copied but not evicted, so it is resident twice"));
    std::fill(source->bytes.begin(), source->bytes.end(), std::byte{0xFF});
  }
  for (const std::string_view program : {"the first program", "a second program"}) {
    KEEL_ASSIGN(const auto loaded, LoadedScenario::create(scenario, rig.device(), std::array{weight}));
    for (int run = 0; run < 2; ++run) KEEL_TRY(expect_results(rig, loaded, scenario, program));
  }
  KEEL_TRY(expect(source->evicted == evicted, "the source was transformed again after it was loaded"));
  return expect_contents(rig.device(), weight, scenario.parameters[0], "a mapped weight");
}

/// A device that says it shares host memory works in the caller's buffer, and any other refuses to.
Status shared_contents(Rig& rig) {
  const TensorType type{DType::kI32, {1000}};
  KEEL_ASSIGN(const HostBuffer memory, HostBuffer::allocate(type.bytes()));
  const Result<Tensor> tensor =
      rig.device().allocate({.type = type, .contents = memory, .shares_contents = true});
  if (!rig.device().info().shares_host_memory)
    return expect_code(tensor.status(), StatusCode::kUnsupported, "sharing that the device does not offer");
  KEEL_TRY(tensor.status());
  Random random(4);
  std::ranges::copy(random_tensor(type, 1000, random), memory.mutable_data());
  KEEL_TRY(expect_contents(rig.device(), *tensor, memory.bytes(), "after the host changed shared memory"));
  const Bytes written = random_tensor(type, 1000, random);
  KEEL_TRY(Array(rig.device(), *tensor).copy_from(written));
  return expect_bytes(memory.bytes(), written, "after the device changed shared memory");
}

}  // namespace

void add_storage_cases(Cases& cases) {
  cases.push_back({"contract/storage/shared-contents", shared_contents});
  for (const StorageRequest& request : layouts()) {
    const auto add = [&](std::string_view name,
                         const std::function<Status(Rig&, const StorageRequest&)>& body) {
      cases.push_back(
          {fmt::format("contract/storage/{}/{}/{}", request.name, info(request.type.dtype).name, name),
           [=](Rig& rig) { return body(rig, request); }});
    };
    add("starts-as-zeros", starts_as_zeros);
    add("partial-transfers", partial_transfers);
    add("copies-of-views", copies_of_views);
    add("undeclared-use", undeclared_use);
    if (request.name != "matrix") continue;
    add("views-compute", views_compute);
    add("rewrites-compute", rewrites_compute);
    add("mapped-once", mapped_once);
  }
}

}  // namespace keel::conformance
