#include "cli/output/remedies.h"

#include "base/errors.h"
#include "keel/base/cause.h"

namespace keel::cli {

Status with_flag(const Status& failure) noexcept {
  const auto add = [&](std::string_view remedy) { return failure.with_remedy(remedy); };
  // There is no default, so that the compiler asks for a row for each new cause.
  switch (failure.cause()) {
    case Cause::kNoLocalModel: return add(", or download a model with -hf OWNER/NAME");
    case Cause::kNoChatTemplate: return add(" (--chat-template-file)");
    case Cause::kUnreadKey:
      return add(", or, if you know that it is harmless, drop it with --override-kv KEY=none");
    case Cause::kNoPreTokenizer: return add(" (--override-kv tokenizer.ggml.pre=str:NAME)");
    case Cause::kEmbeddingModel: return add(". 'keel embed' and 'keel serve' run it");
    case Cause::kNoPooling: return add(" (--pooling)");
    case Cause::kTextTooLong: return add(" (--truncate)");
    case Cause::kContextTooLarge:
      return guarded([&] { return add(fmt::format(" (--ctx-size {})", failure.suggestion())); });

    case Cause::kNotDeterministic: return add(" (--deterministic)");
    case Cause::kTooManyShares: return add(" (-ts/--tensor-split, --device)");
    case Cause::kOverrideDeviceUnused: return add(" (-ot/--override-tensor, --device)");
    case Cause::kAcceleratorLayersIgnored: return failure.within("ignoring -ngl/--n-gpu-layers");
    case Cause::kSharesIgnored: return failure.within("ignoring -ts/--tensor-split");
    case Cause::kOverridesIgnored: return failure.within("ignoring -cmoe, -ncmoe and -ot");

    case Cause::kRanksNeedTensorSplit: return add(" (-sm tensor)");
    case Cause::kRankTimedOut: return add(", or raise --rpc-timeout");

    case Cause::kNoWorker: return add("; add some with --rpc HOST:PORT");
    case Cause::kSecretMissing: return add(", or give --token-file");
    case Cause::kQuotaExceeded: return add(" (--quota)");
    case Cause::kTooManyClients: return add(" (--max-clients)");

    case Cause::kExposedWithoutSecret:
      return add(
          ". Give --token-file FILE, which is made if it does not exist, or set KEEL_TOKEN. --insecure lets "
          "anyone in, unencrypted");
    case Cause::kSecretTooShort: return add(". --token-file with a new file makes a good one");
    case Cause::kExposedGgmlWorker: return add(". --insecure lets anyone in, unencrypted");
    case Cause::kNotGgmlClient: return add(". Keel's own clients need --protocol keel");
    case Cause::kOtherGgmlVersion: return add(" (--protocol)");

    case Cause::kNone:
    case Cause::kPromptTooLong:
    case Cause::kForeignTokens:
    case Cause::kLogitsNotFinite:
    case Cause::kConnectionClosed: break;
  }
  return failure;
}

}  // namespace keel::cli
