#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "batchtree/tensor/functions.h"
#include "batchtree/tensor/rows.h"
#include "batchtree/tensor/selection.h"

namespace batchtree {

class Leaf;

/// An array that must stay with its own framework, such as one that records gradients. It does the work
/// of a leaf through that framework, on the calling thread. Callers have checked axes and shapes.
class Guest {
 public:
  virtual ~Guest() = default;

  virtual Shape shape() const = 0;
  /// Returns the dtype, or nothing if batchtree has no equivalent.
  virtual std::optional<DType> dtype() const = 0;
  virtual std::string description() const = 0;
  /// Returns the values as a plain tensor. Throws `DTypeError`, saying why, if that would lose something.
  virtual Tensor to_tensor() const = 0;

  /// Returns false for values that only travel with the rows, such as labels or objects. Arithmetic skips
  /// them.
  virtual bool is_array() const = 0;
  /// Returns the same value under another batch shape. It applies only to a guest that is not an array.
  virtual Leaf fitted(const Shape& batch_shape) const = 0;
  /// Returns the same value for a dict whose arrays are new, so that writing to its rows leaves the original
  /// alone. It applies only to a guest that is not an array.
  virtual Leaf carried() const = 0;

  virtual Leaf index(const Selection& selection) const = 0;
  virtual Leaf reshape(const Shape& shape, bool may_copy) const = 0;
  virtual Leaf permute(const Dims& order) const = 0;
  virtual Leaf expand(const Shape& shape) const = 0;
  virtual std::vector<Leaf> split(int axis, std::span<const std::int64_t> sizes) const = 0;
  virtual std::vector<Leaf> unbind(int axis) const = 0;

  virtual Leaf clone() const = 0;
  virtual Leaf contiguous() const = 0;
  virtual Leaf zeros(const Shape& shape) const = 0;
  virtual Leaf to(DType dtype) const = 0;
  virtual Leaf to(const Device& device) const = 0;
  virtual Leaf view(DType dtype) const = 0;
  virtual Leaf reduce(std::string_view name, const ReduceOptions& options, double correction) const = 0;

  // `join` and `compute` are called on a guest that is itself one of the leaves in their arguments.

  virtual Leaf join(std::span<const Leaf> parts, int axis, bool stacks) const = 0;
  virtual Leaf compute(const Pointwise& function, std::span<const Leaf> operands) const = 0;
  /// Throws if `target` is not writable or cannot take `value`.
  virtual void check_write(const Leaf& target, const Leaf& value) const = 0;
  /// `check_assign` and `prepare_update` throw what `assign` and `update` would, as far as that can be
  /// foreseen. By default they call `check_write`.
  virtual void check_assign(const Leaf& target, const Selection& selection, const Leaf& value) const;
  /// If this returns a result, the caller assigns it and does not call `update`.
  virtual std::optional<Leaf> prepare_update(const Pointwise& function, std::span<const Leaf> operands) const;
  /// `assign` and `update` write to their first leaf. If that leaf cannot change in place, they return its
  /// replacement.
  virtual std::optional<Leaf> assign(const Leaf& target, const Selection& selection,
                                     const Leaf& value) const = 0;
  virtual std::optional<Leaf> update(const Pointwise& function, std::span<const Leaf> operands) const = 0;
};

/// An array in a dict or a batch: a `Tensor` or a `Guest`. As an operand it may also be a plain number.
class Leaf {
 public:
  /// What a language binding remembers about a leaf. Plain C++ leaves it empty.
  struct Origin {
    /// The kind of array to give back. Leaves derived from this one inherit it.
    std::uint8_t kind = 0;
    /// The binding's object for exactly this leaf. Derived leaves have none.
    std::shared_ptr<void> object{};
  };

  Leaf() = default;
  Leaf(Tensor tensor) : tensor_(std::move(tensor)) {}
  Leaf(Element auto number) : Leaf(Operand(number)) {}
  explicit Leaf(const Operand& operand) : is_number_(operand.is_number()), tensor_(operand.tensor()) {}
  Leaf(const Tensor& tensor, Origin origin) : origin_(std::move(origin)), tensor_(tensor) {}
  Leaf(Tensor&& tensor, Origin origin) : origin_(std::move(origin)), tensor_(std::move(tensor)) {}
  Leaf(std::shared_ptr<const Guest> guest, Origin origin)
      : guest_(std::move(guest)), origin_(std::move(origin)) {}

  /// Returns the guest, or null if the leaf is a tensor.
  const Guest* guest() const noexcept { return guest_.get(); }
  /// Keeps the guest alive during a call, because its framework may run code that replaces this leaf.
  std::shared_ptr<const Guest> hold_guest() const noexcept { return guest_; }
  /// Returns the tensor. Throws `DTypeError` if the leaf is a guest.
  const Tensor& tensor() const { return guest_ ? refuse_guest() : tensor_; }
  Tensor to_tensor() const { return guest_ ? hold_guest()->to_tensor() : tensor_; }
  Operand to_operand() const { return {to_tensor(), is_number_}; }
  Shape shape() const { return guest_ ? hold_guest()->shape() : tensor_.shape(); }
  /// Returns the dtype, or nothing if batchtree has no equivalent.
  std::optional<DType> dtype() const { return guest_ ? hold_guest()->dtype() : tensor_.dtype(); }
  bool is_array() const { return !guest_ || guest_->is_array(); }
  bool is_number() const noexcept { return is_number_; }

  const Origin& origin() const noexcept { return origin_; }
  Origin& origin() noexcept { return origin_; }
  /// Wraps `tensor` in a leaf with the same `Origin::kind` as this one.
  Leaf derived(const Tensor& tensor) const { return {tensor, {.kind = origin_.kind}}; }
  Leaf derived(Tensor&& tensor) const { return {std::move(tensor), {.kind = origin_.kind}}; }

  Leaf index(const Selection& selection) const {
    return guest_ ? hold_guest()->index(selection)
                  : Leaf(origin_.kind, [&] { return selection.read(tensor_); });
  }
  /// Applies `view` to the leaf, which must be a tensor.
  Leaf restrided(const Restride& view) const {
    return {origin_.kind, [&] { return view(tensor()); }};
  }
  Leaf row(std::int64_t index) const;
  Leaf slice(const Slice& rows) const;
  Leaf gather(const Rows& rows) const;
  /// Reshapes to `shape`, which must not contain -1. Throws `ShapeError` if that needs a copy and `may_copy`
  /// is false.
  Leaf reshape(const Shape& shape, bool may_copy = true) const;
  Leaf expand(const Shape& shape) const;

  /// Returns zeros with this leaf's dtype, kind and device.
  Leaf zeros(const Shape& shape) const;
  Leaf contiguous() const;
  // A copy has its axes in the same order in memory, as in torch.
  Leaf clone() const;
  Leaf to(DType dtype) const;
  Leaf to(const Device& device) const;

 private:
  // Constructs the tensor in place, because moving it would cost as much as making the view.
  Leaf(std::uint8_t kind, const std::invocable auto& make) : origin_{.kind = kind}, tensor_(make()) {}

  [[noreturn]] const Tensor& refuse_guest() const;

  std::shared_ptr<const Guest> guest_;
  Origin origin_;
  bool is_number_ = false;
  Tensor tensor_;
};

}  // namespace batchtree
