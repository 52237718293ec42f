// Real jobs under mpirun, on this machine.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <map>
#include <thread>

#include "base/errors.h"
#include "support/cli_fixture.h"
#include "support/paths.h"

namespace keel::test {
namespace {

constexpr std::string_view kSharedMemory = "--mca pml ob1 --mca btl self,vader";
constexpr std::string_view kTcp = "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo";

class Mpi : public CliTest {
 protected:
  Mpi() { write_model(model, spec); }

  /// One command for each rank.
  static Arguments job(const std::vector<Arguments>& ranks, std::string_view transport = kSharedMemory) {
    Arguments all = words(fmt::format("--allow-run-as-root --oversubscribe --bind-to none {}", transport));
    for (const Arguments& rank : ranks) {
      if (&rank != &ranks.front()) all.emplace_back(":");
      all.insert(all.end(), {"-n", "1", program_path()});
      all.insert(all.end(), rank.begin(), rank.end());
    }
    return all;
  }
  static Launch mpirun() {
    // Open MPI leaks, and unloads the code that would say so. hwloc's plug-ins would open every OpenCL
    // driver.
    return {.program = KEEL_MPIRUN,
            .environment = {{"ASAN_OPTIONS", "detect_leaks=0"}, {"HWLOC_PLUGINS_PATH", ""}}};
  }
  static Outcome run_job(const std::vector<Arguments>& ranks, std::string_view transport = kSharedMemory) {
    return keel(job(ranks, transport), mpirun());
  }
  Arguments rank(std::string_view line, const Arguments& more = {}) const {
    Arguments arguments = on_model(line, more);
    arguments.insert(arguments.end(), {"-sm", "tensor", "-t", "1"});
    return arguments;
  }

  /// A job that is in the middle of a text without end.
  std::unique_ptr<Process> start_endless_job(std::string_view flags = "--rpc-timeout 60") const {
    const Arguments endless = rank(fmt::format("run -p x -c 1000000 -ub 4 --ignore-eos {}", flags));
    auto process = std::make_unique<Process>(job({endless, endless, endless}), mpirun());
    if (!process->read_output()) throw std::runtime_error(process->errors_so_far());
    return process;
  }

  /// The living processes that run this test's model, by rank.
  std::map<int, pid_t> living_ranks() const {
    std::map<int, pid_t> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      const Result<std::string> command = read_file(entry.path() / "cmdline", 1 << 20);
      if (!command.ok() || !command->starts_with(program_path()) || !contains(*command, model)) continue;
      constexpr std::string_view kVariable = "OMPI_COMM_WORLD_RANK=";
      const Result<std::string> variables = read_file(entry.path() / "environ", 1 << 20);
      if (!variables.ok() || !contains(*variables, kVariable)) continue;
      found[std::stoi(variables->substr(variables->find(kVariable) + kVariable.size()))] =
          std::stoi(entry.path().filename());
    }
    return found;
  }
  bool all_ranks_end() const {
    for (int tries = 0; tries < 1000 && !living_ranks().empty(); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return living_ranks().empty();
  }

  ModelSpec spec{.type = DType::kQ4_0, .hidden_size = 192, .ffn_size = 320, .heads = 6, .kv_heads = 2};
};

TEST_F(Mpi, GeneratedControlCharactersReachAPipeButNoTerminal) {
  const Arguments escapes = rank("run -p x -n 2 -l 27+100");
  EXPECT_EQ(run_job({escapes, escapes}).out, "\x1B\x1B");

  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK));
  std::array<char, 256> text{};
  ASSERT_EQ(unlockpt(terminal.get()) + ptsname_r(terminal.get(), text.data(), text.size()), 0);
  Launch launch = mpirun();
  launch.output_path = text.data();
  ASSERT_TRUE(exits_with(keel(job({escapes, escapes}), launch), 0));
  const ssize_t size = read(terminal.get(), text.data(), text.size());
  ASSERT_GT(size, 2);
  EXPECT_FALSE(contains({text.data(), static_cast<std::size_t>(size)}, "\x1B"));
}

