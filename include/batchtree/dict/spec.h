#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

/// The requirements for one field.
struct Field {
  DType dtype = DType::any;
  Format format = Format::any;
  /// The whole shape, with its batch axes. A size of -1 matches any size.
  std::optional<Shape> shape{};
};

/// Requirements for named fields. Fields that share a numbered wildcard must agree on it, and the wildcards
/// of dtypes are independent of those of formats. Fields that the spec does not name may be anything.
class Spec {
 public:
  Spec(std::initializer_list<std::pair<Key, Field>> fields) : fields_(fields) {}
  explicit Spec(std::vector<std::pair<Key, Field>> fields) : fields_(std::move(fields)) {}

  const std::vector<std::pair<Key, Field>>& fields() const noexcept { return fields_; }

  /// Throws one error that names every field that fails: `MissingKeyError` if any is absent, else
  /// `SpecError`.
  void check(const TensorDict& dict) const;

 private:
  std::vector<std::pair<Key, Field>> fields_;
};

}  // namespace batchtree
