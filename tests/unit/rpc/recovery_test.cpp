// The engine, when a device is lost.

#include "runtime/model_state.h"
#include "support/engine_helpers.h"
#include "support/local_worker.h"

namespace keel::test {
namespace {

class Recovery : public ::testing::Test {
 protected:
  Model open_on_workers(std::initializer_list<LocalWorker*> workers, ModelOptions options = {}) const {
    std::vector<Device> devices;
    for (LocalWorker* worker : workers) {
      devices.push_back(must(worker->open()));
      options.devices.push_back({.driver = "rpc"});
      options.shares.push_back(1);
    }
    engine::DeviceList list = must(engine::DeviceList::adopt(devices, options));
    for (LocalWorker* worker : workers) list.openers.emplace_back([worker] { return worker->open(); });
    return must(engine::ModelState::open(path, std::move(list), options));
  }

  std::vector<BatchItem> part(std::size_t begin, std::size_t end, std::int32_t sequence = 0) const {
    return batch_of(std::span(tokens).subspan(begin, end - begin), sequence);
  }
  ::testing::AssertionResult continues(Context& context, std::size_t begin, std::size_t end,
                                       std::int32_t sequence = 0) const {
    return same_bits(logits_of(context, part(begin, end, sequence)),
                     std::span(expected).subspan(begin * kVocabulary, (end - begin) * kVocabulary));
  }

