#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/flags/command_line.h"
#include "cli/flags/device_flags.h"
#include "formats/model_file.h"
#include "keel/engine/generator.h"

namespace keel::cli {

/// A model as -m or -hf names it.
struct ModelSource {
  std::string name;
  bool on_hub = false;
  std::vector<MetadataOverride> overrides;

  /// Fails with kInvalidArgument if the name cannot be one of its kind.
  static Result<ModelSource> parse(std::string_view name, bool on_hub);
  /// Declares -m and -hf, of which one must be given.
  void declare(CommandLine& line);
  void declare_optional(CommandLine& line);

  /// Downloads what is missing.
  Result<std::string> local_path() const;
  Result<formats::ModelFile> open_file() const;
  Result<Model> open(ModelOptions options) const;
};

/// Declares --offline and --hf-token.
void add_hub_options(CommandLine& line);

/// The value of -ctk or -ctv.
Result<DType> parse_cache_type(std::string_view text);

/// The options of a command that runs one model in one context.
class EngineFlags {
 public:
  /// `length_help` describes -c.
  void declare(CommandLine& line, std::string length_help, bool needs_model = true);

  const ModelSource& source() const { return source_; }
  /// -c, if given. 0 means the model's.
  std::optional<std::int32_t> length() const { return length_; }

  /// -ts, for a command that gives it to other ranks than the model's devices.
  std::vector<float> take_shares() { return std::exchange(model_.shares, {}); }

  /// See `ModelOptions::quick_start`.
  Result<Model> open_model(bool quick_start = false) const;
  /// For opening models in another way.
  Result<ModelOptions> model_options() const;
  /// The value of -c, or else the model's own context length.
  std::int32_t longest_prompt(const Model& model) const;
  /// Fails, with both sizes, if the tokens are more than -c or the model's own context holds.
  Status check_prompt(const Model& model, std::size_t tokens) const;
  /// The options with -b, -ub, -ctk and -ctv added.
  ContextOptions completed(ContextOptions options) const;
  Result<Context> create_context(const Model& model, const ContextOptions& options) const;
  Result<Generator> create_generator(const Model& model, const ContextOptions& options) const;
  /// In its place, on every rank of a job but the first. Returns when that one's generator is gone.
  Status follow_generator(const Model& model, const ContextOptions& options) const;

 private:
  ModelSource source_;
  ModelOptions model_;
  WorkerFlags workers_;
  bool applies_adapters_ = true;
  std::optional<std::int32_t> length_;
  std::optional<std::int32_t> batch_size_;
  std::int32_t pass_tokens_ = ContextOptions().pass_tokens;
  DType key_type_ = ContextOptions().key_type;
  DType value_type_ = ContextOptions().value_type;
};

/// The tokens as sequence 0, with logits wanted from number `first_with_logits` on.
std::vector<BatchItem> make_batch(std::span<const Token> tokens, std::size_t first_with_logits);

}  // namespace keel::cli
