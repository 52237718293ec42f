#include "unit/hub/mock_hub.h"

#include <fmt/core.h>
#include <httplib.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <array>
#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "base/strings.h"

namespace keel::test {
namespace {

bool is_weights(std::string_view name) { return name.ends_with(".gguf") || name.ends_with(".safetensors"); }

std::string hex_digest(const EVP_MD* algorithm, std::string_view bytes) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), &length, algorithm, nullptr);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest[i]);
  return hex;
}

std::unique_ptr<httplib::Server> make_tls_server(const std::string& certificate_path) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
  X509_NAME* name = X509_get_subject_name(certificate.get());
  X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, reinterpret_cast<const unsigned char*>("127.0.0.1"),
                             -1, -1, 0);
  X509_set_issuer_name(certificate.get(), name);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), -3600);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  X509_sign(certificate.get(), key.get(), EVP_sha256());
  const std::unique_ptr<BIO, decltype(&BIO_free)> file(BIO_new_file(certificate_path.c_str(), "w"), BIO_free);
  PEM_write_bio_X509(file.get(), certificate.get());
  return std::make_unique<httplib::SSLServer>(certificate.get(), key.get());
}

class Listener {
 public:
  Listener(const std::string& certificate_path, httplib::Server::Handler handler)
      : server_(certificate_path.empty() ? std::make_unique<httplib::Server>()
                                         : make_tls_server(certificate_path)) {
    // cpp-httplib looks for the end of an idle connection by polling, which would slow every request.
    server_->set_keep_alive_max_count(1);
    server_->set_tcp_nodelay(true);
    server_->Get(".*", std::move(handler));
    const int port = server_->bind_to_any_port("127.0.0.1");
    if (port < 0) throw std::runtime_error("cannot listen on the loopback interface");
    url_ = fmt::format("{}://127.0.0.1:{}", certificate_path.empty() ? "http" : "https", port);
    thread_ = std::thread([this] { server_->listen_after_bind(); });
    while (!server_->is_running()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  ~Listener() {
    server_->stop();
    thread_.join();
  }

  const std::string& url() const { return url_; }

 private:
  std::unique_ptr<httplib::Server> server_;
  std::string url_;
  std::thread thread_;
};

}  // namespace

std::string etag_of(std::string_view name, std::string_view contents) {
  if (is_weights(name)) return hex_digest(EVP_sha256(), contents);
  return hex_digest(EVP_sha1(), fmt::format("blob {}{}{}", contents.size(), '\0', contents));
}

struct MockHub::State {
  explicit State(const std::string& certificate_path)
      : storage("", [this](const auto& request, auto& response) { answer(request, response, true); }),
        hub(certificate_path,
            [this](const auto& request, auto& response) { answer(request, response, false); }) {}

  void answer(const httplib::Request& request, httplib::Response& response, bool to_storage) {
    std::unique_lock lock(mutex);
    calls.push_back({request.method, request.path, request.get_header_value("Range"),
                     request.get_header_value("Authorization"), to_storage});
    const Twist twist = script ? script(calls.back()) : Twist();
    // cpp-httplib cuts every body to the request's ranges, and offers no other way to stop that.
    if (twist.ignore_range || twist.code != 0) const_cast<httplib::Request&>(request).ranges.clear();
    if (twist.stall && !twist.cut_after) closing.wait(lock, [this] { return closed; });
    if (twist.code == 0) return route(request, response, twist);
    response.status = twist.code;
    response.headers.insert(twist.headers.begin(), twist.headers.end());
    response.body = twist.body.value_or("");
  }

  void route(const httplib::Request& request, httplib::Response& response, const Twist& twist) {
    const std::string resolve = fmt::format("/{}/resolve/{}/", kRepository, commit);
    const auto file_after = [&](std::string_view prefix) {
      return request.path.starts_with(prefix) ? files.find(request.path.substr(prefix.size())) : files.end();
    };
    if (request.path == fmt::format("/api/models/{}/revision/main", kRepository)) {
      std::vector<std::string> siblings;
      for (const auto& [name, contents] : files)
        siblings.push_back(fmt::format(R"({{"rfilename":"{}"}})", name));
      response.body = fmt::format(R"({{"sha":"{}","siblings":[{}]}})", commit, join(siblings, ","));
    } else if (const auto file = file_after(resolve); file != files.end()) {
      const bool weights = is_weights(file->first);
      const_cast<httplib::Request&>(request).ranges.clear();
      response.status = weights ? 302 : 307;
      response.set_header(
          "Location", (weights ? storage.url() : "") + "/contents/" + request.target.substr(resolve.size()));
      response.set_header("X-Linked-Etag", '"' + etag_of(file->first, file->second) + '"');
      if (weights) response.set_header("X-Linked-Size", std::to_string(file->second.size()));
    } else if (const auto stored = file_after("/contents/"); stored != files.end()) {
      send(response, twist.body.value_or(stored->second), twist);
    } else {
      response.status = 401;
      response.set_header("X-Error-Message", "Invalid username or password.");
    }
  }

  void send(httplib::Response& response, const std::string& contents, const Twist& twist) {
    response.set_header("ETag", '"' + std::string(64, 'e') + '"');
    if (contents.empty()) return;
    response.set_content_provider(
        contents.size(), "application/octet-stream",
        [this, contents, twist](std::size_t offset, std::size_t length, httplib::DataSink& sink) {
          const std::size_t count = std::min(length, twist.cut_after.value_or(length));
          sink.write(contents.data() + offset, count);
          std::unique_lock lock(mutex);
          if (twist.stall) closing.wait(lock, [this] { return closed; });
          return count == length;
        });
  }

  std::mutex mutex;
  std::condition_variable closing;
  bool closed = false;
  Files files;
  std::string commit;
  Script script;
  std::vector<Call> calls;
  Listener storage;
  Listener hub;
};

MockHub::MockHub(const std::string& certificate_path) : state_(std::make_unique<State>(certificate_path)) {}

MockHub::~MockHub() {
  const std::lock_guard lock(state_->mutex);
  state_->closed = true;
  state_->closing.notify_all();
}

std::string MockHub::endpoint() const { return state_->hub.url(); }

std::string MockHub::publish(Files files) {
  const std::lock_guard lock(state_->mutex);
  state_->files = std::move(files);
  return state_->commit = hex_digest(EVP_sha1(), state_->commit);
}

void MockHub::set_script(Script script) {
  const std::lock_guard lock(state_->mutex);
  state_->script = std::move(script);
}

std::vector<MockHub::Call> MockHub::calls() const {
  const std::lock_guard lock(state_->mutex);
  return state_->calls;
}

std::vector<std::string> MockHub::weight_ranges() const {
  std::vector<std::string> ranges;
  for (const Call& call : calls()) {
    if (call.to_storage) ranges.push_back(call.range);
  }
  return ranges;
}

}  // namespace keel::test
