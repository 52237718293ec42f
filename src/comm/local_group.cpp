#include "comm/local_group.h"

#include <algorithm>
#include <utility>

#include "comm/combine.h"
#include "os/spin.h"

namespace keel::comm {

class LocalGroup::Member final : public Communicator {
 public:
  Member(LocalGroup& group, std::size_t rank) : group_(group), rank_(rank) {}

  std::size_t rank() const override { return rank_; }
  std::size_t size() const override { return group_.members_.size(); }

  Status all_reduce(std::span<float> values) override {
    group_.values_[rank_] = values.data();
    KEEL_TRY(group_.meet());
    add_in_order(group_.values_, group_.values_, chunk_of(values.size(), rank_, size()));
    return group_.meet();
  }

  Status all_gather(std::span<const std::byte> own, std::size_t rows, std::span<const std::size_t> widths,
                    std::span<std::byte> all) override {
    group_.bytes_[rank_] = own.data();
    KEEL_TRY(group_.meet());
    interleave_rows(group_.bytes_, rows, widths, all);
    return group_.meet();
  }

  Status broadcast(std::span<std::byte> bytes, std::size_t root) override {
    group_.bytes_[rank_] = bytes.data();
    KEEL_TRY(group_.meet());
    if (rank_ != root) std::copy_n(group_.bytes_[root], bytes.size(), bytes.data());
    return group_.meet();
  }

  void cancel(const Status& cause) noexcept override { group_.cancel(cause); }

 private:
  LocalGroup& group_;
  std::size_t rank_;
};

LocalGroup::LocalGroup(std::size_t size) : values_(size), bytes_(size) {
  for (std::size_t rank = 0; rank < size; ++rank) members_.push_back(std::make_unique<Member>(*this, rank));
}

// A rank cancels only between its calls. So a collective whose first meeting took place runs to its end, and
// no buffer is taken away while another rank reads it.
Status LocalGroup::meet() {
  const std::uint64_t before = meetings_;
  if (++arrived_ == members_.size() && !cancelled_) {
    arrived_ = 0;
    const std::lock_guard lock(mutex_);
    ++meetings_;
    changed_.notify_all();
    return {};
  }
  const auto over = [&] { return meetings_ != before || cancelled_; };
  if (spin_a_while(over) && meetings_ != before) return {};
  std::unique_lock lock(mutex_);
  changed_.wait(lock, over);
  return meetings_ != before ? Status() : cause_;
}

void LocalGroup::cancel(const Status& cause) {
  const std::lock_guard lock(mutex_);
  if (!cancelled_.exchange(true)) cause_ = cause;
  changed_.notify_all();
}

Status LocalGroup::reset() {
  arrived_ = 0;
  cancelled_ = false;
  return std::exchange(cause_, {});
}

}  // namespace keel::comm
