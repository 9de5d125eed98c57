#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "transforms/pipeline.h"

namespace batchtree {

/// The steps of a batch's fields. A reader runs the ops that lead them, and the pass runs the rest.
struct Finish {
  struct Field {
    Key key;
    /// As `LoaderStats` spells it.
    std::string name;
    Pipeline pipeline;
    /// Of the fields that its ops add to the batch.
    std::vector<Key> mask_keys;
    /// Of a batch of it, if the reader's leaf may have none.
    Format format;
  };

  /// `position` keys the field's draws. Unless `batched`, its steps see one sample.
  void add(const Key& key, const Transform& transform, std::uint64_t position, bool batched = true,
           Format format = Format::unspecified);

  std::vector<Field> fields;
  bool has_masks = false;
};

}  // namespace batchtree
