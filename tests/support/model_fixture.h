#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "models/model.h"
#include "models/open.h"
#include "os/files.h"
#include "support/model_generator.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"
#include "tensor/codecs.h"

namespace keel::models {

class ModelFixture : public ::testing::Test {
 protected:
  static Result<Model> load_model(const std::string& path) {
    KEEL_ASSIGN(formats::ModelFile file, open_model(path));
    return Model::create(std::move(file));
  }

  static std::string contents(const std::string& path) { return test::must(read_file(path, 1 << 26)); }

  static std::vector<float> weight_values(const Model& model, std::string_view name) {
    const Graph graph = test::must(model.graph({}));
    for (const Node& node : graph.nodes()) {
      if (node.op != Op::kWeight || node.name != name) continue;
      std::vector<float> values(static_cast<std::size_t>(node.type.shape.element_count()));
      dequantize(node.type.dtype, test::must(model.weight(node)).data(), values);
      return values;
    }
    throw std::runtime_error("the graph has no weight " + std::string(name));
  }

  test::TempDir dir;
};

}  // namespace keel::models
