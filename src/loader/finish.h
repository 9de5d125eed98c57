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
    /// The key as `LoaderStats` spells it.
    std::string name;
    Pipeline pipeline;
    /// The keys of the fields that this field's ops add to the batch.
    std::vector<Key> mask_keys;
    /// The format of a batch of the field, for a reader whose leaves may have none.
    Format format;
  };

  /// `position` keys the field's draws. Unless `batched`, its steps see one sample.
  void add(const Key& key, const Transform& transform, std::uint64_t position, bool batched = true,
           Format format = Format::unspecified);

  std::vector<Field> fields;
  bool has_masks = false;
};

}  // namespace batchtree
