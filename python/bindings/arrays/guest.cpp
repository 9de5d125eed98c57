#include "bindings/arrays/guest.h"

#include <array>
#include <vector>

#include "bindings/arrays/numpy_arrays.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/arrays/torch_writes.h"
#include "bindings/base/enums.h"
#include "bindings/base/errors.h"
#include "core/fail.h"
#include "dict/leaf_work.h"
#include "dict/uneven_rows.h"
#include "loader/element_bytes.h"

namespace batchtree::python {
namespace {

nb::handle adapter_for(Kind kind) {
  static std::array<nb::handle, 4> adapters;
  switch (kind) {
    case Kind::torch: return from_package(adapters[0], "batchtree._arrays.guests", "Torch");
    case Kind::jax: return from_package(adapters[1], "batchtree._arrays.guests", "Jax");
    case Kind::non_tensor: return from_package(adapters[2], "batchtree._arrays.guests", "NonTensor");
    default: return from_package(adapters[3], "batchtree._arrays.guests", "NumPy");
  }
}

nb::handle nested_adapter() {
  static nb::handle adapter;
  return from_package(adapter, "batchtree._arrays.nested", "Nested");
}

nb::tuple python_index(const std::vector<Index>& parts, Kind kind) {
  const auto bound = [](std::optional<std::int64_t> value) {
    return value ? nb::object(nb::int_(*value)) : nb::none();
  };
  nb::list index;
  for (const Index& part : parts) {
    if (const auto* position = std::get_if<std::int64_t>(&part)) {
      index.append(*position);
    } else if (const auto* slice = std::get_if<Slice>(&part)) {
      index.append(nb::slice(bound(slice->start), bound(slice->stop), nb::int_(slice->step)));
    } else if (const auto* positions = std::get_if<Tensor>(&part)) {
      index.append(kind == Kind::torch ? give_to_torch(*positions) : to_numpy(*positions));
    } else {
      index.append(nb::none());
    }
  }
  return nb::tuple(index);
}

/// A selection as indices that mean the same to every framework.
struct Translation {
  Kind kind;
  /// These two indices are applied one after the other. `picks` may be None.
  nb::object view, picks;
  /// The whole index, for an array that cannot be written to in two steps. It is made when first needed.
  nb::object coordinates{};
  bool steps_back;
};

Translation& translated(const Selection& selection, Kind kind) {
  std::shared_ptr<void>& kept = selection.translation();
  if (!kept || static_cast<Translation*>(kept.get())->kind != kind) {
    const std::vector<Index> view = selection.view().as_index();
    const auto steps_back = [](const Index& part) {
      return std::holds_alternative<Slice>(part) && std::get<Slice>(part).step < 0;
    };
    kept = std::make_shared<Translation>(
        Translation{kind,
                    python_index(view, kind),
                    selection.is_basic() ? nb::object(nb::none()) : python_index(selection.picks(), kind),
                    {},
                    std::ranges::any_of(view, steps_back)});
  }
  return *static_cast<Translation*>(kept.get());
}

nb::object coordinates_of(const Selection& selection, Kind kind) {
  Translation& index = translated(selection, kind);
  if (!index.coordinates) index.coordinates = python_index(selection.coordinates(), kind);
  return index.coordinates;
}

nb::object python_number(const Tensor& number) {
  switch (number.dtype()) {
    case DType::boolean: return nb::bool_(number.values<const bool>()[0]);
    case DType::int64: return nb::int_(number.values<const std::int64_t>()[0]);
    case DType::float64: return nb::float_(number.values<const double>()[0]);
    default: return to_numpy(number).attr("item")();
  }
}

class PythonGuest final : public Guest, public ElementBytesSource, public UnevenRows {
 public:
  PythonGuest(nb::handle array, Kind kind, Standing initial, Format kept)
      : standing(initial), format(kept), array_(array.inc_ref()), kind_(kind) {}
  PythonGuest(const PythonGuest&) = delete;
  PythonGuest& operator=(const PythonGuest&) = delete;
  ~PythonGuest() override { release(array_); }

