#pragma once

#include <optional>
#include <span>
#include <vector>

#include "bindings/base/interpreter.h"
#include "replay/step_store.h"

namespace batchtree::python {

/// Views a contiguous array on the host, or a number, until Python code next runs. Returns nothing for
/// anything that would take calling Python.
std::optional<Tensor> borrow_dense(nb::handle value);

/// Adds the usual step, a dict of plain arrays and numbers, without making a leaf for any of them.
class StepPacker {
 public:
  /// The store must have a layout, and must outlive the packer.
  explicit StepPacker(StepStore& store);

  /// Returns false, with nothing added, for a step that must go the general way, which also words the errors.
  bool try_add(nb::handle step) const;

 private:
  struct Entry {
    std::string name;
    nb::object key;
    /// A nested dict has no field.
    std::optional<std::size_t> field{};
    std::vector<Entry> entries{};
  };

  static std::vector<Entry> entries_of(const TensorDict& level, std::size_t& next_field);
  bool pack_level(std::span<const Entry> entries, nb::handle level, std::byte* out) const;
  bool pack_level(std::span<const Entry> entries, const TensorDict& level, std::byte* out) const;
  bool pack_value(std::size_t field, nb::handle value, std::byte* out) const;
  bool pack_tensor(std::size_t field, const Tensor& tensor, std::byte* out) const;

  StepStore& store_;
  const StepLayout& layout_;
  std::vector<Entry> entries_;
  /// For each field: its shape in one call, and where its values wait to be added.
  std::vector<Shape> shapes_;
  std::vector<std::int64_t> places_;
  std::int64_t nbytes_ = 0;
};

}  // namespace batchtree::python
