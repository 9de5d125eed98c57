#include <algorithm>
#include <map>

#include "batchtree/dict/arithmetic.h"
#include "batchtree/dict/keys.h"
#include "batchtree/dict/shapes.h"
#include "dict/leaf_work.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

/// An operand at one level: a dict, or a leaf that meets every leaf below.
struct Side {
  TensorDict::Value value;
  /// Whether that leaf lines up with the first axes of the leaves below, rather than their last.
  bool leads = false;
};

bool holds_an_array(const TensorDict::Value& value) {
  const auto* dict = std::get_if<TensorDict>(&value);
  return dict != nullptr ? any_leaf(*dict, &Leaf::is_array) : std::get<Leaf>(value).is_array();
}

const TensorDict& first_dict(std::span<const Side> sides) {
  for (const Side& side : sides) {
    if (const auto* dict = std::get_if<TensorDict>(&side.value)) return *dict;
  }
  fail<ArgumentError>("no operand is a TensorDict");
}

// Brings the operands to one batch shape.
std::vector<Side> sides_of(const Pointwise& function, std::vector<TensorDict::Value> operands) {
  if (std::ssize(operands) != function.arity)
    fail<ArgumentError>("expected {} operands but got {}", function.arity, operands.size());
  std::vector<Side> sides;
  sides.reserve(operands.size());
  for (TensorDict::Value& operand : operands) sides.push_back({std::move(operand)});
  if (function.name == "where" || function.name == "masked_fill") {
    sides[1].leads = true;
    return sides;
  }
  const auto shape_of = [](const Side& side) {
    const auto* dict = std::get_if<TensorDict>(&side.value);
    return dict != nullptr ? dict->batch_shape() : std::get<Leaf>(side.value).shape();
  };
  Shape shape;
  for (const Side& side : sides) shape = broadcast_shapes(shape, shape_of(side));
  const TensorDict model = first_dict(sides);
  for (Side& side : sides) {
    const Shape own = shape_of(side);
    if (auto* dict = std::get_if<TensorDict>(&side.value)) {
      if (own != shape && (!own.empty() || dict->is(model))) *dict = expand(*dict, shape);
    } else if (!own.empty()) {
      side = {std::get<Leaf>(side.value).expand(shape), true};
    }
  }
  return sides;
}

/// Walks the operands' dicts together, and gives `combine(holder, name, leaves)` for each array.
template <class Combine>
class Zip {
 public:
  Zip(const std::optional<Leaf>& absent, bool allows_extras, const Combine& combine)
      : absent_(absent), allows_extras_(allows_extras), combine_(combine) {}

