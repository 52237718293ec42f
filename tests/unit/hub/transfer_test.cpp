#include <thread>

#include "os/file_lock.h"
#include "unit/hub/hub_fixture.h"

namespace keel::test {
namespace {

using Transfer = HubTest;

TEST_F(Transfer, SendsTheTokenToTheHubAlone) {
  settings.token = "secret";
  hub.publish({{"config.json", "{}"}, {"model.safetensors", weights}});
  ASSERT_TRUE(is_ok(fetch()));
  EXPECT_EQ(hub.weight_ranges().size(), 1U);
  for (const Call& call : hub.calls()) {
    EXPECT_EQ(call.authorization, call.to_storage ? "" : "Bearer secret") << call.path;
  }
}

TEST(Origin, IsTheSchemeHostAndPortAlone) {
  const auto origin = [](const char* url) { return must(hub::Http::origin_of(url)); };
  EXPECT_EQ(origin("HTTPS://Hub.Example/a?signature=1"), "https://hub.example:443");
  EXPECT_EQ(origin("http://hub.example:443/"), "http://hub.example:443");
  EXPECT_EQ(origin("https://hub.example:443@other.example:8443/"), "https://other.example:8443");
}

TEST_F(Transfer, RefusesEndlessAndStrangeRedirects) {
  twist_all({302, {{"Location", "again"}}});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kIoError, {"redirects"}));
  twist_all({302, {{"Location", "file://" + dir.write("local", "{}")}}});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData, {"redirect"}));
}

TEST_F(Transfer, TrustsOnlyTheNamedCertificatesAndStaysEncrypted) {
  MockHub secure(dir / "certificate.pem");
  secure.publish({{"config.json", "{}"}, {"model.safetensors", weights}});
  settings.endpoint = secure.endpoint();
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kIoError, {"certificate", "CURL_CA_BUNDLE"}));
  EXPECT_TRUE(secure.calls().empty());

  // The mock's storage speaks plain HTTP.
  settings.ca_file = dir / "certificate.pem";
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData, {"model.safetensors", "unencrypted"}));
  EXPECT_EQ(secure.weight_ranges(), Strings());
}

TEST_F(Transfer, GoesThroughTheProxyOfTheEnvironment) {
  MockHub proxy;
  proxy.set_script([](const Call&) { return Twist{407}; });
  setenv("no_proxy", "elsewhere.invalid", 1);
  setenv("http_proxy", proxy.endpoint().c_str(), 1);
  const Result<std::string> path = fetch();
  unsetenv("http_proxy");
  EXPECT_TRUE(fails_with(path, StatusCode::kIoError, {"407"}));
  EXPECT_TRUE(hub.calls().empty());
}

TEST_F(Transfer, ResumesForAsLongAsBytesArrive) {
  settings.attempts = 2;
  twist_weights({.cut_after = 70'000});
  EXPECT_EQ(contents_of(must(fetch())), weights);
  EXPECT_EQ(hub.weight_ranges(),
            (Strings{"", "bytes=70000-", "bytes=140000-", "bytes=210000-", "bytes=280000-"}));
}

TEST_F(Transfer, ResumesWhatAnEarlierRunLeft) {
  leave_partial(weights.substr(0, 1234));
  EXPECT_EQ(contents_of(must(fetch())), weights);
  EXPECT_EQ(hub.weight_ranges(), Strings{"bytes=1234-"});
  EXPECT_EQ(names_in(blobs), Names{etag});
}

TEST_F(Transfer, FinishesAWholePartialFileWithoutDownloading) {
  leave_partial(weights);
  EXPECT_EQ(contents_of(must(fetch())), weights);
  EXPECT_EQ(hub.weight_ranges(), Strings());
}

TEST_F(Transfer, ResumesFromAServerThatIgnoresRanges) {
  leave_partial(weights.substr(0, 1234));
  checks.gguf = [](auto) { return Status(); };
  twist_weights({.ignore_range = true});
  EXPECT_EQ(contents_of(must(fetch())), weights);
  EXPECT_EQ(hub.weight_ranges(), (Strings{"bytes=1234-65535", "bytes=65536-"}));
}

TEST_F(Transfer, StartsAgainIfWhatWasLeftIsWrong) {
  for (const std::string& partial : {noise(1000, 2), weights + "more"}) {
    std::filesystem::remove_all(repository);
    leave_partial(partial);
    EXPECT_EQ(contents_of(must(fetch())), weights);
  }
}

TEST_F(Transfer, RefusesTheWrongRange) {
  leave_partial(weights.substr(0, 10));
  twist_weights({206, {{"Content-Range", "bytes 20-299999/300000"}}, weights.substr(20)});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData, {"wrong range"}));
}