TEST_F(Mpi, GivesTheBitsOfTheSameSplitInOneProcess) {
  const std::string prompt = "-p " + std::string(70, 'q') + "_long_enough_for_sums_in_two_steps -ub 64";
  const std::string out = folder / "job.npy";
  for (const auto& [shares, transport] :
       {std::pair{"1,1", kSharedMemory}, {"3,1,2", kTcp}, {"0,1,1", kSharedMemory}}) {
    const std::size_t count = split(shares, ',').size();
    logits(prompt + " -sm tensor -ts",
           {shares, "--device", join(std::vector<std::string>(count, "cpu"), ",")});
    const Outcome outcome =
        run_job(std::vector(count, rank("logits " + prompt, {"-ts", shares, "--out", out})), transport);
    EXPECT_TRUE(exits_with(outcome, 0));
    EXPECT_TRUE(contents_of(out) == contents_of(folder / "logits.npy")) << shares;
    std::filesystem::remove(out);
  }
}

TEST_F(Mpi, SamplesOneTextAndOnlyTheFirstRankSpeaks) {
  const std::string prompt = folder.write("prompt.txt", "Once upon");
  const Arguments unseeded = rank("run -n 40 --ignore-eos --temp 2 -f", {prompt});
  const Outcome outcome = run_job({unseeded, unseeded}, kTcp);
  ASSERT_TRUE(exits_with(outcome, 0, {"seed: "}));
  EXPECT_EQ(outcome.err.find("seed: "), outcome.err.rfind("seed: "));
  const std::string seed(trim(outcome.err.substr(outcome.err.find("seed: ") + 6)));
  EXPECT_EQ(outcome.out,
            output_of(rank("run -n 40 --ignore-eos --temp 2 --device cpu,cpu -f", {prompt, "--seed", seed})));
}

TEST_F(Mpi, VerifiesDraftsAndKeepsTheText) {
  spec = spec_of_kind("hybrid");
  spec.has_prediction_head = spec.favours_letters = true;
  write_model(model, spec);
  const std::string run = "run -p ABAB -n 60 -c 256 --seed 3 --ignore-eos -ts 1,1 ";
  const std::string plain = output_of(rank(run + "--device cpu,cpu --spec-type none"));
  for (const Arguments& flags : {Arguments(), {"--spec-type", "draft-mtp"}, {"-md", model}}) {
    const Arguments each = rank(run + "--no-spec-adaptive", flags);
    const Outcome outcome = run_job({each, each});
    EXPECT_TRUE(exits_with(outcome, 0, {"drafted: "}));
    EXPECT_FALSE(contains(outcome.err, " 0 accepted")) << outcome.err;
    EXPECT_EQ(outcome.out, plain);
  }
}

TEST_F(Mpi, BenchmarksOnMixedDevicesAndGoesOnAfterARowThatOneRankFails) {
  const std::string line = "bench -p 8 -n 0 -d 0,60000,4 -ub 8 -r 1 -ts 1/1 -o json --device";
  const Outcome outcome = run_job({rank(line, {"hostile"}), rank(line, {"cpu:memory=4M"})});
  EXPECT_TRUE(exits_with(outcome, 1, {"rank 1 (", "out of memory", "1 of 3 tests failed"}));
  const Json rows = must(Json::parse(outcome.out, "the output"));
  EXPECT_GT(rows.elements().at(2)["avg_ns"].integer(), 0);
}

TEST_F(Mpi, ShrinksTheContextToWhatEveryRankHolds) {
  spec.context_length = 60000;
  write_model(model, spec);
  const std::string line = "run -p x -n 2 -ub 4 -ts 1,1 --device";
  EXPECT_TRUE(exits_with(run_job({rank(line, {"cpu"}), rank(line, {"cpu:memory=4M"})}), 0,
                         {"shrinking the context", "rank 1 ("}));
}

