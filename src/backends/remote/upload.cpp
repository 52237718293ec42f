#include "backends/remote/upload.h"

#include <atomic>
#include <bit>
#include <vector>

#include "base/checked.h"
#include "base/errors.h"
#include "keel/base/log.h"
#include "os/digest.h"
#include "rpc/wire/codec.h"
#include "rpc/wire/limits.h"

namespace keel::remote {
namespace {

class Upload {
 public:
  Upload(Connection& connection, const StorageRequest& request, Storage& storage)
      : connection_(connection),
        request_(request),
        storage_(storage),
        piece_bytes_(wire::piece_bytes(request.type)),
        needed_(ceil_div(request.contents.size(), piece_bytes_), 1) {}
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  /// The handlers point to this object.
  ~Upload() { connection_.await(last_); }

  Status run(DigestCache& cache) {
    rpc::Request request;
    request.mutable_allocate()->set_id(storage_.handle.id());
    wire::pack(request_, *request.mutable_allocate()->mutable_storage());
    KEEL_TRY(post(request));
    if (request_.role == Op::kWeight && connection_.welcome().caches() && !needed_.empty())
      KEEL_TRY(send_digests(cache));
    for (std::size_t index = 0; index < needed_.size(); ++index) {
      if (needed_[index] == 0) continue;
      KEEL_TRY(post(fill(index), piece(index).bytes()));
      evict_up_to(index);
    }
    request_.contents.evict();
    return settle();
  }

 private:
  HostBuffer piece(std::size_t index) const {
    return request_.contents.slice(index * piece_bytes_, piece_bytes_);
  }

  /// In long runs, because eviction takes whole huge pages, and with them the start of the next piece.
  void evict_up_to(std::size_t index) {
    constexpr std::size_t kRun = 16;
    if (index < evicted_ + kRun) return;
    request_.contents.slice(evicted_ * piece_bytes_, (index + 1 - evicted_) * piece_bytes_).evict();
    evicted_ = index + 1;
  }

  rpc::Request fill(std::size_t index) const {
    rpc::Request request;
    pack_region({&storage_, index * piece_bytes_}, *request.mutable_fill()->mutable_region());
    request.mutable_fill()->set_size(piece(index).size());
    return request;
  }

  Status send_digests(DigestCache& cache) {
    const auto subject_now = [&] {
      const std::string origin = request_.origin ? request_.origin() : "";
      const char* order = std::endian::native == std::endian::big ? "big" : "little";
      return origin.empty() ? origin
                            : fmt::format("{} in {}-endian pieces of {}", origin, order, piece_bytes_);
    };
    const std::string subject = subject_now();
    std::string digests = subject.empty() ? "" : cache.find(subject).value_or("");
    const bool is_cached = digests.size() == needed_.size() * kSha256Bytes;
    if (!is_cached) {
      digests.clear();
      log_message(LogLevel::kDebug, fmt::format("hashing {}", printable(request_.name)));
    }
    for (std::size_t index = 0; index < needed_.size(); ++index) {
      if (!is_cached) {
        KEEL_ASSIGN(const std::string digest, sha256(piece(index).bytes()));
        digests += digest;
        evict_up_to(index);
      }
      rpc::Request request = fill(index);
      request.mutable_fill()->set_digest(digests.substr(index * kSha256Bytes, kSha256Bytes));
      KEEL_TRY(post(request, {}, &needed_[index]));
    }
    evicted_ = 0;
    // If the file failed while it was read, these are digests of something else.
    if (!is_cached && !subject.empty() && subject_now() == subject) cache.add(subject, digests);
    return settle();
  }

  /// Fails early if an earlier request is known to have failed.
  Status post(const rpc::Request& request, wire::Bytes payload = {}, std::uint8_t* needed = nullptr) {
    if (failed_) return settle();
    KEEL_ASSIGN(last_,
                connection_.post(request, {&payload, 1},
                                 [this, needed](const Status& outcome, const rpc::Reply& reply, wire::Bytes) {
                                   if (needed != nullptr) *needed = reply.missing() ? 1 : 0;
                                   if (!outcome.ok() && !failed_.exchange(true)) failure_ = outcome;
                                 }));
    return {};
  }

  Status settle() {
    connection_.await(last_);
    return failure_;
  }

  Connection& connection_;
  const StorageRequest& request_;
  Storage& storage_;
  std::size_t piece_bytes_;
  std::vector<std::uint8_t> needed_;  ///< For each piece, whether it has to be sent.
  std::size_t evicted_ = 0;
  Connection::RequestId last_ = 0;
  std::atomic<bool> failed_ = false;
  Status failure_;
};

}  // namespace

Result<std::unique_ptr<Storage>> upload(Connection& connection, const StorageRequest& request,
                                        DigestCache& cache) {
  auto storage = std::make_unique<Storage>(connection);
  KEEL_TRY(Upload(connection, request, *storage).run(cache));
  return storage;
}

}  // namespace keel::remote