  Shape shape() const override {
    if (kind_ == Kind::torch && standing != Standing::opaque && array_.type().is(torch().tensor_type)) {
      if (const Described seen(array_); seen) return Shape(seen.shape());
      standing = Standing::opaque;
    }
    return calling_python([&] {
      if (is_nested()) return to_dims(call("shape"));
      return kind_ == Kind::sequence ? Shape{static_cast<std::int64_t>(nb::len(array_))}
                                     : to_dims(array_.attr("shape"));
    });
  }

  std::optional<DType> dtype() const override {
    if (kind_ >= Kind::sequence) return std::nullopt;
    try {
      return to_dtype(nb::getattr(array_, "dtype"));
    } catch (const DTypeError&) {
      return std::nullopt;
    }
  }

  std::string description() const override {
    if (kind_ == Kind::sequence) return class_name(array_);
    if (kind_ == Kind::non_tensor) return std::string(text_of(nb::repr(array_)));
    if (is_nested()) return std::string(text_of(call("description")));
    std::string details = fmt::format("shape={}, dtype={}", to_string(shape()), attribute("dtype"));
    if (kind_ == Kind::torch)
      details +=
          fmt::format(", device={}{}", attribute("device"), needs_grad() ? ", requires_grad=True" : "");
    return fmt::format("{}({})", class_name(array_), details);
  }

  Tensor to_tensor() const override {
    return calling_python([&] {
      if (needs_grad()) fail<DTypeError>("the gradient of {} would be lost; detach it first", description());
      std::optional<Tensor> values;
      if (kind_ == Kind::torch) values = view_torch(array_);
      if (kind_ == Kind::torch && !values) values = view_torch(call("plain"));
      if (kind_ == Kind::jax) values = view_numpy(numpy().attr("asarray")(array_));
      if (kind_ == Kind::numpy) values = numpy_values();
      if (kind_ == Kind::non_tensor) values = copy_numpy_strings(array_.attr("_array"));
      if (!values) fail<DTypeError>("expected a dense array of numbers on the CPU but got {}", description());
      return *values;
    });
  }

  std::optional<ElementBytes> element_bytes() const override {
    const std::optional<DType> named = kind_ == Kind::numpy ? dtype() : std::nullopt;
    if (!named || !is_ordinary(*named) || shape().size() >= kMaxRank) return std::nullopt;
    return calling_python([&]() -> std::optional<ElementBytes> {
      std::optional<Tensor> bytes = view_numpy(call("element_bytes"));
      if (!bytes) return std::nullopt;
      return ElementBytes{*std::move(bytes), *named, !is_true(array_.attr("dtype").attr("isnative"))};
    });
  }

  bool is_array() const override { return kind_ != Kind::non_tensor; }
  Leaf fitted(const Shape& batch_shape) const override { return derive("fitted", to_tuple(batch_shape)); }

  Leaf carried() const override { return derive("carried"); }

  Leaf index(const Selection& selection) const override {
    const Translation& index = translated(selection, kind_);
    // torch has no negative steps.
    if (kind_ == Kind::torch && index.steps_back)
      return derive("index", nb::tuple(), coordinates_of(selection, kind_));
    return derive("index", index.view, index.picks);
  }
  Leaf reshape(const Shape& shape, bool may_copy) const override {
    return derive(may_copy ? "reshape" : "view", to_tuple(shape));
  }
  Leaf permute(const Dims& order) const override { return derive("permute", to_tuple(order)); }
  Leaf expand(const Shape& shape) const override { return derive("expand", to_tuple(shape)); }
  std::vector<Leaf> split(int axis, std::span<const std::int64_t> sizes) const override {
    nb::list listed;
    for (const std::int64_t size : sizes) listed.append(size);
    return leaves_of(call("split", listed, nb::int_(axis)));
  }
  std::vector<Leaf> unbind(int axis) const override { return leaves_of(call("unbind", nb::int_(axis))); }

