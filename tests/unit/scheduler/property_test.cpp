// Whatever happens to a generator, each request gets the bits of a lone, fresh run, and no page is lost.

#include <filesystem>
#include <fstream>
#include <list>
#include <random>

#include "base/errors.h"
#include "generator_helpers.h"
#include "support/spy_device.h"

namespace keel::test {
namespace {

constexpr std::int32_t kLength = 1024;

struct Scenario {
  bool has_tight_pool = false;
  std::uint64_t cache_bytes = 0;
  bool has_disk = false;
  const char* drafters = "none";
};

class Workload {
 public:
  Workload(const std::string& path, const Scenario& scenario, unsigned seed)
      : path_(path),
        plain_(open_on(path, "cpu:threads=1")),
        options_{.length = kLength, .sequences = 3, .pass_tokens = 96, .cache_bytes = scenario.cache_bytes},
        random_(seed) {
    if (scenario.has_disk) options_.cache_folder = folder_ / "prompts";
    options_.speculation = {.types = scenario.drafters, .max_tokens = 5, .adapts = false};
    if (options_.speculation.types == "draft-simple") {
      options_.speculation.draft_model = path;
      options_.speculation.draft_devices = {{.driver = "cpu", .options = {{"threads", "1"}}}};
    }
    spy_.on_run = [this] { return std::exchange(next_failure_, {}); };
    // The smallest budget that works leaves the pool with room for one sequence.
    if (scenario.has_tight_pool) spy_.info.memory_limit = 1 << 19;
    while (!restart().ok()) spy_.info.memory_limit += spy_.info.memory_limit / 32;
  }

  void act() {
    const int choice = below(100);
    if (choice < 14 && clients_.size() < 5) return submit();
    if (choice == 14 || choice == 15) return cancel();
    if (choice == 16) return must(restart());
    if (choice == 17) return damage_a_file();
    if (choice == 18) next_failure_ = {StatusCode::kUnavailable, "injected"};
    if (choice == 19 || choice == 20) next_failure_ = {StatusCode::kIoError, "injected"};
    step();
  }

  /// Fills the pool with prompts that end just before a page does, so that their answers must preempt each
  /// other. Whether random requests do that depends on the machine's speed.
  void crowd() {
    constexpr int kPageTokens = 256;
    for (int pages = kLength / kPageTokens; pages <= 9 && generator_->statistics().preemptions == 0;
         ++pages) {
      for (int i = 0; i < 3; ++i)
        submit({probing_request(some_tokens((pages + i) / 3 * kPageTokens - 1, 256, random_()), 4)});
      while (!clients_.empty()) step();
    }
    EXPECT_GT(generator_->statistics().preemptions, 0U);
  }

  /// A long answer that runs alone is drafted for in every step, however fast the machine is.
  void answer_alone() {
    submit({probing_request(new_tokens(20), 120)});
    while (!clients_.empty()) step();
  }

  void finish() {
    next_failure_ = {};
    while (!clients_.empty()) step();
    must(generator_->step());
    EXPECT_LE(generator_->statistics().cache_used_bytes, *options_.cache_bytes);
  }

  std::int64_t finished = 0;
  std::int64_t reused = 0;
  std::int64_t accepted = 0;

 private:
  struct Client {
    std::vector<GenerationRequest> requests;
    Stream stream;
    std::vector<Answer> answers{requests.size()};
  };

  int below(std::int64_t limit) { return static_cast<int>(random_() % limit); }
  std::vector<Token> new_tokens(int most) { return some_tokens(1 + below(most), 256, random_()); }

  Status restart() {
    clients_.clear();
    generator_.reset();
    KEEL_ASSIGN(const Model model, open_on(path_, {spy_.open()}));
    KEEL_ASSIGN(generator_, Generator::create(model, options_));
    return {};
  }

  /// A new conversation, or an earlier one that goes on, is edited or is repeated.
  std::vector<Token> choose_prompt() {
    if (past_.empty() || below(5) == 0) return new_tokens(600);
    std::vector<Token> prompt = past_[past_.size() - 1 - below(std::min<std::int64_t>(std::ssize(past_), 6))];
    if (below(3) == 0) prompt.resize(1 + below(std::ssize(prompt)));
    if (below(4) > 0) prompt = prompt + new_tokens(250);
    prompt.resize(std::min<std::size_t>(prompt.size(), kLength - 40));
    return prompt;
  }

