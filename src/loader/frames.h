#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "batchtree/loader/data_view.h"
#include "loader/part.h"

namespace batchtree {

/// Which rows each field takes of a window that has offsets or padding.
struct Frames {
  /// The most offsets that a field may have, and the greatest length of a padded window.
  static constexpr std::int64_t kMost = std::int64_t{1} << 20;
  /// This limit keeps the difference of any two offsets within 64 bits.
  static constexpr std::int64_t kFarthest = std::int64_t{1} << 61;

  struct Field {
    /// Where its offsets are among the window's.
    std::vector<std::int64_t> places;
    /// If false, the field is the row at offset 0.
    bool has_axis = false;
    /// The key of the mask that tells the field's padding. Where one key covers several fields, only the
    /// first has it.
    std::optional<Key> mask{};

    bool operator==(const Field&) const = default;
  };

  /// Throws for a key that `part` lacks, for a field that is given twice, and for a mask's key that is taken.
  Frames(const Part& part, std::span<const FieldOffsets> given, bool pads);
  /// Takes every field at the offsets from 0 up to `length`, with padding.
  static Frames padded(const Part& part, std::int64_t length);

  bool operator==(const Frames& other) const { return offsets == other.offsets && fields == other.fields; }

  /// The offsets of all the fields and 0, sorted and without repeats. A window has a place for each.
  std::vector<std::int64_t> offsets{0};
  std::vector<Field> fields;
  /// The part's structure, with one batch axis at every level, since the fields have no other in common.
  TensorDict structure;
};

}  // namespace batchtree