  Leaf clone() const override { return derive("clone"); }
  Leaf contiguous() const override { return derive("contiguous"); }
  Leaf zeros(const Shape& shape) const override { return derive("zeros", to_tuple(shape)); }
  Leaf to(DType dtype) const override {
    return is_ordinary(dtype) ? derive("cast", dtype_for(dtype)) : as_tensor_leaf().to(dtype);
  }
  Leaf to(const Device& device) const override {
    return to_stored_leaf(call("move", device_name(device)), kind_);
  }
  Leaf view(DType dtype) const override { return derive("view_as", dtype_for(dtype)); }

  Leaf reduce(std::string_view name, const ReduceOptions& options, double correction) const override {
    if (!does_arithmetic())
      return as_tensor_leaf().derived(batchtree::reduce(name, to_tensor(), options, correction));
    return derive("reduce", to_str(name), to_tuple(options.axes), nb::bool_(options.keepdim),
                  nb::float_(correction));
  }

  Leaf join(std::span<const Leaf> parts, int axis, bool stacks) const override {
    return leaf_of(call_adapter(stacks ? "stack" : "cat", objects_for(parts), nb::int_(axis)));
  }

  Leaf compute(const Pointwise& function, std::span<const Leaf> operands) const override {
    // Only a nested tensor's adapter knows how the other operands line up with its rows.
    for (const Leaf& leaf : operands) {
      if (leaf.guest() == nullptr || leaf.guest() == this || kind_of(leaf) != Kind::torch) continue;
      if (static_cast<const PythonGuest*>(leaf.guest())->is_nested() && !is_nested())
        return leaf.guest()->compute(function, operands);
    }
    if (does_arithmetic())
      return leaf_of(call_adapter("compute", to_str(function.name), objects_for(operands)));
    std::vector<Leaf> tensors;
    for (const Leaf& leaf : operands)
      tensors.push_back(leaf.guest() == nullptr ? leaf
                                                : Leaf(leaf.to_tensor(), {.kind = leaf.origin().kind}));
    return batchtree::compute(function, tensors);
  }

  void check_write(const Leaf& target, const Leaf& value) const override {
    if (!does_the_write(target)) {
      Selection({}, {}).check_write(target.tensor(), Tensor::empty({}, value.to_tensor().dtype()));
    } else if (kind_ != Kind::torch) {
      call("check_write", objects_for({&value, 1}));
    }
  }

  bool check_rows(const Selection& selection, const Leaf& value) const override {
    if (!is_nested()) return false;
    nb::list operands;
    operands.append(array_);
    operands.append(object_for(value));
    calling_python([&] { check_torch_write("assign", operands, nullptr); });
    const Translation& index = translated(selection, kind_);
    call("check_rows", index.view, index.picks, nb::object(operands[1]));
    return true;
  }

  void check_assign(const Leaf& target, const Selection& selection, const Leaf& value) const override {
    if (kind_ != Kind::torch || !does_the_write(target)) return check_write(target, value);
    const nb::list operands = objects_for(std::array{target, value});
    const TorchWrite fill = [&](const nb::list& small) {
      call_adapter("assign", nb::object(small[0]), nb::tuple(), nb::none(), nb::object(small[1]));
    };
    calling_python([&] {
      // Any tensor is cast, but a number may not fit. torch fills an expanded view, and scatters into one.
      check_torch_write("assign", operands, value.is_number() ? fill : nullptr);
      const Translation& index = translated(selection, kind_);
      if (selection.is_basic() && !index.steps_back && !value.shape().empty())
        check_not_expanded(operands[0], nb::object(index.view));
    });
  }