  void submit() {
    GenerationRequest request = probing_request(choose_prompt(), 1 + below(below(4) == 0 ? 40 : 8));
    if (below(6) == 0) request.cache_salt = "other";
    request.shares_cache = below(8) > 0;
    if (below(2) == 0) request.fork_points = {below(kLength), below(300)};
    std::vector<GenerationRequest> requests(below(4) == 0 ? 2 + below(3) : 1, request);
    for (GenerationRequest& each : requests) each.sampling.seed = random_();
    submit(requests);
  }

  void submit(const std::vector<GenerationRequest>& requests) {
    past_.push_back(requests.front().prompt);
    clients_.push_back({requests, must(generator_->submit(requests))});
  }

  void cancel() {
    if (!clients_.empty()) clients_.erase(std::next(clients_.begin(), below(std::ssize(clients_))));
  }

  void damage_a_file() {
    if (options_.cache_folder.empty()) return;
    for (const auto& entry : std::filesystem::directory_iterator(options_.cache_folder + "/v1")) {
      if (below(4) > 0) continue;
      std::fstream file(entry.path(), std::ios::in | std::ios::out | std::ios::binary);
      file.seekp(below(2000)).put(static_cast<char>(0x5A));
    }
  }

  void step() {
    const bool cancels = below(10) == 0;
    const Status outcome = generator_->step([=](const Progress& /*now*/) { return !cancels; }).status();
    if (outcome.code() != StatusCode::kIoError && outcome.code() != StatusCode::kCancelled) must(outcome);
    for (Client& client : clients_) {
      for (const Generated& output : must(client.stream.wait({})))
        client.answers.at(output.request).add(output);
      for (std::size_t i = 0; client.stream.is_over() && i < client.requests.size(); ++i) {
        const Answer& answer = client.answers[i];
        EXPECT_TRUE(answer == lone_answer(plain_, client.requests[i])) << "request " << finished;
        past_.push_back(client.requests[i].prompt + answer.tokens);
        reused += answer.reused;
        accepted += answer.accepted;
        ++finished;
      }
    }
    clients_.remove_if([](const Client& client) { return client.stream.is_over(); });
  }

  TempDir folder_;
  std::string path_;
  Model plain_;
  ContextOptions options_;
  std::mt19937 random_;
  Status next_failure_;
  Spy spy_;
  std::optional<Generator> generator_;
  std::list<Client> clients_;
  std::vector<std::vector<Token>> past_;
};

class RandomWorkload : public ::testing::TestWithParam<std::string> {};

TEST_P(RandomWorkload, GivesTheBitsOfLoneRunsAndLeaksNoPage) {
  const TempDir folder;
  ModelSpec spec = spec_of_kind(GetParam());
  spec.favours_letters = true;
  spec.has_prediction_head = spec.architecture == "qwen35";
  const char* const costly = GetParam() == "hybrid" ? "draft-mtp" : "draft-simple";
  const std::string path = write_model(folder / "model.gguf", spec);
  const CapturedLog log;
  // With --gtest_shuffle, each repetition has other seeds.
  unsigned seed = ::testing::UnitTest::GetInstance()->random_seed() * (GTEST_FLAG_GET(shuffle) ? 1 : 0);
  for (const Scenario scenario : {Scenario{true, 1 << 20, false, "ngram"},
                                  {false, 300 << 10, true, costly},
                                  {false, 0, false, "ngram"},
                                  {true, 0, true}}) {
    SCOPED_TRACE(++seed);
    Workload workload(path, scenario, seed);
    workload.answer_alone();
    // A tight pool has no memory to spare for drafts.
    EXPECT_TRUE(workload.accepted > 0 || scenario.has_tight_pool);
    // Only layers with full attention can run out of pages.
    if (scenario.has_tight_pool && GetParam() != "window_hybrid") workload.crowd();
    for (int step = 0; step < 250; ++step) workload.act();
    workload.finish();
    EXPECT_GT(workload.finished, 0);
    EXPECT_TRUE(workload.reused > 0 || scenario.cache_bytes == 0);
  }
}

INSTANTIATE_TEST_SUITE_P(
    , RandomWorkload, ::testing::ValuesIn(with_layer_kinds({"dense", "window", "hybrid", "window_hybrid"})),
    [](const auto& test) { return test.param; });

}  // namespace
}  // namespace keel::test