  TensorDict operator()(std::span<const Side> sides, const Path* parent = nullptr, int depth = 0) const {
    const TensorDict& model = first_dict(sides);
    const TensorDict result(derived_node(*model.node(), {0, Shape()}));
    result.node()->depth = depth;
    for_each_entry(model, parent, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
      append(result.node(), entry(sides, model, path, value, depth));
    });
    for (const Side& side : sides) {
      const auto* dict = std::get_if<TensorDict>(&side.value);
      if (dict == nullptr || allows_extras_ || dict->node()->names == model.node()->names) continue;
      for_each_entry(*dict, parent, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
        if (result.node()->find(path.name) == nullptr && holds_an_array(value))
          share(result, path.name, entry(sides, model, path, value, depth));
      });
    }
    return result;
  }

 private:
  TensorDict::Value entry(std::span<const Side> sides, const TensorDict& holder, const Path& path,
                          const TensorDict::Value& model, int depth) const {
    const auto* nested = std::get_if<TensorDict>(&model);
    if (!holds_an_array(model)) {
      const auto carry = [](const Leaf& leaf) { return leaf.hold_guest()->carried(); };
      return nested != nullptr ? TensorDict::Value(map_dict(*nested, carry)) : carry(std::get<Leaf>(model));
    }
    const auto value_in = [&](const TensorDict& dict) {
      const TensorDict::Value* value = dict.node()->find(path.name);
      if (value == nullptr ? !absent_ : value->index() != model.index())
        fail<KeyMismatchError>("{} is not in every TensorDict, or is a dict in only one", path());
      return value;
    };
    if (nested != nullptr) {
      std::vector<Side> below(sides.begin(), sides.end());
      for (Side& side : below) {
        const auto* dict = std::get_if<TensorDict>(&side.value);
        if (dict == nullptr) continue;
        const TensorDict::Value* value = value_in(*dict);
        side.value = value != nullptr ? std::get<TensorDict>(*value) : empty_like(*nested);
      }
      return (*this)(below, &path, depth + 1);
    }
    std::vector<Leaf> leaves;
    leaves.reserve(sides.size());
    for (const Side& side : sides) {
      const auto* dict = std::get_if<TensorDict>(&side.value);
      const TensorDict::Value* value = dict == nullptr ? &side.value : value_in(*dict);
      leaves.push_back(value == nullptr ? *absent_ : std::get<Leaf>(*value));
    }
    return with_context(path, [&] {
      if (std::ranges::any_of(sides, &Side::leads))
        line_up(sides, std::get<Leaf>(model).shape().size(), leaves);
      return combine_(holder, path.name, leaves);
    });
  }

  static void line_up(std::span<const Side> sides, int rank, std::vector<Leaf>& leaves) {
    for (std::size_t i = 0; i < sides.size(); ++i) {
      if (!sides[i].leads) continue;
      Shape shape = leaves[i].shape();
      if (shape.size() > rank)
        fail<ShapeError>("shape {} has more than the leaf's {} axes", to_string(shape), rank);
      while (shape.size() < rank) shape.push_back(1);
      leaves[i] = leaves[i].reshape(shape);
    }
  }

  const std::optional<Leaf>& absent_;
  bool allows_extras_;
  const Combine& combine_;
};

}  // namespace

TensorDict pointwise(std::string_view name, std::vector<TensorDict::Value> operands,
                     const std::optional<Leaf>& absent) {
  const Pointwise& function = pointwise_function(name);
  return with_context(name, [&] {
    const std::vector<Side> sides = sides_of(function, std::move(operands));
    const auto combine = [&](const TensorDict& holder, std::string_view, std::span<const Leaf> leaves) {
      Leaf result = compute(function, leaves);
      check_batch_shape(result, holder.batch_shape());
      return result;
    };
    const TensorDict result = Zip(absent, false, combine)(sides);
    // As in tensordict, the result is not locked when a tensor takes part, unless that is `where`'s
    // condition.
    const bool keeps_lock = name == "where" ? std::holds_alternative<Leaf>(sides[2].value)
                                            : std::ranges::none_of(sides, &Side::leads);
    return keeps_lock ? with_lock_of(first_dict(sides), result) : result;
  });
}

void pointwise_(std::string_view name, std::vector<TensorDict::Value> operands) {
  const Pointwise& function = pointwise_function(name);
  with_context(name, [&] {
    if (operands.empty() || !std::holds_alternative<TensorDict>(operands.front()))
      fail<ArgumentError>("the first operand must be a TensorDict");
    const TensorDict target = std::get<TensorDict>(operands.front());
    const std::vector<Side> sides = sides_of(function, std::move(operands));
    if (!first_dict(sides).is(target)) {
      fail<ShapeError>("a result of batch shape {} cannot be stored in {}",
                       to_string(first_dict(sides).batch_shape()), to_string(target.batch_shape()));
    }
    // The results that checking has already computed, by the leaf's place in the walk.
    std::map<std::size_t, Leaf> prepared;
    for (const bool only_checks : {true, false}) {
      std::size_t count = 0;
      const auto combine = [&](const TensorDict& holder, std::string_view entry,
                               std::span<const Leaf> leaves) {
        const std::size_t place = count++;
        if (only_checks) {
          if (std::optional<Leaf> result = prepare_update(function, leaves))
            prepared.emplace(place, *std::move(result));
        } else if (std::optional<Leaf> replacement =
                       prepared.contains(place)
                           ? assign(leaves.front(), Selection({}, {}), prepared.at(place))
                           : update(function, leaves)) {
          holder.node()->put(entry, *std::move(replacement));
        }
        return Leaf();
      };
      Zip(std::nullopt, true, combine)(sides);
    }
  });
}

}  // namespace batchtree
