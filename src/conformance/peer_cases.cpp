#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "conformance/echo.h"
#include "keel/device/array.h"

// What passes between the device under test and another.

namespace keel::conformance {
namespace {

/// Each source is overwritten as soon as the call that copies it has returned.
Status copies_have_finished(const Device& from, const Device& to, std::int64_t words) {
  const TensorType type{DType::kI32, {words}};
  Random random(1);
  const Bytes original = random_tensor(type, 1e9F, random);
  Bytes host = original;
  KEEL_ASSIGN(const Array source, Array::from_host(from, type, host));
  std::fill(host.begin(), host.end(), std::byte{0});
  KEEL_ASSIGN(const Array copy, source.copy_to(to));
  KEEL_TRY(source.copy_from(host));
  KEEL_TRY(
      expect_contents(to, copy.tensor(), original, "from_host or copy_to returned before it had finished"));
  KEEL_TRY(source.copy_from(copy));
  KEEL_TRY(copy.copy_from(host));
  return expect_contents(from, source.tensor(), original, "copy_from returned before it had finished");
}

Status copies_follow_queued_work(Rig& rig, const Device& peer) {
  KEEL_ASSIGN(const Echo echo, Echo::create(rig));
  KEEL_ASSIGN(const HostBuffer next, Echo::pattern(1));
  KEEL_ASSIGN(const Array replacement, Array::from_host(peer, Echo::kType, next.bytes()));
  KEEL_ASSIGN(Queue queue, rig.device().make_queue());
  echo.run(queue);
  KEEL_TRY(Array(rig.device(), echo.input).copy_from(replacement));
  KEEL_ASSIGN(const Bytes first, contents(rig.device(), echo.output));
  KEEL_TRY(Echo::expect_pattern(first, 0, "copy_from overtook a queued run"));
  echo.run(queue);
  KEEL_ASSIGN(const Array second, Array(rig.device(), echo.output).copy_to(peer));
  KEEL_TRY(expect_contents(peer, second.tensor(), next.bytes(), "copy_to overtook a queued run"));
  return queue.finish();
}

/// A result travels to the peer and back, through host buffers, ordered by events alone.
Status events_cross(Rig& rig, const Device& peer) {
  KEEL_ASSIGN(const Echo echo, Echo::create(rig));
  KEEL_ASSIGN(const Tensor abroad, peer.allocate({Echo::kType}));
  KEEL_ASSIGN(const Tensor home, rig.device().allocate({Echo::kType}));
  KEEL_ASSIGN(const HostBuffer outward, HostBuffer::allocate(home.bytes()));
  KEEL_ASSIGN(const HostBuffer inward, HostBuffer::allocate(home.bytes()));
  KEEL_ASSIGN(Queue queue, rig.device().make_queue());
  KEEL_ASSIGN(Queue foreign, peer.make_queue());
  echo.run(queue);
  foreign.write(abroad, 0, outward, std::array{queue.read(echo.output, 0, outward)});
  KEEL_TRY(queue.write(home, 0, inward, std::array{foreign.read(abroad, 0, inward)}).wait());
  KEEL_ASSIGN(const Bytes returned, contents(rig.device(), home));
  return Echo::expect_pattern(returned, 0, "a command did not wait for an event of another device");
}

Status foreign_storage_is_refused(Rig& rig, const Device& peer) {
  KEEL_ASSIGN(const HostBuffer bytes, Echo::pattern(1));
  KEEL_ASSIGN(const Tensor foreign, peer.allocate({Echo::kType}));
  KEEL_ASSIGN(const Tensor own, rig.device().allocate({Echo::kType}));
  KEEL_ASSIGN(Queue queue, rig.device().make_queue());
  KEEL_TRY(expect_code(queue.write(foreign, 0, bytes).wait(), kInvalid, "a write to foreign storage"));
  KEEL_TRY(queue.reset());
  KEEL_TRY(expect_code(queue.read(foreign, 0, bytes).wait(), kInvalid, "a read of foreign storage"));
  KEEL_TRY(queue.reset());
  KEEL_TRY(expect_code(queue.copy(own, foreign).wait(), kInvalid, "a copy to foreign storage"));
  KEEL_TRY(queue.reset());
  KEEL_TRY(queue.write(own, 0, bytes).wait());
  return expect_contents(peer, foreign, Bytes(bytes.size()), "a refused command changed foreign storage");
}

}  // namespace

void add_peer_cases(Cases& cases, const std::string& peer) {
  const auto add = [&](std::string_view group, std::string_view detail,
                       const std::function<Status(Rig&, const Device&)>& body) {
    cases.push_back({fmt::format("contract/{}/{}/{}", group, peer, detail), [=](Rig& rig) {
                       KEEL_ASSIGN(const Device other, rig.peer(peer));
                       return body(rig, other);
                     }});
  };
  // The largest is more than an Array moves in one piece.
  for (const std::int64_t words : {1, 1021, 2'100'001}) {
    if (words > 1021 && peer != Rig::kTwin) continue;
    add("array", fmt::format("to-it/{}", words),
        [=](Rig& rig, const Device& other) { return copies_have_finished(rig.device(), other, words); });
    if (peer == Rig::kTwin || peer == Rig::kItself) continue;
    add("array", fmt::format("from-it/{}", words),
        [=](Rig& rig, const Device& other) { return copies_have_finished(other, rig.device(), words); });
  }
  add("array", "behind-queued-work", copies_follow_queued_work);
  if (peer == Rig::kItself) return;
  add("foreign", "events", events_cross);
  add("foreign", "storage", foreign_storage_is_refused);
}

}  // namespace keel::conformance
