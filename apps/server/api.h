#pragma once

#include "server/dispatcher.h"
#include "server/endpoints.h"
#include "server/http/access.h"

namespace keel::server {

/// Routes requests to the endpoints, runs what those ask for, and answers `/health`, `/metrics` and the like.
class Api final : public Handler {
 public:
  /// Takes each line that is to be logged, from any thread. May be empty.
  using Log = std::function<void(std::string_view line)>;

  Api(ServedModel served, Access access, Dispatcher& dispatcher, Log log_prompt);

  std::optional<Reply> start(const RequestHead& head) override;
  Reply answer(const RequestHead& head, std::string body, HasLeft has_left) override;
  Reply refuse(const RequestHead& head, int status, std::string_view why) override;

 private:
  std::optional<Reply> route(const RequestHead& head);
  Reply look_up(const RequestHead& head, bool has_key);
  Reply health(bool tells_why) const;
  Reply models(const RequestHead& head, std::string_view name) const;
  Reply stored_response(const RequestHead& head, std::string_view id);
  Reply metrics();
  std::string_view key_of(const RequestHead& head) const;
  /// Gives the call, or sets the refusal.
  std::optional<Call> admit(const RequestHead& head, std::string_view body, const HasLeft& has_left,
                            Dispatcher::Handle& handle, Reply& refusal);
  Reply complete(const RequestHead& head, std::string body, HasLeft has_left);
  Reply finished(const RequestHead& head, Reply reply);

  ServedModel served_;
  Access access_;
  Dispatcher& dispatcher_;
  Log log_prompt_;
  std::int64_t started_;
  ResponseStore responses_;
  std::mutex large_bodies_;  ///< They take turns, since tokenizing takes many times their size.
  std::mutex mutex_;
  std::map<int, std::uint64_t> replies_;
};

}  // namespace keel::server
