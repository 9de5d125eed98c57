#include "batchtree/dict/spec.h"

#include <fmt/ranges.h>

#include <map>

#include "core/fail.h"

namespace batchtree {
namespace {

/// Checks one attribute, the dtype or the format, of one field after another.
template <class Attribute>
class Matcher {
 public:
  Matcher(std::string_view what, std::vector<std::string>& failures) : what_(what), failures_(&failures) {}

  void check(const Key& key, Attribute wanted, Attribute found) {
    if (wanted == Attribute::any) return;
    if (!is_wildcard(wanted)) {
      if (found == wanted) return;
      failures_->push_back(
          fmt::format("{} should have {} {} but has {}", to_string(key), what_, name(wanted), name(found)));
      return;
    }
    const auto& [first_key, first_found] = firsts_.try_emplace(wanted, key, found).first->second;
    if (found == first_found) return;
    failures_->push_back(fmt::format("{} and {} share {} {} but have {} and {}", to_string(first_key),
                                     to_string(key), what_, name(wanted), name(first_found), name(found)));
  }

 private:
  std::string_view what_;
  std::vector<std::string>* failures_;
  std::map<Attribute, std::pair<Key, Attribute>> firsts_;
};

bool matches(const Shape& wanted, const Shape& found) {
  return std::ranges::equal(wanted, found,
                            [](std::int64_t size, std::int64_t has) { return size == -1 || size == has; });
}

}  // namespace

void Spec::check(const TensorDict& dict) const {
  std::vector<std::string> failures;
  bool lacks_a_key = false;
  Matcher<DType> dtypes("dtype", failures);
  Matcher<Format> formats("format", failures);
  for (const auto& [key, field] : fields_) {
    const auto* leaf = std::get_if<Leaf>(dict.find(key));
    if (leaf == nullptr) {
      lacks_a_key = lacks_a_key || !dict.contains(key);
      failures.push_back(to_string(key) + (dict.contains(key) ? " is a nested dict" : " is missing"));
      continue;
    }
    const Guest* guest = leaf->guest();
    if (const std::optional<DType> dtype = leaf->dtype()) {
      dtypes.check(key, field.dtype, *dtype);
    } else if (field.dtype != DType::any) {
      failures.push_back(fmt::format("{} should have dtype {} but is {}", to_string(key), name(field.dtype),
                                     guest->description()));
    }
    formats.check(key, field.format, guest != nullptr ? Format::unspecified : leaf->tensor().format());
    if (field.shape && !matches(*field.shape, leaf->shape())) {
      failures.push_back(fmt::format("{} should have shape {} but has {}", to_string(key),
                                     to_string(*field.shape), to_string(leaf->shape())));
    }
  }
  if (lacks_a_key) fail<MissingKeyError>("Spec: {}", fmt::join(failures, "; "));
  if (!failures.empty()) fail<SpecError>("Spec: {}", fmt::join(failures, "; "));
}

}  // namespace batchtree
