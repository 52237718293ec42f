// What a generator does not compute twice, for each kind of cache, in memory and on the disk.

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "generator_helpers.h"

namespace keel::test {
namespace {

namespace fs = std::filesystem;

class Reuse : public ::testing::TestWithParam<std::string> {
 protected:
  /// Returns how many tokens were reused.
  std::int32_t ask(Generator& generator, const GenerationRequest& request) const {
    const Answer answer = answer_to(generator, request);
    EXPECT_TRUE(answer == lone_answer(model, request));
    return answer.reused;
  }
  std::int32_t ask_after_restart(const GenerationRequest& request) const {
    return ask_after_restart(request, model, on_disk);
  }
  static std::int32_t ask_after_restart(const GenerationRequest& request, const Model& subject,
                                        const ContextOptions& options) {
    Generator generator = must(Generator::create(subject, options));
    return answer_to(generator, request).reused;
  }
  std::vector<fs::path> entries() const { return {fs::directory_iterator(folder / "prompts/v1"), {}}; }

  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", spec_of_kind(GetParam()));
  const Model model = open_on(path);
  const ContextOptions roomy{.cache_bytes = 16 << 20};
  const ContextOptions on_disk{.cache_folder = folder / "prompts"};
};

TEST_P(Reuse, AConversationResumesNearAnyPlaceInItsLastAnswer) {
  Generator generator = must(Generator::create(model, roomy));
  std::vector<Token> prompt = some_tokens(300);
  std::int32_t common = 0;
  for (const std::int32_t kept : {200, -9, 0, 1, 63, 64, 130, 199, -30}) {
    const Answer answer = answer_to(generator, probing_request(prompt, 200));
    EXPECT_GE(answer.reused, common - 64) << kept;
    common = static_cast<std::int32_t>(prompt.size()) + kept;
    prompt = prompt + answer.tokens;
    prompt.resize(common);
    prompt = prompt + std::vector<Token>(90, 299);
  }
  EXPECT_GE(ask(generator, probing_request(prompt, 5)), common - 64);
}

TEST_P(Reuse, AnEditAndANewChatResumeAtTheirForkPoints) {
  Generator generator = must(Generator::create(model, roomy));
  const std::vector<Token> system = some_tokens(700);
  const std::vector<Token> history = system + some_tokens(900, 256, 2);
  GenerationRequest first = probing_request(history + some_tokens(600, 256, 3), 5);
  first.fork_points = {700, 1600};
  EXPECT_EQ(ask(generator, first), 0);
  EXPECT_EQ(ask(generator, probing_request(history + std::vector<Token>(50, 299), 5)), 1600);
  EXPECT_EQ(ask(generator, probing_request(system + std::vector<Token>(50, 299), 5)), 700);
}

TEST_P(Reuse, ANewChatLeavesTheCheckpointsOfAnothersAnswer) {
  Generator generator = must(Generator::create(model, roomy));
  GenerationRequest first = probing_request(some_tokens(400), 400);
  first.fork_points = {200};
  std::vector<Token> next_turn = first.prompt + answer_to(generator, first).tokens;
  next_turn.resize(700);
  answer_to(generator, probing_request(some_tokens(200) + std::vector<Token>(50, 299), 2));
  EXPECT_GE(ask(generator, probing_request(next_turn + std::vector<Token>(50, 299), 2)), 700 - 64);
}

TEST_P(Reuse, WithoutForkPointsTheThirdChatSharesTheSystemText) {
  Generator generator = must(Generator::create(model, roomy));
  for (const Token own : {1, 2})
    ask(generator, probing_request(some_tokens(700) + std::vector<Token>(700, own + 280), 2));
  EXPECT_EQ(ask(generator, probing_request(some_tokens(700) + std::vector<Token>(700, 299), 2)), 700);
}

TEST_P(Reuse, ManyAnswersShareOnePrompt) {
  for (const std::int32_t sequences : {1, 3}) {
    Generator generator = must(Generator::create(model, {.sequences = sequences}));
    std::vector<GenerationRequest> requests;
    for (const int seed : {1, 2, 3, 4, 5}) requests.push_back(probing_request(some_tokens(600), 10, seed));
    EXPECT_TRUE(answers_to(generator, requests).back() == lone_answer(model, requests.back()));
    EXPECT_EQ(generator.statistics().computed_tokens, 599U + 5 * 10) << sequences;
  }
}

TEST_P(Reuse, ConversationsOutlastTheirSlotAndGoLeastRecentlyUsedFirst) {
  const auto conversation = [](unsigned number) { return probing_request(some_tokens(400, 256, number), 2); };
  Generator measuring = must(Generator::create(model, roomy));
  for (unsigned number = 1; number <= 12; ++number) answer_to(measuring, conversation(number));
  const std::uint64_t each = measuring.statistics().cache_used_bytes / 12;
  EXPECT_GE(ask(measuring, conversation(1)), 360);

  Generator generator = must(Generator::create(model, {.cache_bytes = 3 * each}));
  for (const unsigned number : {1, 2, 3, 1, 4}) {
    answer_to(generator, conversation(number));
    EXPECT_LE(generator.statistics().cache_used_bytes, 3 * each);
  }
  EXPECT_GE(ask(generator, conversation(1)), 360);
  EXPECT_LE(ask(generator, conversation(2)), 256);
}

TEST_P(Reuse, ACancelledPromptIsNotReadAgain) {
  Generator generator = must(Generator::create(model, {.pass_tokens = 100}));
  const GenerationRequest request = probing_request(some_tokens(1500), 3);
  {
    Stream stream = must(generator.submit({&request, 1}));
    EXPECT_TRUE(
        fails_with(stream.next([](const Progress& now) { return now.done < 900; }), StatusCode::kCancelled));
  }
  EXPECT_EQ(ask(generator, request), 900);
}

TEST_P(Reuse, TheDiskSurvivesARestart) {
  const GenerationRequest request = probing_request(some_tokens(1000), 20);
  const std::vector<Token> next_turn =
      request.prompt + lone_answer(model, request).tokens + some_tokens(30, 256, 2);
  EXPECT_EQ(ask_after_restart(request), 0);
  for (const auto& [prompt, least] : {std::pair{request.prompt, 968}, {next_turn, 1019}}) {
    Generator generator = must(Generator::create(model, on_disk));
    EXPECT_GE(ask(generator, probing_request(prompt, 20)), least);
  }
  const auto others = fs::perms::group_all | fs::perms::others_all;
  EXPECT_EQ(fs::status(folder / "prompts/v1").permissions() & others, fs::perms::none);
  for (const fs::path& entry : entries())
    EXPECT_EQ(fs::status(entry).permissions() & others, fs::perms::none);
}

TEST_P(Reuse, TheDiskServesNothingThatWouldDiffer) {
  GenerationRequest request = probing_request(some_tokens(600), 2);
  ask_after_restart(request);
  fs::copy_file(path, folder / "copy.gguf");
  EXPECT_GT(ask_after_restart(request, open_on(folder / "copy.gguf", "cpu:threads=1"), on_disk), 500);

  ModelSpec other = spec_of_kind(GetParam());
  other.seed = 2;
  EXPECT_EQ(ask_after_restart(request, open_on(write_model(folder / "copy.gguf", other)), on_disk), 0);
  for (const std::string key : {".rope.freq_base", ".attention.layer_norm_rms_epsilon"}) {
    const Model changed = open_on(path, "cpu", {.metadata = {{other.architecture + key, 2.0}}});
    if (GetParam() == "all_recurrent" && key == ".rope.freq_base") continue;
    EXPECT_EQ(ask_after_restart(request, changed, on_disk), 0) << key;
  }
  EXPECT_EQ(ask_after_restart(request, open_on(path, "reference"), on_disk), 0);
  request.cache_salt = "another tenant";
  EXPECT_EQ(ask_after_restart(request), 0);

  const std::size_t before = entries().size();
  request = probing_request(some_tokens(600, 256, 2), 2);
  request.shares_cache = false;
  ask_after_restart(request);
  EXPECT_EQ(entries().size(), before);
}

TEST_P(Reuse, ADamagedEntryIsAMissAndIsWrittenAgain) {
  const GenerationRequest request = probing_request(some_tokens(600), 2);
  ask_after_restart(request);
  const std::vector<std::function<void(const fs::path&)>> damages = {
      [](const fs::path& entry) { fs::resize_file(entry, 0); },
      [](const fs::path& entry) { fs::resize_file(entry, fs::file_size(entry) - 1); },
      [](const fs::path& entry) { std::ofstream(entry, std::ios::app) << 'x'; },
      [](const fs::path& entry) {
        std::fstream(entry, std::ios::in | std::ios::out | std::ios::binary).seekp(-8, std::ios::end)
            << "damaged!";
      },
      [](const fs::path& entry) {
        std::fstream(entry, std::ios::in | std::ios::out | std::ios::binary).seekp(32) << "damaged!";
      }};
  for (const auto& damage : damages) {
    std::ranges::for_each(entries(), damage);
    {
      Generator generator = must(Generator::create(model, on_disk));
      EXPECT_EQ(ask(generator, request), 0);
    }
    EXPECT_GT(ask_after_restart(request), 500) << &damage - damages.data();
  }
}

TEST_P(Reuse, TheDiskStaysWithinItsBound) {
  ContextOptions options = on_disk;
  options.cache_folder_bytes = 400 << 10;
  for (unsigned seed = 1; seed <= 14; ++seed)
    ask_after_restart(probing_request(some_tokens(500, 256, seed), 2), model, options);
  std::uint64_t total = 0;
  for (const fs::path& entry : entries()) total += fs::file_size(entry);
  EXPECT_LE(total, options.cache_folder_bytes);
  EXPECT_GT(ask_after_restart(probing_request(some_tokens(500, 256, 14), 2), model, options), 400);
}

TEST_P(Reuse, AFullDiskGivesUpTheEndOfAPromptFirst) {
  GenerationRequest request = probing_request(some_tokens(4000), 2);
  request.fork_points = {1000};
  ask_after_restart(request);
  ContextOptions options = on_disk;
  options.cache_folder_bytes = 0;
  for (const fs::path& entry : entries()) options.cache_folder_bytes += fs::file_size(entry) * 9 / 10;
  EXPECT_GE(ask_after_restart(request, model, options), 1000);
}

TEST_P(Reuse, ADamagedEntryThatCannotBeRemovedIsAMiss) {
  const GenerationRequest request = probing_request(some_tokens(600), 2);
  ask_after_restart(request);
  Generator generator = must(Generator::create(model, on_disk));
  ask(generator, probing_request(std::vector<Token>(40, 299), 1));  // It reads the first entries' tokens.
  for (const fs::path& entry : entries()) {
    fs::remove(entry);
    fs::create_directories(entry / "occupied");
  }
  EXPECT_EQ(ask(generator, request), 0);
}

INSTANTIATE_TEST_SUITE_P(, Reuse,
                         ::testing::Values("dense", "window", "hybrid", "all_window", "all_recurrent"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace keel::test