  std::optional<Leaf> prepare_update(const Pointwise& function,
                                     std::span<const Leaf> operands) const override {
    if (kind_ != Kind::torch || !does_the_write(operands.front())) return compute(function, operands);
    const nb::list objects = objects_for(operands);
    calling_python([&] {
      // One element cannot stand in for a nested tensor.
      if (is_nested()) return check_torch_write(function.name, objects, nullptr);
      check_torch_write(function.name, objects,
                        [&](const nb::list& small) { call_adapter("update", to_str(function.name), small); });
      if (function.name != "masked_fill") check_not_expanded(objects[0]);
    });
    return std::nullopt;
  }

  std::optional<Leaf> assign(const Leaf& target, const Selection& selection,
                             const Leaf& value) const override {
    if (!does_the_write(target)) return batchtree::assign(target, selection, value.to_tensor());
    const Translation& index = translated(selection, kind_);
    const bool in_one_step =
        kind_ == Kind::jax ? !selection.is_basic() : kind_ == Kind::torch && index.steps_back;
    return written(std::array{target, value}, [&](const nb::list& both) {
      const nb::object array = both[0], given = both[1];
      return in_one_step ? call_adapter("assign", array, nb::tuple(), coordinates_of(selection, kind_), given)
                         : call_adapter("assign", array, index.view, index.picks, given);
    });
  }

  std::optional<Leaf> update(const Pointwise& function, std::span<const Leaf> operands) const override {
    return written(operands, [&](const nb::list& objects) {
      return call_adapter("update", to_str(function.name), objects);
    });
  }

  mutable Standing standing;
  const Format format;

 private:
  // A jagged tensor has a class of its own, and a strided one cannot be described.
  bool is_nested() const {
    if (kind_ != Kind::torch) return false;
    if (standing != Standing::opaque && std::string_view(Py_TYPE(array_.ptr())->tp_name) != "NestedTensor")
      return false;
    if (!is_nested_) is_nested_ = calling_python([&] { return is_true(array_.attr("is_nested")); });
    return *is_nested_;
  }

  template <class... Arguments>
  nb::object call_adapter(const char* method, const Arguments&... arguments) const {
    return calling_python([&] {
      return call_out(nb::getattr(is_nested() ? nested_adapter() : adapter_for(kind_), method), arguments...);
    });
  }
  template <class... Arguments>
  nb::object call(const char* method, const Arguments&... arguments) const {
    return call_adapter(method, array_, arguments...);
  }
  template <class... Arguments>
  Leaf derive(const char* method, const Arguments&... arguments) const {
    return leaf_of(call(method, arguments...));
  }

  // Calls `write(objects)`, and returns the first operand's replacement if it could not change in place.
  template <class Write>
  std::optional<Leaf> written(std::span<const Leaf> operands, const Write& write) const {
    nb::list objects = objects_for(operands);
    nb::object result;
    try {
      result = write(objects);
    } catch (const PythonError& error) {
      // torch refuses, before it writes, an operand that overlaps the target in part.
      if (kind_ != Kind::torch || !nb::isinstance(error.exception(), PyExc_RuntimeError) ||
          !copy_aliases(objects))
        throw;
      result = write(objects);
    }
    return result.is(held(operands.front().origin().object)) ? std::nullopt : std::optional(leaf_of(result));
  }

  Leaf leaf_of(nb::handle result) const {
    if (kind_ == Kind::non_tensor || standing == Standing::opaque) return guest_leaf(result, kind_, standing);
    return kind_ == Kind::torch ? to_stored_leaf(result, kind_) : to_leaf(result);
  }
  std::vector<Leaf> leaves_of(const nb::object& results) const {
    std::vector<Leaf> leaves;
    leaves.reserve(nb::len(results));
    for (const nb::handle result : results) leaves.push_back(leaf_of(result));
    return leaves;
  }

