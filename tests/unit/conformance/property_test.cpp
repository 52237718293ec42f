// Random graphs and random command sequences on random mixes of devices give what `reference` gives.

#include <fmt/core.h>

#include "base/strings.h"
#include "conformance/mixed_run.h"
#include "conformance/product.h"
#include "conformance/random_graph.h"
#include "keel/backends/devices.h"
#include "support/status_checks.h"

namespace keel::conformance {
namespace {

using test::is_ok;
using test::must;

template <class Items>
auto& any(Items& items, Random& random) {
  return items[static_cast<std::size_t>(random.between(0, std::ssize(items) - 1))];
}

std::vector<std::string> random_specs(Random& random, std::int64_t most_declined) {
  std::vector<std::string> specs;
  for (std::int64_t count = random.between(1, 3); count > 0; --count) {
    const std::string hostile =
        fmt::format("hostile:seed={}:decline={}", random.between(0, 9999), random.between(0, most_declined));
    const std::array<std::string, 6> kinds = {
        hostile, hostile, hostile, "cpu:threads=2", "cpu:threads=1:isa=portable", "reference"};
    specs.push_back(any(kinds, random));
  }
  return specs;
}

std::vector<Device> open_all(const std::vector<std::string>& specs) {
  std::vector<Device> devices;
  devices.reserve(specs.size());
  for (const std::string& spec : specs) devices.push_back(must(open_device(spec)));
  return devices;
}

TEST(Property, RandomGraphsOnRandomMixes) {
  const Device reference = must(open_device("reference"));
  const Device spare = must(open_device("cpu:threads=1"));
  std::size_t fallbacks = 0;
  for (std::uint64_t seed = 1000; seed < 1400; ++seed) {
    Random random(seed);
    const std::vector<std::string> specs = random_specs(random, 50);
    const GraphCase graph_case = random_graph(seed);
    const Scenario scenario = must(graph_case.scenario());
    const Graph& graph = scenario.graph;
    SCOPED_TRACE(graph_case.name + " on " + join(specs, ","));

    Mix mix{open_all(specs), 1};
    mix.devices.push_back(spare);
    for (Value first{0}; first.id < std::ssize(graph.nodes()); first.id += random.between(1, 12))
      mix.stages.push_back({first, static_cast<std::size_t>(random.between(0, std::ssize(specs) - 1))});
    std::map<std::string, Bytes> given;
    for (std::size_t i = 0; i < scenario.parameters.size(); ++i)
      given[graph[graph.parameters()[i]].name] = scenario.parameters[i];
    const MixedRun run = must(run_mixed(
        graph, scenario.live, [&](const Node& node) { return HostBuffer::copy_of(given.at(node.name)); },
        mix));

    const std::vector<Outcome> expected = must(run_scenario(scenario, reference));
    ASSERT_EQ(run.outcomes.size(), expected.size());
    EXPECT_TRUE(is_ok(compare(run.outcomes, expected, graph_case.tolerance))) << to_string(graph);
    fallbacks += run.fallbacks.size();
  }
  EXPECT_GT(fallbacks, 100U);
}

/// Queues random commands on square tensors of small integers, with which every device computes exactly.
class Player {
 public:
  Player(std::uint64_t seed, const std::vector<Device>& devices, bool waits) : random_(seed), waits_(waits) {
    for (const Device& device : devices) {
      DeviceUnderTest& subject = subjects_.emplace_back(DeviceUnderTest{device});
      for (int i = 0; i < 3; ++i) {
        subject.queues.push_back(must(device.make_queue(static_cast<QueueStart>(random_.between(0, 1)))));
        subject.tensors.push_back(allocate(device));
      }
    }
  }

  /// What every read saw, and then what every tensor holds.
  std::vector<Bytes> play(int commands) {
    for (int i = 0; i < commands; ++i) step(any(subjects_, random_));
    std::vector<Bytes> seen;
    for (const auto& [event, buffer] : reads_) {
      must(event.wait());
      seen.emplace_back(buffer.data(), buffer.data() + buffer.size());
    }
    for (DeviceUnderTest& subject : subjects_) {
      for (const Tensor& tensor : subject.tensors) seen.push_back(must(contents(subject.device, tensor)));
      for (Queue& queue : subject.queues) must(queue.finish());
    }
    return seen;
  }

 private:
  static constexpr std::int64_t kSide = 24;
  static constexpr TensorType kType{DType::kF32, {kSide, kSide}};

  struct DeviceUnderTest {
    Device device;
    std::vector<Queue> queues;
    std::vector<Tensor> tensors;
  };

