#pragma once

#include <cstdint>
#include <optional>

#include "batchtree/dict/ragged.h"
#include "bindings/base/interpreter.h"

/// These functions convert between Python's arrays and the library's leaves.
namespace batchtree::python {

/// What a leaf goes back to Python as.
enum class Kind : std::uint8_t {
  batchtree,
  numpy,
  /// NumPy whose bfloat16 came from ml_dtypes, and so may go back as that.
  numpy_with_bfloat16,
  torch,
  jax,
  /// Something without a shape that a step returned, such as a list of strings.
  sequence,
  /// A `NonTensorData` or a `NonTensorStack`.
  non_tensor,
  // The kinds of dict/time_kinds.h lie here. They go back as NumPy's times, whatever the framework.
  /// The `Ragged` has the kind of its rows.
  ragged = Ragged::kLeafKind,
};

inline Kind kind_of(const Leaf& leaf) { return static_cast<Kind>(leaf.origin().kind); }

/// Returns nothing for None.
std::optional<Kind> to_framework(nb::handle name);
nb::object framework_name(std::optional<Kind> framework);

/// Returns nothing unless the object is an array of one of the frameworks.
std::optional<Kind> array_kind(nb::handle object);

/// An array is kept as it is, without a copy. Numbers, lists and the like first become torch tensors if
/// `beside_torch`, and NumPy arrays otherwise. Throws `DTypeError` for what is not numeric.
Leaf to_leaf(nb::handle value, bool beside_torch = false);

/// Works like `to_leaf` for an array. A torch tensor stays a guest until `refresh` looks at it, which many
/// tensors never need.
Leaf to_stored_leaf(nb::handle array, Kind kind);

/// What is about to be done with a leaf.
enum class Use : std::uint8_t {
  view,
  read,
  write,
  /// torch is to do the work on its tensors.
  framework,
};

/// Brings the leaf up to date with what torch has done to its tensor or its memory since.
void refresh(Leaf& leaf, Use use = Use::read);

/// Whether a leaf that is no guest goes back as a torch tensor.
bool goes_to_torch(const Leaf& leaf);

/// Returns the same values, to go back as `framework` if one is given. They are shared where the framework
/// allows.
Leaf converted(Leaf leaf, std::optional<Kind> framework);

/// The leaf's object, which it remembers so that asking again gives the same one.
nb::object object_of(Leaf& leaf);

/// Works like `object_of` for a leaf that is about to be dropped.
nb::object give_object(const Leaf& leaf);

}  // namespace batchtree::python
