#pragma once

#include "server/endpoints.h"
#include "server/http/access.h"
#include "server/model_pool.h"

namespace keel::server {

/// Routes requests to the endpoints, runs what those ask for, and answers `/health`, `/metrics` and the like.
class Api final : public Handler {
 public:
  /// Takes each line that is to be logged, from any thread. May be empty.
  using Log = std::function<void(std::string_view line)>;

  struct Options {
    Access access;
    Log log_prompt;
    std::size_t most_waiting = 1;  ///< Requests that embed, or that wait for their model.
    bool has_page = true;
  };

  Api(ModelPool& models, Options options);

  std::optional<Reply> start(const RequestHead& head) override;
  Reply answer(const RequestHead& head, std::string body, HasLeft has_left) override;
  Reply refuse(const RequestHead& head, int status, std::string_view why) override;

 private:
  std::optional<Reply> route(const RequestHead& head);
  Reply look_up(const RequestHead& head, bool has_key);
  Reply health(bool tells_why) const;
  Reply describe(const RequestHead& head, std::span<const ModelPool::Entry> entries);
  Reply stored_response(const RequestHead& head, std::string_view id);
  Reply metrics(std::span<const ModelPool::Entry> entries);
  std::string_view key_of(const RequestHead& head) const;

  struct Exchange;
  /// Reads the request, finds its model and submits it. Returns the refusal, if any.
  std::optional<Reply> admit(const RequestHead& head, std::string_view body, const HasLeft& has_left,
                             Exchange& exchange);
  std::optional<Reply> choose_model(const RequestHead& head, const Json& request, const HasLeft& has_left,
                                    Exchange& exchange);
  std::optional<Reply> submit(const RequestHead& head, Exchange& exchange) const;
  Reply complete(const RequestHead& head, std::string body, HasLeft has_left);
  Reply finished(const RequestHead& head, Reply reply);

  ModelPool& models_;
  Options options_;
  std::atomic<std::size_t> waiting_ = 0;
  std::int64_t started_;
  ResponseStore responses_;
  std::mutex large_bodies_;  ///< They take turns, since tokenizing takes many times their size.
  std::mutex mutex_;
  std::map<int, std::uint64_t> replies_;
};

}  // namespace keel::server