TEST_F(Transfer, GivesUpOnAServerThatBringsNothingNew) {
  twist_weights({.ignore_range = true, .cut_after = 5000});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kIoError, {"tiny-Q4_K_M.gguf", "try again"}));
  EXPECT_EQ(hub.weight_ranges().size(), 5U);
  EXPECT_EQ(contents_of(blobs + "/" + etag + ".incomplete"), weights.substr(0, 5000));
  expect_nothing_finished();
}

TEST_F(Transfer, RetriesABusyServer) {
  hub.set_script(
      [count = 0](const Call&) mutable { return ++count <= 4 ? Twist{count % 2 ? 503 : 429} : Twist(); });
  EXPECT_EQ(contents_of(must(fetch())), weights);
}

TEST_F(Transfer, TimesOutOnSilence) {
  settings.download_timeout = hub::Seconds(0.2);
  settings.attempts = 1;
  twist_weights({.cut_after = 1000, .stall = true}, 1);
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kIoError, {"timed out", "0.2 s"}));
}

TEST_F(Transfer, DeletesCorruptDownloads) {
  twist_weights({.body = noise(weights.size(), 2)});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData, {"tiny-Q4_K_M.gguf", "checksum", etag}));
  EXPECT_EQ(names_in(blobs), Names());

  twist_weights({.body = "<html>Please log in</html>"});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData, {"26 bytes", "web page"}));
  expect_nothing_finished();

  hub.publish({{"config.json", "{}"}, {"model.safetensors", weights}});
  twist_all({.body = "[]"});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData,
                         {"config.json", "checksum", "9e26dfeeb6e641a33dae4961196235bdb965b21b"}));
}

TEST_F(Transfer, LeavesNoHalfFileOnAFullDisk) {
  std::filesystem::create_directories(blobs);
  std::filesystem::create_symlink("/dev/full", blobs + "/" + etag + ".incomplete");
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kIoError, {"the disk is full"}));
  expect_nothing_finished();
}

TEST_F(Transfer, RefusesAFileLargerThanTheDiskAtOnce) {
  hub.set_script([&](const Call& call) {
    return call.method == "HEAD"
               ? Twist{200, {{"X-Linked-Etag", etag}, {"X-Linked-Size", "1152921504606846976"}}}
               : Twist();
  });
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kIoError, {"1.0 EiB", "the disk is full"}));
  EXPECT_EQ(hub.weight_ranges(), Strings());
}

TEST_F(Transfer, ReportsProgressAndResumesAfterCancellation) {
  twist_weights({.cut_after = 1000}, 1);
  const auto until_first_bytes = [](const Progress& progress) { return progress.done < 1000; };
  EXPECT_TRUE(fails_with(fetch("", until_first_bytes), StatusCode::kCancelled));
  expect_nothing_finished();

  std::vector<std::uint64_t> done;
  ASSERT_TRUE(is_ok(fetch("", [&](const Progress& progress) {
    if (progress.task != "downloading tiny-Q4_K_M.gguf") return true;
    EXPECT_EQ(progress.total, weights.size());
    done.push_back(progress.done);
    return true;
  })));
  ASSERT_FALSE(done.empty());
  EXPECT_TRUE(std::is_sorted(done.begin(), done.end()));
  EXPECT_GE(done.front(), 1000U);
  EXPECT_EQ(done.back(), weights.size());
}

TEST_F(Transfer, CancelsWhileTheServerIsSilentOrAsksToWait) {
  const auto cancel = [](const Progress&) { return false; };
  twist_all({.stall = true});
  EXPECT_TRUE(fails_with(fetch("", cancel), StatusCode::kCancelled));
  twist_all({429, {{"Retry-After", "300"}}});
  EXPECT_TRUE(fails_with(fetch("", cancel), StatusCode::kCancelled));
}

TEST_F(Transfer, SurvivesACallbackThatThrows) {
  const auto fail = [](const Progress& progress) {
    return progress.done == 0 ? true : throw std::bad_alloc();
  };
  EXPECT_TRUE(fails_with(fetch("", fail), StatusCode::kOutOfMemory));
}

TEST_F(Transfer, WaitsForTheHolderOfTheLock) {
  Descriptor lock = must(try_lock_file(dir.write("hub/.locks/models--acme--tiny/" + etag + ".lock", "")));
  ASSERT_TRUE(lock.valid());
  const Result<std::string> path = fetch("", [&](const Progress& progress) {
    if (progress.task.starts_with("waiting") && lock.valid()) {
      dir.write("hub/models--acme--tiny/blobs/" + etag, weights);
      lock = Descriptor();
    }
    return true;
  });
  EXPECT_EQ(contents_of(must(path)), weights);
  EXPECT_EQ(hub.weight_ranges(), Strings());
}

TEST_F(Transfer, DownloadsOnceForSeveralCallers) {
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      const Result<std::string> path = fetch();
      ASSERT_TRUE(is_ok(path));
      EXPECT_EQ(contents_of(*path), weights);
    });
  }
  callers.clear();
  EXPECT_EQ(hub.weight_ranges(), Strings{""});
}

}  // namespace
}  // namespace keel::test
