#include "bindings/loader/torch_courier.h"

#include "bindings/arrays/guest.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/base/gil.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

class TorchCourier final : public Courier {
 public:
  explicit TorchCourier(nb::handle courier) : courier_(hold(courier)) {}

  std::uint8_t kind() const override { return static_cast<std::uint8_t>(Kind::torch); }

  Crate crate(std::int64_t nbytes) const override {
    return with_gil([&]() -> Crate {
      const nb::object pinned = call_out(method("crate"), nb::int_(nbytes));
      // Under a torch dispatch mode, the result could be anything.
      if (!pinned.type().is(torch().tensor_type)) fail<DeviceError>("torch.empty gave no plain tensor");
      const nb::object address = call_out(nb::getattr(pinned, "data_ptr"));
      return {static_cast<std::byte*>(PyLong_AsVoidPtr(address.ptr())), hold(pinned)};
    });
  }

  void send(Crate& crate) const override {
    crate.handle = calling_python([&] { return hold(call_out(method("send"), held(crate.handle))); });
  }

  std::vector<Leaf> unpack(const Crate& crate, std::span<const Content> contents) const override {
    return calling_python([&] {
      nb::list places;
      for (const auto& [offset, shape, dtype, format] : contents) {
        if (!is_ordinary(dtype)) fail<DTypeError>("torch has no {}, so it cannot move it", name(dtype));
        places.append(nb::make_tuple(offset, element_count(shape) * item_size(dtype), torch_dtype(dtype),
                                     to_tuple(shape)));
      }
      const nb::object arrays = call_out(method("unpack"), held(crate.handle), places);
      std::vector<Leaf> leaves;
      leaves.reserve(contents.size());
      for (std::size_t i = 0; i < contents.size(); ++i)
        leaves.push_back(
            guest_leaf(nb::object(arrays[i]), Kind::torch, Standing::settled, contents[i].format));
      return leaves;
    });
  }

 private:
  nb::object method(const char* name) const { return nb::getattr(held(courier_), name); }

  std::shared_ptr<void> courier_;
};

}  // namespace

std::shared_ptr<const Courier> to_courier(nb::handle courier) {
  return courier.is_none() ? nullptr : std::make_shared<TorchCourier>(courier);
}

}  // namespace batchtree::python
