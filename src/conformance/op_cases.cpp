#include "conformance/op_cases.h"

namespace keel::conformance {

std::vector<GraphCase> op_cases() {
  std::vector<GraphCase> cases;
  add_rowwise_cases(cases);
  add_matmul_cases(cases);
  add_indexing_cases(cases);
  add_attention_cases(cases);
  return cases;
}

std::vector<DType> numeric_types() {
  std::vector<DType> types;
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.dtype != DType::kI32) types.push_back(type.dtype);
  }
  return types;
}

std::string_view to_string(Form form) {
  if (form == Form::kPlain) return "plain";
  return form == Form::kSliced ? "sliced" : "permuted";
}

std::string to_string(const Sizes& sizes) {
  std::string text;
  for (const std::int64_t size : sizes) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

}  // namespace keel::conformance
