#include "comm/job.h"

#include "keel/base/cause.h"
#include "memory_network.h"
#include "support/status_checks.h"

namespace keel::test {
namespace {

using comm::Job;

void in_a_job_of_three(const std::function<void(Job&)>& body) {
  MemoryNetwork network(3);
  on_every_rank(
      3, [&](std::size_t rank) { body(*must(Job::create(network.end(rank), rank == 1 ? "far" : "near"))); });
}

TEST(Jobs, KnowWhoSharesAMachine) {
  in_a_job_of_three([](Job& job) {
    EXPECT_EQ(job.neighbours(),
              job.rank() == 1 ? std::vector<std::size_t>{1} : (std::vector<std::size_t>{0, 2}));
  });
}

TEST(Jobs, NameTheRankThatDiffersFromMost) {
  in_a_job_of_three([](Job& job) {
    const std::string awkward("3 a\0\n", 5);
    const Job::Setting same[] = {{"", ""}, {awkward, awkward}};
    EXPECT_TRUE(is_ok(job.require_same(same)));
    const Job::Setting changed[] = {{"a", "1"}, {"-c", job.rank() == 0 ? "64" : "32"}};
    EXPECT_TRUE(fails_with(job.require_same(changed), StatusCode::kBadData,
                           {"rank 0 (near) differs in -c", "'64'", "rank 1 has '32'"}));
    const Job::Setting extra[] = {{"a", "1"}, {"--flag", ""}};
    EXPECT_TRUE(fails_with(job.require_same(std::span(extra).first(job.rank() == 2 ? 2 : 1)),
                           StatusCode::kBadData, {"rank 2 (near) differs in --flag", "rank 0 has none"}));
  });
}

TEST(Jobs, AgreeOnAFailureWhereverItHappensAndStayInStep) {
  in_a_job_of_three([](Job& job) {
    for (int failing_step = 0; failing_step <= 2; ++failing_step) {
      const auto work = [&]() -> Status {
        for (int step = 0; step <= 2; ++step) {
          if (job.rank() == 1 && step == failing_step) return {StatusCode::kOutOfMemory, "full"};
          if (step < 2) KEEL_TRY(job.gather(std::string("news")).status());
        }
        return {};
      };
      EXPECT_TRUE(fails_with(job.agree(work()), StatusCode::kOutOfMemory, {"rank 1 (far): full"}));
    }
    EXPECT_EQ(job.agree({StatusCode::kNotFound, "on all"}).message(), "on all");
    EXPECT_TRUE(is_ok(job.agree({})));
  });
}

TEST(Jobs, AllRanksLearnTheCauseOfAFailure) {
  in_a_job_of_three([](Job& job) {
    const Status full = Status(StatusCode::kOutOfMemory, "full").with_cause(Cause::kContextTooLarge, 70'000);
    const Status agreed = job.agree(job.rank() == 1 ? full : Status());
    EXPECT_EQ(agreed.message(), "rank 1 (far): full");
    EXPECT_EQ(agreed.cause(), Cause::kContextTooLarge);
    EXPECT_EQ(agreed.suggestion(), 70'000);
  });
}

}  // namespace
}  // namespace keel::test
