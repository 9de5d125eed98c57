#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "batchtree/loader/data_view.h"

namespace batchtree {

struct MixtureOptions {
  /// The number of rows in an epoch. The default is the total length of the sources.
  std::optional<std::int64_t> num_samples{};
};

/// Interleaves the rows of `sources` evenly, giving each source its weight's share to within one row. Memory
/// use does not grow with the number of rows. Throws unless the fields agree in order, key, dtype and shape.
///
/// A loader continues through each source from epoch to epoch, and repeats no row until the source is used
/// up. The loader's `shuffle`, `samplers::blocks` or `samplers::by_chunks` gives the order within each
/// source. Under any other sampler, and inside any view but another mixture, the rows are always those of the
/// first epoch without shuffling.
DataView mixture(const std::vector<DataView>& sources, const std::vector<double>& weights,
                 const MixtureOptions& options = {});

}  // namespace batchtree
