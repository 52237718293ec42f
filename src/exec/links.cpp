#include "exec/links.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "comm/device_links.h"
#include "device/state.h"

namespace keel::exec {
namespace {

using StepKind = plan::Step::Kind;

/// Whether the pause at this position has the read of its source just before, and the write of its result
/// just after, and does nothing but a sum.
bool is_plain_sum(const plan::Shard& shard, std::span<const plan::Step> steps, std::size_t at) {
  const plan::Exchange& exchange = shard.exchanges[steps[at].index];
  if (exchange.collective.kind != plan::Collective::Kind::kSum || exchange.whole_output || at == 0 ||
      at + 1 == steps.size())
    return false;
  const plan::Step& read = steps[at - 1];
  const plan::Step& write = steps[at + 1];
  return read.kind == StepKind::kOutput && read.index == exchange.source && write.kind == StepKind::kInput &&
         shard.feeds[write.index].kind == plan::Feed::Kind::kResult &&
         shard.feeds[write.index].index == steps[at].index;
}

/// Clears the exchanges that this rank cannot leave to its device. With work on a second device, every pause
/// is needed to order the two.
void keep_plain_sums(const plan::RankPlan& rank, std::vector<bool>& exchanges) {
  for (std::size_t graph = 0; graph < rank.shards.size(); ++graph) {
    const std::vector<plan::Step>& steps = rank.plan.schedules[graph].steps;
    for (std::size_t at = 0; at < steps.size(); ++at) {
      if (steps[at].kind == StepKind::kPause) {
        if (!is_plain_sum(rank.shards[graph], steps, at)) exchanges[steps[at].index] = false;
      } else if (steps[at].device != rank.local.devices.front()) {
        exchanges.assign(exchanges.size(), false);
      }
    }
  }
}

}  // namespace

Status link_transfers(const plan::Plan& plan, std::span<const Device> devices,
                      std::span<BoundSchedule> schedules) {
  // By staging buffer, sender and receiver.
  std::map<std::tuple<std::size_t, std::size_t, std::size_t>, decltype(BoundStep::links)> channels;
  std::vector<BoundStep*> last_sends(plan.staging.size());
  for (BoundSchedule& schedule : schedules) {
    for (BoundStep& bound : schedule.steps) {
      const plan::Step& step = bound.step;
      if (step.kind == StepKind::kSend) last_sends[step.index] = &bound;
      if (step.kind != StepKind::kReceive) continue;
      BoundStep& send = *last_sends[step.index];
      const Device& from = devices[send.step.device];
      comm::LinkingDevice* sender = comm::linking(from);
      if (sender == nullptr) continue;
      const auto [found, is_new] = channels.try_emplace({step.index, send.step.device, step.device});
      for (std::size_t lane = 0; is_new && lane < plan.depth; ++lane) {
        KEEL_ASSIGN(auto channel, detail::on_device(from.info().name, [&] {
                      return sender->open_channel(backend::of(devices[step.device]),
                                                  plan.staging[step.index]);
                    }));
        if (channel) found->second.push_back(std::move(channel));
      }
      if (found->second.size() == plan.depth) bound.links = send.links = found->second;
    }
  }
  return {};
}

Result<std::vector<DeviceSums>> open_device_sums(std::span<const plan::RankPlan> ranks,
                                                 std::span<const Device> devices, comm::LocalGroup& group) {
  std::vector<DeviceSums> sums(ranks.size());
  comm::LinkingDevice* first = comm::linking(devices[ranks[0].local.devices.front()]);
  if (first == nullptr || ranks.size() == 1) return sums;
  std::vector<bool> exchanges(ranks[0].shards[0].exchanges.size(), true);
  std::vector<comm::RankDevice> members;
  for (const plan::RankPlan& rank : ranks) {
    keep_plain_sums(rank, exchanges);
    members.push_back({&backend::of(devices[rank.local.devices.front()]), &group.member(rank.local.rank)});
  }
  if (std::find(exchanges.begin(), exchanges.end(), true) == exchanges.end()) return sums;
  KEEL_ASSIGN(const auto links, first->open_sums(members));
  for (std::size_t rank = 0; rank < links.size(); ++rank) sums[rank] = {links[rank], exchanges};
  return sums;
}

void link_sums(const DeviceSums& sums, BoundSchedule& schedule) {
  if (!sums.link) return;
  std::vector<BoundStep> steps;
  for (auto next = schedule.steps.begin(); next != schedule.steps.end(); ++next) {
    if (next->step.kind == StepKind::kPause && sums.exchanges[next->step.index]) {
      ++next;
      next->addend = steps.back().tensor;
      next->links = {sums.link};
      steps.pop_back();
    }
    steps.push_back(std::move(*next));
  }
  schedule.steps = std::move(steps);
}

}  // namespace keel::exec
