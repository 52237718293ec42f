// Fails each request for memory, and each call of NVIDIA's libraries, in turn.

#include "support/out_of_memory/sweep.h"

#include <cublas_v2.h>
#include <cuda.h>
#include <nccl.h>

#include <set>

#include "emulated/cuda/standin/control.h"
#include "keel/base/log.h"

namespace keel::test {
namespace {

class CudaSweep : public Sweep {
 protected:
  CudaSweep() {
    standin::reset({.multiprocessors = 1});
    pass_tokens = 12;
  }
  ~CudaSweep() override { set_log_sink({}); }

  static ModelOptions two_cards(SplitMode split) {
    ModelOptions options = on("cuda:0,cuda:1");
    options.threads = 1;
    options.split = split;
    options.recover = false;
    return options;
  }

  /// Fails every `stride`-th call of the functions with this in their name. A failure is reported, or logged
  /// if it harms nothing. Returns the functions whose failure was reported.
  std::set<std::string_view> fail_each(const ModelOptions& options, std::string_view name, int code,
                                       StatusCode reported, std::int64_t stride = 1) {
    const Journey::Outcome expected = undisturbed(model, options);
    std::set<std::string_view> functions;
    std::atomic<bool> logged = false;
    set_log_sink([&](LogLevel level, std::string_view) { logged = logged || level == LogLevel::kWarning; });
    for (std::int64_t number = 1;; number += stride) {
      logged = false;
      std::string_view failed;
      {
        Journey journey(model, options, pass_tokens);
        standin::fail_call(name, number, code);
        const Status status = journey.advance();
        failed = standin::stop_failing();
        SCOPED_TRACE(std::string(failed) + ", call " + std::to_string(number));
        if (status.ok()) {
          // A second try at selecting the card, before something is freed, needs no word.
          EXPECT_TRUE(failed.empty() || logged || failed.starts_with("cuCtxPush"));
        } else {
          EXPECT_TRUE(fails_with(status, reported, {"cuda"}));
          functions.insert(failed);
        }
        // A context whose NCCL has failed is beyond repair.
        if (reported != StatusCode::kUnavailable) {
          EXPECT_TRUE(is_ok(journey.advance()));
          EXPECT_TRUE(journey.outcome() == expected);
        }
      }
      EXPECT_EQ(standin::objects_alive(), 0) << failed << ", call " << number;
      EXPECT_EQ(standin::misuses(), "") << failed << ", call " << number;
      if (failed.empty() || HasFailure()) break;
    }
    set_log_sink({});
    return functions;
  }

  /// Wide enough that each of two ranks has a part of every layer.
  const std::string model = write_model(folder / "wide.gguf", {.type = DType::kF16,
                                                               .layers = 1,
                                                               .hidden_size = 64,
                                                               .ffn_size = 64,
                                                               .heads = 2,
                                                               .vocab_size = Journey::kVocabulary});
};

TEST_F(CudaSweep, EachResourceOfACard) {
  const ModelOptions options = two_cards(SplitMode::kTensor);
  for (const char* name :
       {"cuMemAlloc", "cuMemHostAlloc", "cuModule", "cuStreamCreate", "cuEventCreate", "CtxRetain"}) {
    EXPECT_FALSE(
        fail_each(options, name, CUDA_ERROR_OUT_OF_MEMORY, StatusCode::kOutOfMemory, kStride).empty())
        << name;
  }
  // A pass goes on without its graph.
  EXPECT_TRUE(
      fail_each(options, "cuGraphInstantiate", CUDA_ERROR_OUT_OF_MEMORY, StatusCode::kOutOfMemory, kStride)
          .empty());
  pass_tokens = 66;  // Enough for cuBLAS.
  EXPECT_EQ(fail_each(options, "cublasCreate", CUBLAS_STATUS_ALLOC_FAILED, StatusCode::kOutOfMemory).size(),
            1);
}

TEST_F(CudaSweep, EveryStatusIsChecked) {
  // As numbers, this is an error of both the driver and cuBLAS.
  static_assert(int{CUDA_ERROR_PROFILER_ALREADY_STARTED} == CUBLAS_STATUS_INVALID_VALUE);
  ModelOptions one_card = on("cuda");
  one_card.threads = 1;
  pass_tokens = 66;
  const std::size_t reported =
      fail_each(one_card, "cu", CUBLAS_STATUS_INVALID_VALUE, StatusCode::kInternal, kStride).size();
  EXPECT_GE(reported, kSanitized ? 10 : 24);
}

TEST_F(CudaSweep, EveryStatusBetweenCardsIsChecked) {
  EXPECT_EQ(
      fail_each(two_cards(SplitMode::kLayer), "Peer", CUDA_ERROR_INVALID_VALUE, StatusCode::kInternal).size(),
      3);
  const ModelOptions split = two_cards(SplitMode::kTensor);
  for (const char* name : {"ncclGroup", "ncclAllReduce"})
    EXPECT_FALSE(fail_each(split, name, ncclSystemError, StatusCode::kUnavailable).empty()) << name;
  EXPECT_FALSE(fail_each(split, "cuEventRecord", CUDA_ERROR_INVALID_VALUE, StatusCode::kInternal, 3 * kStride)
                   .empty());
}

TEST_F(CudaSweep, TheHostsMemory) {
  Course course{.shortage = Shortage::kFromThenOn, .resume_every = 64, .stride = 7};
  sweep(model, two_cards(SplitMode::kLayer), course);
  course.end = Journey::kPrompt;  // In a sum, NCCL would not say that it lacks memory.
  sweep(model, two_cards(SplitMode::kTensor), course);
  EXPECT_EQ(standin::objects_alive(), 0);
  EXPECT_EQ(standin::misuses(), "");
}

}  // namespace
}  // namespace keel::test