TEST_F(Mpi, NamesTheRankThatDiffers) {
  const Arguments usual = rank("run -p x -n 2");
  EXPECT_TRUE(exits_with(run_job({usual, rank("run -p x -n 3"), usual}), 1,
                         {"rank 1 (", "differs in --predict", "'3'"}));
  Arguments other = usual;
  spec.seed = 2;
  other[2] = write_model(folder / "other.gguf", spec);
  EXPECT_TRUE(exits_with(run_job({other, usual, usual}), 1, {"rank 0 (", "differs in the model's weights"}));
  const Arguments unsplit = on_model("run -p x");
  EXPECT_TRUE(exits_with(run_job({unsplit, unsplit}), 1, {"-sm tensor"}));
}

TEST_F(Mpi, NamesARankThatWouldTokenizeOrSweepDifferently) {
  const Arguments usual = rank("run -n 2 -p", {"tea ate tea eat"});
  ModelDraft changed = generate_model(spec);
  changed.metadata.set("tokenizer.ggml.add_eos_token", true);
  Arguments other = usual;
  other[2] = changed.write(folder / "other.gguf");
  EXPECT_TRUE(exits_with(run_job({usual, other}), 1, {"rank 1 (", "differs in the model's tokenizer"}));
  EXPECT_TRUE(exits_with(run_job({rank("bench --device cpu,cpu"), rank("bench -t 1")}), 1,
                         {"rank 1 (", "numbers of models"}));
}

TEST_F(Mpi, GivesUpOnARankThatNeverJoins) {
  Arguments arguments = job({rank("run -p x --rpc-timeout 0.5")});
  arguments.insert(arguments.end(), {":", "-n", "1", "sleep", "600"});
  EXPECT_TRUE(exits_with(keel(arguments, mpirun()), 1, {"has not joined within 4 s"}));
}

TEST_F(Mpi, EndsWithTheCauseOfARankThatFails) {
  const Arguments usual = rank("run -p x -n 20 --ignore-eos -ts 1,1");
  Arguments lost = usual;
  lost[2] = folder / "absent.gguf";
  EXPECT_TRUE(exits_with(run_job({usual, lost}), 1, {"rank 1 (", "absent.gguf"}));
  const auto with_device = [&](const std::string& device) {
    return rank("run -p x -n 20 --ignore-eos -ts 1,1 --device", {device});
  };
  EXPECT_TRUE(exits_with(run_job({usual, with_device("hostile:fail_allocation=3")}), 1,
                         {"rank 1 (", "cannot allocate"}));
  EXPECT_TRUE(
      exits_with(run_job({usual, with_device("hostile:fail_command=90")}), 1, {"rank 1 (", "hostile"}));
  EXPECT_TRUE(exits_with(run_job({usual, with_device("cpu:speed=9")}), 2, {"rank 1: ", "unknown option"}));
  EXPECT_TRUE(all_ranks_end());
}

TEST_F(Mpi, EndsWhenARankIsKilled) {
  const auto process = start_endless_job();
  kill(living_ranks().at(1), SIGKILL);
  EXPECT_TRUE(exits_with(process->wait(), 128 + SIGKILL, {"rank 1"}));
  EXPECT_TRUE(all_ranks_end());
}

TEST_F(Mpi, EndsWhenARankFallsSilent) {
  const auto process = start_endless_job("--rpc-timeout 5");
  kill(living_ranks().at(2), SIGSTOP);
  EXPECT_TRUE(exits_with(process->wait(), 1, {"rank 2 has been silent for 5 s", "or raise --rpc-timeout."}));
  EXPECT_TRUE(all_ranks_end());
}

TEST_F(Mpi, WaitsForARankThatIsOnlySlow) {
  const std::string pipe = folder / "prompt";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const Arguments reading = rank("run -n 2 --rpc-timeout 5 -f", {pipe});
  Process process(job({reading, reading}), mpirun());
  {
    std::ofstream prompt(pipe);
    std::this_thread::sleep_for(std::chrono::seconds(8));
    prompt << "late";
  }
  EXPECT_TRUE(exits_with(process.wait(), 0));
}

TEST_F(Mpi, LeavesNoProcessAfterCtrlC) {
  const auto process = start_endless_job();
  EXPECT_EQ(living_ranks().size(), 3);
  process->send(SIGINT);
  EXPECT_NE(process->wait().status, 0);
  EXPECT_TRUE(all_ranks_end());
}

}  // namespace
}  // namespace keel::test
