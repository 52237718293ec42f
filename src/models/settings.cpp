#include "models/settings.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"

namespace keel::models {
namespace {

using formats::MetadataValue;

bool is_among(const MetadataValue::Element& element, std::string_view values) {
  return std::ranges::any_of(split(values, ' '), [&](std::string_view listed) {
    const auto equals = [&]<class T>(const T& value) {
      if constexpr (std::is_arithmetic_v<T>) {
        return parse_number<double>(listed) == static_cast<double>(value);
      } else {
        return listed == value;
      }
    };
    return std::visit(equals, element);
  });
}

bool is_inert(const MetadataValue& value, const InertKey& key) {
  for (std::size_t i = 0; !key.values.empty() && i < value.size(); ++i) {
    if (!is_among(value.element(i), key.values)) return false;
  }
  return true;
}

bool stands_for(const InertKey& inert, std::string_view key) {
  return inert.name.ends_with('.') ? key.starts_with(inert.name) : key == inert.name;
}

}  // namespace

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
  const std::string name = printable(full(key));
  if (value == nullptr) return name + " is absent";
  if (value->is_array()) return name + " is a list";
  const std::string shown = std::visit([](const auto& x) { return fmt::format("{}", x); }, value->element(0));
  return name + " is " + printable(shown);
}

void Settings::require(bool sensible, std::string_view key, std::string_view rule) {
  if (sensible) return;
  fail(error(StatusCode::kBadData, "{}, and {}. {}", describe(key), rule, formats::kUseAnotherConversion));
}

void Settings::refuse(bool used, std::string_view key, std::string_view feature) {
  if (!used) return;
  fail(error(StatusCode::kUnsupported,
             "unsupported model: {}, and Keel does not implement {}. Choose another model.", describe(key),
             feature));
}

void Settings::refuse_unless_inert(std::span<const InertKey> keys) {
  for (const auto& [name, value] : metadata_.entries()) {
    if (!name.starts_with(prefix_) || read_.contains(name)) continue;
    const std::string_view key = std::string_view(name).substr(prefix_.size());
    const auto listed =
        std::ranges::find_if(keys, [&](const InertKey& each) { return stands_for(each, key); });
    if (listed == keys.end()) continue;
    read(key);
    refuse(!is_inert(value, *listed), key, listed->feature);
  }
}

void Settings::refuse_unread(std::string_view group, std::span<const InertKey> inert) {
  refuse_unless_inert(inert);
  const std::string start = full(group);
  for (const auto& [name, value] : metadata_.entries()) {
    if (!status_.ok() || !name.starts_with(start) || read_.contains(name)) continue;
    fail(error(StatusCode::kUnsupported,
               "unsupported model: {}. Keel does not apply that setting to this architecture, and leaving it "
               "out could change the answer. Choose another model.",
               describe(std::string_view(name).substr(prefix_.size())))
             .with_cause(prefix_.empty() ? Cause::kNone : Cause::kUnreadKey));
  }
}

std::int64_t Settings::count_or(std::string_view key, std::int64_t unset) {
  return nonzero(key, 0) == 0 ? unset : count(key);
}

std::int64_t Settings::count(std::string_view key, std::optional<std::int64_t> fallback) {
  std::int64_t number = 0;
  if (const formats::MetadataValue* value = metadata_.find(full(key));
      value != nullptr && value->is_array()) {
    const auto per_layer = take(metadata_.integers(read(key)), {});
    refuse(std::adjacent_find(per_layer.begin(), per_layer.end(), std::not_equal_to()) != per_layer.end(),
           key, "layers of different sizes");
    if (!per_layer.empty()) number = per_layer.front();
  } else {
    number = take(metadata_.integer(read(key), fallback), std::int64_t{1});
  }
  require(number >= 1 && number <= kMaxCount, key, "must be from 1 to 2^30");
  return status_.ok() ? number : 1;
}

std::int64_t Settings::count_up_to(std::string_view key, std::int64_t most,
                                   std::optional<std::int64_t> fallback) {
  const std::int64_t number = count(key, fallback);
  require(number <= most, key, fmt::format("must be at most {}", most));
  return status_.ok() ? number : 1;
}

std::vector<std::int64_t> Settings::integers(std::string_view key, std::int64_t most) {
  const MetadataValue* list = metadata_.find(read(key));
  std::vector<std::int64_t> numbers;
  const auto whole = []<class T>(const T& value) -> std::int64_t {
    if constexpr (std::is_same_v<T, double>) {
      return value >= 0 && value < 0x1p53 && value == std::floor(value) ? static_cast<std::int64_t>(value)
                                                                        : -1;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<std::int64_t>(value);
    } else {
      return -1;
    }
  };
  for (std::size_t i = 0; list != nullptr && i < list->size(); ++i)
    numbers.push_back(std::visit(whole, list->element(i)));
  const auto fits = [=](std::int64_t number) { return number >= 0 && number <= most; };
  require(std::ranges::all_of(numbers, fits), key, fmt::format("must hold whole numbers from 0 to {}", most));
  return status_.ok() ? numbers : std::vector<std::int64_t>();
}

std::vector<std::int64_t> Settings::counts(std::string_view key, std::size_t layers,
                                           std::optional<std::int64_t> fallback) {
  std::vector<std::int64_t> numbers = has(key) ? integers(key) : std::vector{count(key, fallback)};
  require(numbers.size() == 1 || numbers.size() == layers, key, "must have an entry for each layer");
  numbers.resize(layers, status_.ok() ? numbers.front() : 1);
  return numbers;
}

float Settings::positive(std::string_view key, std::optional<double> fallback) {
  const auto number = static_cast<float>(take(metadata_.real(read(key), fallback), 1.0));
  require(std::isnormal(number) && number > 0, key, "must be a finite number above 0");
  return status_.ok() ? number : 1;
}

float Settings::nonzero(std::string_view key, double unset) {
  const double given = take(metadata_.real(read(key), 0), 1.0);
  if (given == 0) return static_cast<float>(unset);
  require(std::isnormal(static_cast<float>(given)), key, "must be a finite number");
  return status_.ok() ? static_cast<float>(given) : 1;
}

bool Settings::flag(std::string_view key, bool fallback) {
  return take(metadata_.boolean(read(key), fallback), fallback);
}

std::string_view Settings::text(std::string_view key, std::string_view fallback) {
  return take(metadata_.string(read(key), fallback), fallback);
}

std::vector<float> Settings::positives(std::string_view key, std::int64_t size) {
  std::vector<float> numbers = take(metadata_.reals(read(key)), {});
  const auto is_positive = [](float number) { return std::isnormal(number) && number > 0; };
  require(std::ssize(numbers) == size && std::ranges::all_of(numbers, is_positive), key,
          fmt::format("must hold {} finite numbers above 0", size));
  return numbers;
}

std::span<const std::string> Settings::texts(std::string_view key) {
  return has(key) ? take(metadata_.strings(read(key)), {}) : std::span<const std::string>();
}

std::vector<bool> Settings::flags(std::string_view key) {
  const formats::MetadataValue* list = metadata_.find(full(key));
  return list != nullptr && list->is_array() ? take(metadata_.booleans(read(key)), {}) : std::vector<bool>();
}

}  // namespace keel::models
