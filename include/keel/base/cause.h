#pragma once

#include <cstdint>

#include "keel/base/status.h"

namespace keel {

/// Why something failed, for the failures that a caller can tell apart or remedy.
///
/// The library's messages name no option of any program. A program looks at `Status::cause()`, and adds
/// its own name for the option with `Status::with_remedy()`.
///
/// Causes travel between workers and clients, so a value never changes its number. A newer worker may send
/// one that is not listed here.
enum class Cause : std::uint8_t {
  kNone = 0,

  // Models and requests.
  kNoLocalModel = 1,     ///< The path holds no model, which a download from the hub could remedy.
  kNoChatTemplate = 2,   ///< The model has no chat template, and the caller gave none.
  kPromptTooLong = 3,    ///< The prompt has more tokens than the context holds.
  kContextTooLarge = 4,  ///< The context does not fit in memory. The suggestion is a length that does.
  kUnreadKey = 23,  ///< The model has a setting that Keel does not apply. A `metadata` override can drop it.
  kNoPreTokenizer = 24,   ///< The model does not name its pre-tokenizer. A `metadata` override can name it.
  kLogitsNotFinite = 25,  ///< The weights are damaged, or their values overflow.
  kEmbeddingModel = 26,   ///< The model embeds or reranks, and was asked to generate.
  kNoPooling = 27,      ///< The model does not say how to make one vector of a text, and nor did the caller.
  kTextTooLong = 28,    ///< A text to embed has too many tokens, and the caller has not asked to cut it.
  kForeignTokens = 29,  ///< The token ids to embed come from another tokenizer than the model's.

  // Placement.
  kNotDeterministic = 5,          ///< `deterministic` is set, and a device is not deterministic.
  kTooManyShares = 6,             ///< There are more `shares` than devices.
  kOverrideDeviceUnused = 7,      ///< One of the `overrides` names a device that the model does not use.
  kAcceleratorLayersIgnored = 8,  ///< Only logged: `accelerator_layers` has no effect.
  kSharesIgnored = 9,             ///< Only logged: the `shares` have no effect.
  kOverridesIgnored = 10,         ///< Only logged: `cpu_expert_layers` and the `overrides` have no effect.

  // MPI jobs.
  kRanksNeedTensorSplit = 11,  ///< Several ranks were started for another kind of split.
  kRankTimedOut = 12,          ///< Another rank has been silent for longer than the timeout.

  // Using a worker.
  kNoWorker = 13,          ///< A remote device was asked for, and no worker was named.
  kConnectionClosed = 14,  ///< The worker closed the connection.
  kSecretMissing = 15,     ///< The worker has a secret, and the client has none.
  kQuotaExceeded = 16,     ///< The client wants more memory than the worker allows each client.
  kTooManyClients = 17,    ///< The worker already serves as many clients as it may.

  // Running a worker.
  kExposedWithoutSecret = 18,  ///< Other machines could reach the worker, and it has no secret.
  kSecretTooShort = 19,        ///< Other machines could reach the worker, and could guess its secret.
  kExposedGgmlWorker = 20,     ///< Other machines could reach a ggml worker, which cannot have a secret.
  kNotGgmlClient = 21,         ///< A client of a ggml worker speaks another protocol.
  kOtherGgmlVersion = 22,      ///< A client seems to speak another version of ggml's protocol.
};

}  // namespace keel
