#include <algorithm>

#include "batchtree/dict/arithmetic.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

Leaf reduced_leaf(std::string_view name, Leaf leaf, int batch_rank, const DictReduceOptions& options) {
  ReduceOptions own{options.axes, options.keepdim};
  if (options.features) {
    const Shape shape = leaf.shape();
    leaf = leaf.reshape(shape.first(batch_rank).followed_by({element_count(shape.from(batch_rank))}));
    own = {{batch_rank}};
  }
  if (leaf.guest() != nullptr) return leaf.guest()->reduce(name, own, options.correction);
  return leaf.derived(reduce(name, leaf.tensor(), own, options.correction));
}

TensorDict reduced(std::string_view name, const TensorDict& dict, const DictReduceOptions& options,
                   const Path* parent, int depth) {
  const int rank = dict.batch_shape().size();
  Shape kept;
  Dims sources;
  for (int axis = 0; axis < rank; ++axis) {
    const bool goes =
        !options.features && (options.axes.empty() || std::ranges::count(options.axes, axis) > 0);
    if (goes && !options.keepdim) continue;
    kept.push_back(goes ? 1 : dict.batch_shape()[axis]);
    sources.push_back(axis);
  }
  const TensorDict result(kept);
  result.node()->traits = derived_node(*dict.node(), {rank, kept, &sources})->traits;
  result.node()->depth = depth;
  for_each_entry(dict, parent, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
    if (const auto* nested = std::get_if<TensorDict>(&value)) {
      share(result, path.name, reduced(name, TensorDict(*nested), options, &path, depth + 1));
    } else if (const Leaf leaf = std::get<Leaf>(value); leaf.is_array()) {
      share(result, path.name, with_context(path, [&] { return reduced_leaf(name, leaf, rank, options); }));
    } else if (options.features || leaf.guest()->fitted({}).shape().empty()) {
      share(result, path.name, leaf.guest()->carried().guest()->fitted(kept));
    }
  });
  return result;
}

}  // namespace

TensorDict reduce(std::string_view name, const TensorDict& dict, const DictReduceOptions& options) {
  return with_context(name, [&] {
    if (options.features && (options.keepdim || !options.axes.empty()))
      fail<DTypeError>("the feature axes cannot be reduced with keepdim or with batch axes");
    DictReduceOptions resolved = options;
    for (int i = 0; i < options.axes.size(); ++i)
      resolved.axes[i] = resolve_axis(options.axes[i], dict.batch_shape().size());
    return reduced(name, dict, resolved, nullptr, 0);
  });
}

}  // namespace batchtree
