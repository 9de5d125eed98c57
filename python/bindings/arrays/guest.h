#pragma once

#include <cstdint>

#include "bindings/arrays/leaves.h"

/// Leaves whose work is done by their own framework, through the adapters in `batchtree._arrays.guests`.
namespace batchtree::python {

enum class Standing : std::uint8_t {
  /// A torch tensor that the library may well be able to view.
  unexamined,
  settled,
  /// Settled, and DLPack cannot describe it. Asking costs an exception.
  opaque,
};

/// `format` waits for the day that the array is viewed.
Leaf guest_leaf(nb::handle array, Kind kind, Standing standing, Format format = Format::unspecified);

// For a guest.
bool is_unexamined(const Leaf& leaf);
void settle(const Leaf& leaf);
Format format_of_guest(const Leaf& leaf);

bool is_non_tensor(nb::handle object);

/// As torch names it.
nb::str device_name(const Device& device);

}  // namespace batchtree::python