  // Converts another leaf to an object that this guest's framework takes.
  nb::object object_for(const Leaf& leaf) const {
    if (kind_of(leaf) == Kind::ragged)
      fail<DTypeError>("{} does not go with {}", leaf.guest()->description(), description());
    if (leaf.is_number()) return python_number(leaf.tensor());
    if (leaf.guest() != nullptr && (kind_of(leaf) == kind_ || kind_ == Kind::non_tensor))
      return nb::borrow(held(leaf.origin().object));
    if (!leaf.is_array()) fail<DTypeError>("expected an array but got {}", leaf.guest()->description());
    Leaf own = kind_ == Kind::non_tensor ? leaf : converted(leaf, kind_);
    return object_of(own);
  }
  nb::list objects_for(std::span<const Leaf> leaves) const {
    nb::list objects;
    for (const Leaf& leaf : leaves) objects.append(object_for(leaf));
    return objects;
  }

  // NumPy's type promotion differs from torch's, so the engine does NumPy's arithmetic.
  bool does_arithmetic() const { return kind_ == Kind::torch || kind_ == Kind::jax; }
  // Only through torch can a gradient enter memory that the library views.
  bool does_the_write(const Leaf& target) const {
    return target.guest() != nullptr || (kind_ == Kind::torch && goes_to_torch(target));
  }

  Leaf as_tensor_leaf() const { return {to_tensor(), {.kind = static_cast<std::uint8_t>(kind_)}}; }
  nb::object dtype_for(DType dtype) const {
    return kind_ == Kind::torch ? torch_dtype(dtype) : to_str(dtype == DType::boolean ? "bool" : name(dtype));
  }
  std::string attribute(const char* name) const {
    return std::string(text_of(nb::str("{}").format(array_.attr(name))));
  }
  bool needs_grad() const { return kind_ == Kind::torch && records_gradient(array_); }

  std::optional<Tensor> numpy_values() const {
    const nb::object plain = call("plain");
    if (std::optional<Tensor> view = view_numpy(plain)) return view;
    if (has_dtype_kind(plain, "UTO")) return copy_numpy_strings(plain);
    const std::optional<DType> named = dtype();
    if (!named) return std::nullopt;
    // Converting by name also gives this machine's byte order. ml_dtypes' narrow integers go through their
    // carriers.
    const nb::object own = numpy().attr("array")(plain, nb::arg("dtype") = to_str(name(carrier(*named))),
                                                 nb::arg("order") = "C");
    const std::optional<Tensor> values = view_numpy(own);
    return values ? std::optional(values->to(*named)) : std::nullopt;
  }

  nb::handle array_;
  Kind kind_;
  mutable std::optional<bool> is_nested_;
};

const PythonGuest& python_guest(const Leaf& leaf) { return static_cast<const PythonGuest&>(*leaf.guest()); }

}  // namespace

Leaf guest_leaf(nb::handle array, Kind kind, Standing standing, Format format) {
  auto guest = std::make_shared<PythonGuest>(array, kind, standing, format);
  // The origin shares the guest's reference to the array.
  Leaf::Origin origin{static_cast<std::uint8_t>(kind), std::shared_ptr<void>(guest, array.ptr())};
  return {std::move(guest), std::move(origin)};
}

bool is_unexamined(const Leaf& leaf) { return python_guest(leaf).standing == Standing::unexamined; }
void settle(const Leaf& leaf) { python_guest(leaf).standing = Standing::settled; }
Format format_of_guest(const Leaf& leaf) {
  return kind_of(leaf) == Kind::ragged ? Format::unspecified : python_guest(leaf).format;
}

bool is_non_tensor(nb::handle object) {
  static nb::handle type;
  return nb::isinstance(object, from_package(type, "batchtree._arrays.non_tensor", "NonTensorBase"));
}

nb::str device_name(const Device& device) {
  const bool has_index = !device.is_cpu() && device.backend != "meta";
  return to_str(has_index ? fmt::format("{}:{}", device.backend, device.index) : device.backend);
}

}  // namespace batchtree::python
