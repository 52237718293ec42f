#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::test {

/// The name of a file's blob, computed without the code under test.
std::string etag_of(std::string_view name, std::string_view contents);

/// A hub on the loopback interface, with the one repository `acme/tiny`. Like the real one, it sends
/// small files through a relative redirect, and weights from another origin.
class MockHub {
 public:
  static constexpr const char* kRepository = "acme/tiny";
  using Files = std::map<std::string, std::string>;
  using Headers = std::map<std::string, std::string>;

  struct Call {
    std::string method;
    std::string path;
    std::string range;
    std::string authorization;
    bool to_storage = false;
  };

  /// How to answer one call otherwise than usual.
  struct Twist {
    int code = 0;  ///< If set, the answer is this code, `headers` and `body`.
    Headers headers;
    std::optional<std::string> body;  ///< Also stands in for a file's contents.
    bool ignore_range = false;
    std::optional<std::size_t> cut_after;  ///< Bytes of a file to send before hanging up.
    bool stall = false;                    ///< Stay silent instead of hanging up, or of answering at all.
  };
  /// Calls are judged one at a time.
  using Script = std::function<Twist(const Call&)>;

  /// With `certificate_path`, the hub speaks TLS, and writes its self-signed certificate there.
  explicit MockHub(const std::string& certificate_path = {});
  ~MockHub();

  std::string endpoint() const;
  /// Makes these files the main branch, and returns the new commit.
  std::string publish(Files files);
  void set_script(Script script);

  std::vector<Call> calls() const;
  /// The ranges asked for in each download of a weights file; "" for all of it.
  std::vector<std::string> weight_ranges() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keel::test