  static HostBuffer buffer_of(const std::vector<float>& values) {
    return must(HostBuffer::copy_of(std::as_bytes(std::span(values))));
  }
  HostBuffer random_values(std::int64_t count) {
    std::vector<float> values(static_cast<std::size_t>(count));
    for (float& value : values) value = static_cast<float>(random_.between(1, 100));
    return buffer_of(values);
  }
  Tensor allocate(const Device& device) {
    const auto role = static_cast<Op>(random_.between(0, 2));
    const HostBuffer initial = random_.between(0, 3) == 0 ? HostBuffer() : random_values(kSide * kSide);
    return must(device.allocate({kType, role, kAsMatrix, initial}));
  }
  /// An offset at which `count` values fit.
  std::size_t place_for(std::int64_t count) {
    return static_cast<std::size_t>(random_.between(0, kSide * kSide - count)) * sizeof(float);
  }

  /// Also waits for some earlier command of any device.
  std::array<Event, 2> after(const Event& needed = {}) {
    return {needed, random_.between(0, 2) == 0 ? any(events_, random_) : Event()};
  }
  Event note(const Event& event) {
    if (waits_) must(event.wait());
    return events_.emplace_back(event);
  }

  /// Replaces a tensor with the transpose of another, by a program that is dropped at once.
  void transpose(DeviceUnderTest& subject, Queue& queue, const Tensor& source) {
    std::vector<float> identity(kSide * kSide);
    for (std::size_t i = 0; i < identity.size(); i += kSide + 1) identity[i] = 1;
    GraphBuilder b;
    const Value x = b.input("identity", kType);
    const Graph graph = must(b.build({b.matmul(x, b.weight("source", kType))}));
    const Tensor unit = must(subject.device.allocate({.type = kType, .contents = buffer_of(identity)}));
    const Tensor result = must(subject.device.allocate({kType}));
    const Program program = must(subject.device.compile(graph, std::array{unit, source}, std::array{result}));
    note(queue.run(program, must(subject.device.allocate_workspace(program.workspace_bytes())), {}, after()));
    any(subject.tensors, random_) = result;
  }

  void copy_rows(DeviceUnderTest& subject, Queue& queue, const Tensor& source) {
    const TensorType rows{DType::kF32, {random_.between(1, kSide / 2), kSide}};
    const auto view = [&](const Tensor& whole, std::int64_t half) {
      const std::int64_t first = half * kSide / 2 + random_.between(0, kSide / 2 - rows.shape[0]);
      return must(whole.view(rows, static_cast<std::size_t>(first) * kType.row_bytes()));
    };
    const std::int64_t half = random_.between(0, 1);
    const Tensor from = view(source, half);
    const Tensor to = view(any(subject.tensors, random_), 1 - half);
    note(queue.copy(from, to, after()));
  }

  void step(DeviceUnderTest& subject) {
    Queue& queue = any(subject.queues, random_);
    const Tensor tensor = any(subject.tensors, random_);
    const std::int64_t count = random_.between(0, 3) == 0 ? kSide * kSide : random_.between(0, kSide * kSide);
    const std::size_t offset = place_for(count);
    const HostBuffer host = random_values(count);
    switch (random_.between(0, 5)) {
      case 0: note(queue.write(tensor, offset, host, after())); break;
      case 1: reads_.emplace_back(note(queue.read(tensor, offset, host, after())), host); break;
      case 2: copy_rows(subject, queue, tensor); break;
      case 3: transpose(subject, queue, tensor); break;
      case 4: any(subject.tensors, random_) = allocate(subject.device); break;
      default: {
        const Event sent = note(queue.read(tensor, offset, host, after()));
        DeviceUnderTest& other = any(subjects_, random_);
        const Tensor& target = any(other.tensors, random_);
        const std::size_t target_offset = place_for(count);
        note(any(other.queues, random_).write(target, target_offset, host, after(sent)));
      }
    }
  }

  Random random_;
  bool waits_;
  std::vector<DeviceUnderTest> subjects_;
  std::vector<Event> events_ = {Event()};
  std::vector<std::pair<Event, HostBuffer>> reads_;
};

TEST(Property, RandomCommandsOnRandomMixes) {
  const Device reference = must(open_device("reference"));
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const std::vector<std::string> specs = random_specs(random, 0);
    SCOPED_TRACE(fmt::format("seed {} on {}", seed, join(specs, ",")));
    const std::vector<Device> devices = open_all(specs);
    const std::vector<Bytes> actual = Player(seed, devices, false).play(80);
    EXPECT_TRUE(actual == Player(seed, std::vector(specs.size(), reference), true).play(80));
    for (const Device& device : devices) EXPECT_EQ(device.memory_used(), 0U);
  }
}

}  // namespace
}  // namespace keel::conformance
