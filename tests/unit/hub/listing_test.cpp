// Revisions, lists of files in several pages, and the hub's limit on requests.

#include "unit/hub/hub_fixture.h"

namespace keel::test {
namespace {

using Listing = HubTest;

TEST_F(Listing, ARevisionIsFetchedAndCachedApartFromMain) {
  hub.set_script([this](const Call& call) {
    if (!call.path.ends_with("/revision/refs/pr/1")) return Twist();
    return Twist{200, {}, R"({"sha": ")" + commit + R"(", "siblings": [{"rfilename": "tiny-Q4_K_M.gguf"}]})"};
  });
  const std::string path = must(fetch("@refs/pr/1:Q4_K_M"));
  EXPECT_EQ(contents_of(path), weights);
  EXPECT_TRUE(fails_with(fetch("@v2"), StatusCode::kNotFound));

  settings.offline = true;
  EXPECT_EQ(must(fetch("@refs/pr/1")), path);
  EXPECT_EQ(must(fetch("@" + commit)), path);
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kNotFound, {"not in the cache"}));
}

TEST_F(Listing, TheTreeIsReadPageByPageIfSiblingsAreMissing) {
  hub.set_script([this](const Call& call) {
    if (call.path.ends_with("/revision/main")) return Twist{200, {}, R"({"sha": ")" + commit + "\"}"};
    if (call.path.ends_with("/tree/" + commit))
      return Twist{200,
                   {{"Link", "<" + hub.endpoint() + "/second>; rel=\"next\""}},
                   R"([{"type": "directory", "path": "a-Q4_K_M.gguf"}])"};
    return call.path == "/second" ? Twist{200, {}, R"([{"type": "file", "path": "tiny-Q4_K_M.gguf"}])"}
                                  : Twist();
  });
  EXPECT_EQ(contents_of(must(fetch())), weights);
}

TEST_F(Listing, ItWaitsAsLongAsTheRateLimitSays) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point reset = Clock::now() + std::chrono::milliseconds(900);
  hub.set_script([=](const Call&) {
    return Clock::now() < reset ? Twist{429, {{"RateLimit", R"("api";r=0;t=0)"}}} : Twist();
  });
  EXPECT_EQ(contents_of(must(fetch())), weights);
}

TEST_F(Listing, AWaitOfHoursIsReported) {
  twist_all({429, {{"RateLimit", R"("api";r=0;t=7199)"}}});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kIoError, {"429", "7200 s"}));
  EXPECT_EQ(hub.calls().size(), 1);
}

}  // namespace
}  // namespace keel::test
