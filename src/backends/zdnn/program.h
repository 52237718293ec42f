#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/zdnn/product.h"

namespace keel::zdnn {

/// The accelerator multiplies by whole rows of weights, and takes F16 activations in place of their cast.
Support support_for(const Graph& graph, const Limits& limits);

class Program final : public backend::Program {
 public:
  static Result<std::unique_ptr<Program>> create(const Api& api, ZeroBiases& biases, const Graph& graph,
                                                 std::span<const backend::Region> parameters,
                                                 std::span<const backend::Region> outputs);
  Program(const Api& api, Graph graph)
      : graph_(std::move(graph)), homes_(graph_.nodes().size()), scratch_(api) {}

  std::size_t workspace_bytes() const override { return results_bytes_ + sizes_.total(); }
  Status run(backend::Region workspace, std::span<const std::int64_t> live);
  /// Whether the last run had values that the accelerator could not take.
  bool redid_on_host() const { return scratch_.redid_on_host; }

 private:
  /// Of a value that owns its memory. Without a storage it is in the workspace.
  struct Home {
    backend::HostStorage* storage = nullptr;
    Weight* tiled = nullptr;  ///< The same storage, if it is one.
    std::size_t offset = 0;
  };
  struct Step {
    Value result;
    std::optional<Product> product;  ///< None if the weight was not allocated for a matmul.
  };

  Status add_step(Value result, const Limits& limits, ZeroBiases& biases);
  Status run(Step& step, std::byte* workspace, std::span<const std::int64_t> live);
  Result<HostBuffer> readable(Value root, std::byte* workspace) const;
  Result<std::byte*> writable(Value root, std::byte* workspace) const;

  Graph graph_;
  std::vector<Home> homes_;  ///< By node.
  std::vector<Step> steps_;
  std::size_t results_bytes_ = 0;
  ScratchSizes sizes_;
  Scratch scratch_;
};

}  // namespace keel::zdnn