  static constexpr std::size_t kVocabulary = 300;
  const ContextOptions small{.length = 32, .pass_tokens = 4};
  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", {.layers = 4});
  const std::vector<Token> tokens = some_tokens(30);
  std::vector<float> expected = logits_of(open_on(path, "cpu:threads=1"), tokens);
};

TEST_F(Recovery, RebuildsEverySequenceOfEveryContext) {
  LocalWorker first;
  LocalWorker second;
  const Model model = open_on_workers({&first, &second});
  Context one = must(Context::create(model, {.length = 32, .sequences = 2, .pass_tokens = 4}));
  Context other = must(Context::create(model, small));
  must(one.decode(part(0, 5, 1)));
  must(one.decode(part(20, 29, 1)));
  must(one.truncate(1, 5));
  must(one.decode(part(0, 11)));
  must(other.decode(part(0, 7)));
  second.cut_at_the_clients();
  EXPECT_TRUE(continues(one, 5, 12, 1));
  EXPECT_TRUE(continues(other, 7, 9));
  EXPECT_TRUE(continues(one, 11, 30));
}

TEST_F(Recovery, MakesACopyThatWasLostAndDropsWhatIsSpare) {
  LocalWorker worker;
  const Model model = open_on_workers({&worker});
  EXPECT_TRUE(copies_sequences(model));
  Context context = must(Context::create(model, {.length = 32, .sequences = 2}));
  must(context.decode(part(0, 9)));
  context.mark_spare(0);
  worker.cut_at_the_clients();
  must(context.copy(0, 1, 7));
  EXPECT_TRUE(continues(context, 7, 12, 1));
  EXPECT_EQ(context.size(0), 0);

  const CapturedLog log;
  worker.cut_at_the_clients();
  must(context.decode({}));
  EXPECT_NE(log.text().find("is back"), std::string::npos);
}

TEST_F(Recovery, OfATensorSplitKeepsItsBits) {
  LocalWorker first;
  LocalWorker second;
  const ModelOptions options{.threads = 1, .split = SplitMode::kTensor};
  const std::vector<float> split = logits_of(open_on(path, "cpu,cpu", options), tokens);
  Context context = must(Context::create(open_on_workers({&first, &second}, options), small));
  must(context.decode(part(0, 9)));
  second.cut_at_the_clients();
  EXPECT_TRUE(same_bits(logits_of(context, part(9, 30)), std::span(split).subspan(9 * kVocabulary)));
}

TEST_F(Recovery, InTheMiddleOfABatchDeliversEachRowOnce) {
  LocalWorker worker;
  Context context = must(Context::create(open_on_workers({&worker}), small));
  const CapturedLog log;
  std::vector<float> rows;
  must(context.decode(part(0, 30), [&](std::size_t item, std::span<const float> logits) {
    if (item == 9) worker.cut_at_the_clients();
    rows.insert(rows.end(), logits.begin(), logits.end());
    return Status();
  }));
  EXPECT_TRUE(same_bits(rows, expected));
  EXPECT_NE(log.text().find("is back"), std::string::npos) << log.text();
}

TEST_F(Recovery, TakesOverTheMemoryOfTheSessionThatWasLost) {
  LocalWorker worker("cpu:threads=1:memory=1M");  // One copy of the weights takes over half.
  Context context = must(Context::create(open_on_workers({&worker}), small));
  for (std::size_t done = 0; done < 9; done += 3) {
    EXPECT_TRUE(continues(context, done, done + 3));
    worker.cut_at_the_clients();
  }
}

TEST_F(Recovery, ShrinksAContextWhoseLengthWasLeftOpen) {
  // No instruction set pads a head of 32 values, so the cache has the same size on any processor.
  write_model(path, {.layers = 4, .heads = 2, .kv_heads = 1, .context_length = 4096});
  expected = logits_of(open_on(path, "cpu:threads=1"), tokens);
  for (const std::int32_t length : {0, 4096}) {
    LocalWorker staying("cpu:threads=1:memory=4M");
    LocalWorker leaving;
    const Model model = open_on_workers({&staying, &leaving}, {.reconnect_seconds = 0});
    Context context = must(Context::create(model, {.length = length, .sequences = 2, .pass_tokens = 4}));
    ASSERT_EQ(context.options().length, 4096);
    must(context.decode(part(0, 9, 1)));
    leaving.accepts = false;
    leaving.cut_at_the_clients();
    if (length > 0) {
      EXPECT_TRUE(fails_with(context.decode(part(9, 10, 1)), StatusCode::kUnavailable, {"does not fit"}));
      continue;
    }
    EXPECT_TRUE(continues(context, 9, 20, 1));
    EXPECT_LT(context.options().length, 4096);
    staying.cut_at_the_clients();
    EXPECT_TRUE(continues(context, 20, 30, 1));
  }
}

TEST_F(Recovery, PlansAgainForAWorkerThatComesBackSmaller) {
  LocalWorker staying;
  LocalWorker before;
  LocalWorker after("cpu:threads=1:memory=200K");
  const ModelOptions options{.devices = {{.driver = "rpc"}, {.driver = "rpc"}}, .shares = {1, 1}};
  engine::DeviceList list =
      must(engine::DeviceList::adopt({must(staying.open()), must(before.open())}, options));
  list.openers = {[&] { return staying.open(); }, [&] { return after.open(); }};
  Context context =
      must(Context::create(must(engine::ModelState::open(path, std::move(list), options)), small));
  must(context.decode(part(0, 9)));
  before.cut_at_the_clients();
  EXPECT_TRUE(continues(context, 9, 30));
}

TEST_F(Recovery, ThatFailsLosesNothingAndIsTriedAgain) {
  LocalWorker worker;
  Context context = must(Context::create(open_on_workers({&worker}, {.reconnect_seconds = 0}), small));
  must(context.decode(part(0, 6)));
  worker.accepts = false;
  worker.cut_at_the_clients();
  for (int i = 0; i < 2; ++i)
    EXPECT_TRUE(
        fails_with(context.decode(part(6, 8)), StatusCode::kUnavailable, {"local:1", "did not come back"}));
  EXPECT_EQ(context.size(0), 6);
  worker.accepts = true;
  EXPECT_TRUE(continues(context, 6, 8));
}

TEST_F(Recovery, CanBeCancelledOrTurnedOff) {
  LocalWorker worker;
  Context waiting = must(Context::create(open_on_workers({&worker}, {.reconnect_seconds = 3600}), small));
  Context strict = must(Context::create(open_on_workers({&worker}, {.recover = false}), small));
  worker.cut_at_the_clients();
  EXPECT_TRUE(fails_with(strict.decode(part(0, 1)), StatusCode::kUnavailable, {"local:1"}));
  worker.accepts = false;
  EXPECT_TRUE(fails_with(waiting.decode(part(0, 1), {}, [](const Progress&) { return false; }),
                         StatusCode::kCancelled));
}

TEST_F(Recovery, ServesContextsOnSeveralThreads) {
  LocalWorker staying;
  LocalWorker leaving;
  const Model model = open_on_workers({&staying, &leaving}, {.reconnect_seconds = 0});
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&, i] {
      Context context = must(Context::create(model, small));
      for (std::size_t done = 0; done < tokens.size(); ++done) {
        if (i == 0 && done == 10) {
          leaving.accepts = false;
          leaving.cut_at_the_clients();
        }
        EXPECT_TRUE(continues(context, done, done + 1));
      }
    });
  }
}

}  // namespace
}  // namespace keel::test
