#include "models/settings.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/errors.h"

namespace keel::models {

void Settings::fail(Status failure) {
  if (status_.ok()) status_ = std::move(failure);
}

template <class T>
T Settings::take(const Result<T>& result, const T& harmless) {
  fail(result.status());
  return status_.ok() ? *result : harmless;
}

std::string Settings::describe(std::string_view key) const {
  const formats::MetadataValue* value = metadata_.find(full(key));
  if (value == nullptr) return full(key) + " is absent";
  if (value->is_array()) return full(key) + " is a list";
  const std::string shown = std::visit([](const auto& x) { return fmt::format("{}", x); }, value->element(0));
  return full(key) + " is " + printable(shown);
}

void Settings::require(bool sensible, std::string_view key, std::string_view rule) {
  if (sensible) return;
  fail(error(StatusCode::kBadData, "{}, and {}. Download or convert the model again.", describe(key), rule));
}

void Settings::refuse(bool used, std::string_view key, std::string_view feature) {
  if (!used) return;
  fail(error(StatusCode::kUnsupported,
             "unsupported model: {}, and Keel does not implement {}. Choose another model.", describe(key),
             feature));
}

std::int64_t Settings::count(std::string_view key, std::optional<std::int64_t> fallback) {
  std::int64_t number = 0;
  if (const formats::MetadataValue* value = metadata_.find(full(key));
      value != nullptr && value->is_array()) {
    const auto per_layer = take(metadata_.integers(full(key)), {});
    refuse(std::adjacent_find(per_layer.begin(), per_layer.end(), std::not_equal_to()) != per_layer.end(),
           key, "layers of different sizes");
    if (!per_layer.empty()) number = per_layer.front();
  } else {
    number = take(metadata_.integer(full(key), fallback), std::int64_t{1});
  }
  require(number >= 1 && number <= kMaxCount, key, "must be from 1 to 2^30");
  return status_.ok() ? number : 1;
}

float Settings::positive(std::string_view key, std::optional<double> fallback) {
  const auto number = static_cast<float>(take(metadata_.real(full(key), fallback), 1.0));
  require(std::isnormal(number) && number > 0, key, "must be a finite number above 0");
  return status_.ok() ? number : 1;
}

float Settings::nonzero(std::string_view key, double unset) {
  const double given = take(metadata_.real(full(key), 0), 1.0);
  if (given == 0) return static_cast<float>(unset);
  require(std::isnormal(static_cast<float>(given)), key, "must be a finite number");
  return status_.ok() ? static_cast<float>(given) : 1;
}

bool Settings::flag(std::string_view key, bool fallback) {
  return take(metadata_.boolean(full(key), fallback), fallback);
}

std::string_view Settings::text(std::string_view key, std::string_view fallback) {
  return take(metadata_.string(full(key), fallback), fallback);
}

std::vector<float> Settings::positives(std::string_view key, std::int64_t size) {
  std::vector<float> numbers = take(metadata_.reals(full(key)), {});
  const auto is_positive = [](float number) { return std::isnormal(number) && number > 0; };
  require(std::ssize(numbers) == size && std::ranges::all_of(numbers, is_positive), key,
          fmt::format("must hold {} finite numbers above 0", size));
  return numbers;
}

std::span<const std::string> Settings::texts(std::string_view key) {
  return has(key) ? take(metadata_.strings(full(key)), {}) : std::span<const std::string>();
}

std::vector<bool> Settings::flags(std::string_view key) {
  const formats::MetadataValue* list = metadata_.find(full(key));
  std::vector<bool> values;
  for (std::size_t i = 0; list != nullptr && list->is_array() && i < list->size(); ++i) {
    const formats::MetadataValue::Element element = list->element(i);
    require(std::holds_alternative<bool>(element), key, "must hold true and false only");
    values.push_back(element == formats::MetadataValue::Element(true));
  }
  return values;
}

}  // namespace keel::models
