#include "hub/curl_api.h"

#include "base/errors.h"
#include "os/shared_library.h"

namespace keel::hub {
namespace {

Result<CurlApi> load_curl() {
  const Result<SharedLibrary> library = SharedLibrary::open_for({"libcurl.so.4", "libcurl-gnutls.so.4"},
                                                                "downloading needs libcurl", "libcurl4");
  KEEL_TRY(library.status());
  CurlApi api{};
  decltype(&curl_global_init) global_init = nullptr;
  KEEL_TRY(library->bind("curl_global_init", global_init));
  KEEL_TRY(library->bind("curl_easy_init", api.easy_init));
  KEEL_TRY(library->bind("curl_easy_cleanup", api.easy_cleanup));
  KEEL_TRY(library->bind("curl_easy_reset", api.easy_reset));
  KEEL_TRY(library->bind("curl_easy_setopt", api.easy_setopt));
  KEEL_TRY(library->bind("curl_easy_getinfo", api.easy_getinfo));
  KEEL_TRY(library->bind("curl_easy_perform", api.easy_perform));
  KEEL_TRY(library->bind("curl_easy_strerror", api.easy_strerror));
  KEEL_TRY(library->bind("curl_slist_append", api.slist_append));
  KEEL_TRY(library->bind("curl_slist_free_all", api.slist_free_all));
  KEEL_TRY(library->bind("curl_url", api.url));
  KEEL_TRY(library->bind("curl_url_cleanup", api.url_cleanup));
  KEEL_TRY(library->bind("curl_url_get", api.url_get));
  KEEL_TRY(library->bind("curl_url_set", api.url_set));
  KEEL_TRY(library->bind("curl_free", api.free));
  if (const CURLcode code = global_init(CURL_GLOBAL_DEFAULT); code != CURLE_OK) {
    return error(StatusCode::kIoError, "cannot start libcurl: {}", api.easy_strerror(code));
  }
  return api;
}

}  // namespace

const Result<CurlApi>& curl_api() {
  static const Result<CurlApi> api = load_curl();
  return api;
}

}  // namespace keel::hub
