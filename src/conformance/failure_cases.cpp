#include <fmt/core.h>

#include "conformance/echo.h"
#include "conformance/op_cases.h"
#include "graph/op_table.h"

namespace keel::conformance {
namespace {

constexpr StatusCode kOutOfRange = StatusCode::kOutOfRange;

/// `fail` queues a command that fails with kOutOfRange.
Status failure_spreads(Rig& rig, const std::function<Event(Queue&, const Tensor&)>& fail) {
  const Device& device = rig.device();
  KEEL_ASSIGN(const Device twin, rig.peer(Rig::kTwin));
  KEEL_ASSIGN(const HostBuffer bytes, Echo::pattern(1));
  KEEL_ASSIGN(const Tensor tensor, device.allocate({Echo::kType}));
  KEEL_ASSIGN(const Tensor spared, device.allocate({Echo::kType}));
  KEEL_ASSIGN(const Tensor abroad, twin.allocate({Echo::kType}));
  KEEL_ASSIGN(Queue queue, device.make_queue());
  KEEL_ASSIGN(Queue other, device.make_queue());
  KEEL_ASSIGN(Queue foreign, twin.make_queue());

  const Event before = queue.write(tensor, 0, bytes);
  const Event failed = fail(queue, tensor);
  const Event behind = queue.write(tensor, 0, bytes);
  const Event dependent = other.write(spared, 0, bytes, std::array{failed});
  const Event remote = foreign.write(abroad, 0, bytes, std::array{dependent});
  KEEL_TRY(expect_code(remote.wait(), kOutOfRange, "a dependent command on another device"));
  KEEL_TRY(expect_code(dependent.wait(), kOutOfRange, "a dependent command on another queue"));
  KEEL_TRY(expect_code(behind.wait(), kOutOfRange, "the next command on the queue"));
  KEEL_TRY(expect(remote.wait().message() == failed.wait().message(), "the first cause was lost"));
  KEEL_TRY(before.wait().within("a command before the failure"));
  KEEL_TRY(
      expect_contents(device, spared, Bytes(bytes.size()), "a command ran though its dependency failed"));

  KEEL_TRY(queue.reset());
  KEEL_TRY(queue.copy(tensor, spared).wait().within("after a reset"));
  return expect_contents(device, spared, bytes.bytes(), "after a reset");
}

/// The first token's index, or range, is `bad`.
Result<Scenario> bad_index(Op op, std::array<std::int32_t, 2> bad, std::int64_t live) {
  ScenarioBuilder b("bad index");
  const auto tokens = b.tokens(live);
  const Value cache = b.random_parameter(Op::kState, {DType::kF16, {9, 1, 4}});
  const Value x = b.activations(tokens, Sizes{1, 4});
  const Value index =
      b.integers(tokens, std::array{bad[0], bad[1], 0, 0, 0, 0, 0, 0},
                 op == Op::kAttention || op == Op::kMaskedAttention || op == Op::kGatedDeltaRule ||
                         op == Op::kSelectiveScan || op == Op::kCausalConv
                     ? 2
                     : 0);
  Value result = x;
  if (op == Op::kAttention) {
    result = b.attention(x, cache, cache, index, 1);
  } else if (op == Op::kMaskedAttention) {
    const Value mask = b.cast(b.activations(tokens, Sizes{9}), DType::kF16);
    result = b.masked_attention(x, cache, cache, index, mask, {}, 1);
  } else if (op == Op::kPagedAttention) {
    const Value pages = b.random_parameter(Op::kState, {DType::kF16, {std::int64_t{9} * kPageSlots, 1, 8}});
    const Value ranges = b.integers(tokens, std::array{0, 1, 0, 1, 0, 1, 0, 1}, 2);
    result = b.paged_attention(b.activations(tokens, Sizes{1, 8}), pages, pages, ranges, index, {}, 1);
  } else if (op == Op::kCausalConv) {
    const Value filters = b.random_parameter(Op::kWeight, {DType::kF32, {2, 1, 4}});
    result = b.causal_conv(x, filters, b.random_parameter(Op::kState, {DType::kF32, {9, 1, 1, 4}}), index)[0];
  } else if (op == Op::kGatherRows) {
    result = b.gather_rows(cache, index);
  } else if (op == Op::kGatherWithin) {
    result = b.gather_within(x, b.reshape(index, {tokens.capacity, 1}));
  } else if (op == Op::kExpertMatMul) {
    result = b.expert_matmul(x, cache, b.reshape(index, {tokens.capacity, 1}));
  } else if (op == Op::kSelectSlots) {
    const Value keys = b.random_parameter(Op::kState, {DType::kF16, {9, 4}});
    const Value ranges = b.integers(tokens, std::array{0, 1, 0, 1, 0, 1, 0, 1}, 2);
    result = b.select_slots(x, keys, ranges, index, kPageSlots, 1);
  } else if (op == Op::kSparseAttention) {
    // Here -1 stands for no slot, and -2 is the first that is wrong.
    result = b.sparse_attention(x, cache, cache,
                                b.integers(tokens, std::array{bad[0] == -1 ? -2 : bad[0], 0, 0, 0}, 1), 1);
  } else if (op == Op::kGatedDeltaRule || op == Op::kSelectiveScan) {
    const Value gate = b.activations(tokens, Sizes{1});
    const Value state = b.random_parameter(Op::kState, {DType::kF32, {9, 1, 4, 4}});
    result = op == Op::kSelectiveScan ? b.selective_scan(x, x, x, gate, gate, state, index)[0]
                                      : b.gated_delta_rule(x, x, x, gate, gate, state, index, 1)[0];
  } else if (op == Op::kScatterRows) {
    b.scatter_rows(cache, index, x);
  }
  return b.finish(std::array{result});
}

/// The range is within the cache and within the table's capacity, but not within its live entries.
Status range_beyond_the_page_table(Rig& rig) {
  ScenarioBuilder b("bad range");
  const auto tokens = b.tokens(1);
  const Value cache = b.random_parameter(Op::kState, {DType::kF16, {std::int64_t{2} * kPageSlots, 1, 8}});
  const Value queries = b.activations(tokens, Sizes{1, 8});
  const Value ranges = b.integers(tokens, std::array{0, kPageSlots + 1}, 2);
  const Value table = b.integers(b.tokens(1), std::array{1});
  KEEL_ASSIGN(const Scenario scenario,
              b.finish(std::array{b.paged_attention(queries, cache, cache, ranges, table, {}, 1)}));
  KEEL_TRY(rig.require(scenario.graph));
  return expect_code(run_scenario(scenario, rig.device()).status(), kOutOfRange,
                     "a run with a range beyond its page table");
}

Status failed_run_spreads(Rig& rig) {
  KEEL_ASSIGN(const Scenario scenario, bad_index(Op::kGatherRows, {9, 0}, 1));
  KEEL_TRY(rig.require(scenario.graph));
  KEEL_ASSIGN(const LoadedScenario loaded, LoadedScenario::create(scenario, rig.device()));
  KEEL_TRY(
      failure_spreads(rig, [&](Queue& queue, const Tensor&) { return loaded.start(queue, scenario.live); }));
  return loaded.run(std::array<std::int64_t, 1>{0})
      .status()
      .within("a sound run of a program that had failed");
}

}  // namespace

void add_failure_cases(Cases& cases) {
  cases.push_back({"contract/errors/refused-command", [](Rig& rig) {
                     KEEL_ASSIGN(const HostBuffer bytes, Echo::pattern(2));
                     return failure_spreads(rig, [&](Queue& queue, const Tensor& tensor) {
                       return queue.write(tensor, 1, bytes);
                     });
                   }});
  cases.push_back({"contract/errors/failed-run", failed_run_spreads});
  cases.push_back({"contract/errors/paged_attention/range", range_beyond_the_page_table});
  for (const OpDef& def : all_ops()) {
    if (def.count(OperandDef::Kind::kIndices) == 0) continue;
    const Op op = def.op;
    for (const std::array<std::int32_t, 2> bad : {std::array{-1, 1}, {9, 10}, {INT32_MAX, INT32_MIN}}) {
      for (const std::int64_t live : {1, 4}) {
        cases.push_back(
            {fmt::format("contract/errors/{}/index={}/{}", to_string(op), bad[0], live), [=](Rig& rig) {
               KEEL_ASSIGN(const Scenario scenario, bad_index(op, bad, live));
               KEEL_TRY(rig.require(scenario.graph));
               return expect_code(run_scenario(scenario, rig.device()).status(), kOutOfRange,
                                  "a run with an index outside its 9 rows");
             }});
      }
    }
  }
}

}  // namespace keel::conformance
