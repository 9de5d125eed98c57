#pragma once

#include <cstdint>

#include "bindings/arrays/leaves.h"

/// Leaves whose work is done by their own framework, through the adapters in `batchtree._arrays.guests`.
namespace batchtree::python {

enum class Standing : std::uint8_t {
  /// A torch tensor that the library may well be able to view.
  unexamined,
  settled,
  /// The array is settled, and DLPack cannot describe it. Asking again would cost an exception.
  opaque,
};

/// The guest remembers `format`, in case the array is viewed later.
Leaf guest_leaf(nb::handle array, Kind kind, Standing standing, Format format = Format::unspecified);

// The leaf must be a guest.
bool is_unexamined(const Leaf& leaf);
void settle(const Leaf& leaf);
Format format_of_guest(const Leaf& leaf);

bool is_non_tensor(nb::handle object);

/// Returns torch's name for the device.
nb::str device_name(const Device& device);

}  // namespace batchtree::python
