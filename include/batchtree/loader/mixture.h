#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "batchtree/loader/data_view.h"

namespace batchtree {

struct MixtureOptions {
  /// The rows of an epoch. If absent, as many as the sources have together.
  std::optional<std::int64_t> num_samples{};
};

/// Rows of `sources`, evenly interleaved, of which each has its weight's share to within a row. Its memory
/// does not grow with the rows. Throws unless their fields agree in order, key, dtype and shape.
///
/// A loader goes on through each source from epoch to epoch, and repeats no row until all have come. Its
/// `shuffle`, `samplers::blocks` or `by_chunks` gives the order within each source. Under any other sampler,
/// and inside any view but another mixture, the rows are always those of the first epoch without shuffling.
DataView mixture(const std::vector<DataView>& sources, const std::vector<double>& weights,
                 const MixtureOptions& options = {});

}  // namespace batchtree
