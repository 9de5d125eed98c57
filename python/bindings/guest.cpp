#include "guest.h"

#include <vector>

#include "core/fail.h"
#include "enums.h"
#include "errors.h"
#include "numpy_arrays.h"
#include "torch_arrays.h"

namespace batchtree::python {
namespace {

class PythonGuest final : public Guest {
 public:
  PythonGuest(nb::handle array, Kind kind) : array_(hold(array)), kind_(kind) {}

  Shape shape() const override {
    return calling_python([&] {
      return kind_ == Kind::sequence ? Shape{static_cast<std::int64_t>(nb::len(array()))}
                                     : to_dims(array().attr("shape"));
    });
  }

  std::optional<DType> dtype() const override {
    if (kind_ == Kind::sequence) return std::nullopt;

    try {
      return to_dtype(nb::getattr(array(), "dtype"));
    } catch (const DTypeError&) {
      return std::nullopt;
    }
  }

  std::string description() const override {
    if (kind_ == Kind::sequence) return class_name(array());
    std::string details = fmt::format("shape={}, dtype={}", to_string(shape()), attribute("dtype"));
    if (kind_ == Kind::torch) {
      details +=
          fmt::format(", device={}{}", attribute("device"), needs_grad() ? ", requires_grad=True" : "");
    }
    return fmt::format("{}({})", class_name(array()), details);
  }

  Leaf row(std::int64_t index) const override {
    // The ellipsis keeps NumPy from returning a scalar.
    return indexed(kind_ == Kind::numpy ? nb::object(nb::make_tuple(index, nb::ellipsis()))
                                        : nb::int_(index));
  }

  Leaf slice(const Range& rows) const override {
    if (rows.step > 0) return indexed(nb::slice(rows.start, rows.start + rows.count * rows.step, rows.step));
    // torch has no negative steps.
    return indexed(numpy().attr("arange")(rows.start, rows.start + rows.count * rows.step, rows.step));
  }

  Leaf gather(const Rows& rows) const override {
    const Tensor indices = Tensor::from_values(rows.indices()).reshape(rows.shape());
    return indexed(kind_ == Kind::torch ? give_to_torch(indices) : to_numpy(indices));
  }

  Tensor to_tensor() const override {
    return calling_python([&] {
      if (needs_grad()) fail<DTypeError>("the gradient of {} would be lost; detach it first", description());
      std::optional<Tensor> values;
      if (kind_ == Kind::torch) values = view_torch(as_plain_torch());
      if (kind_ == Kind::jax) values = view_numpy(numpy().attr("asarray")(array()));
      if (kind_ == Kind::numpy && is_plain_numpy_array(array())) values = copy_numpy();
      if (!values) fail<DTypeError>("expected a dense array of numbers on the CPU but got {}", description());
      return *values;
    });
  }

 private:
  nb::handle array() const { return held(array_); }
  std::string attribute(const char* name) const {
    return std::string(text_of(nb::str("{}").format(array().attr(name))));
  }
  bool needs_grad() const { return kind_ == Kind::torch && records_gradient(array()); }

  std::optional<Tensor> copy_numpy() const {
    if (has_dtype_kind(array(), "UTO")) return copy_numpy_strings(array());
    const std::optional<DType> named = dtype();
    if (!named) return std::nullopt;
    // By name, which also gives this machine's byte order. ml_dtypes' narrow integers go through their
    // carriers.
    const nb::object own = numpy().attr("array")(array(), nb::arg("dtype") = to_str(name(carrier(*named))),
                                                 nb::arg("order") = "C");
    const std::optional<Tensor> values = view_numpy(own);
    return values ? std::optional(values->to(*named)) : std::nullopt;
  }

  nb::object as_plain_torch() const {
    const nb::object torch = nb::module_::import_("torch");
    // Other subclasses, such as torchvision's boxes and masks, mean more than their values.
    const std::string type = class_name(array());
    if (type != "Tensor" && type != "Parameter" && type != "Image" && type != "Video")
      return nb::borrow(array());
    if (!array().attr("layout").is(nb::getattr(torch, "strided"))) return nb::borrow(array());
    // The copy applies a pending negation or conjugation and aligns the memory.
    return array().attr("as_subclass")(torch.attr("Tensor")).attr("clone")();
  }

  Leaf indexed(const nb::object& index) const {
    return calling_python([&] { return to_leaf(call_out(nb::getattr(array(), "__getitem__"), index)); });
  }

  std::shared_ptr<void> array_;
  Kind kind_;
};

}  // namespace

std::shared_ptr<const Guest> make_guest(nb::handle array, Kind kind) {
  return std::make_shared<PythonGuest>(array, kind);
}

}  // namespace batchtree::python
