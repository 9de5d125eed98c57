#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "batchtree/tensor/rows.h"
#include "batchtree/tensor/tensor.h"

namespace batchtree {

class Leaf;

/// An array that must stay with its own framework, such as one that records gradients. It does the work
/// of a leaf through that framework, on the calling thread.
class Guest {
 public:
  virtual ~Guest() = default;

  virtual Shape shape() const = 0;
  /// Empty if the library has no such dtype.
  virtual std::optional<DType> dtype() const = 0;
  virtual std::string description() const = 0;
  virtual Leaf row(std::int64_t index) const = 0;
  virtual Leaf slice(const Range& rows) const = 0;
  virtual Leaf gather(const Rows& rows) const = 0;
  /// The values alone. Throws `DTypeError`, saying why, if that would lose something.
  virtual Tensor to_tensor() const = 0;
};

/// An array in a dict or a batch: a `Tensor` or a `Guest`.
class Leaf {
 public:
  /// What a language binding remembers about a leaf. Plain C++ leaves it empty.
  struct Origin {
    /// The kind of array to give back. Leaves derived from this one inherit it.
    std::uint8_t kind = 0;
    /// The very object that stands for this leaf. Derived leaves have none.
    std::shared_ptr<void> object{};
  };

  Leaf() = default;
  Leaf(Tensor tensor) : tensor_(std::move(tensor)) {}
  Leaf(Tensor tensor, Origin origin) : tensor_(std::move(tensor)), origin_(std::move(origin)) {}
  Leaf(std::shared_ptr<const Guest> guest, Origin origin)
      : guest_(std::move(guest)), origin_(std::move(origin)) {}

  /// Null for a tensor.
  const Guest* guest() const noexcept { return guest_.get(); }
  /// Throws `DTypeError` for a guest.
  const Tensor& tensor() const;
  Tensor to_tensor() const { return guest_ ? guest_->to_tensor() : tensor_; }
  Shape shape() const { return guest_ ? guest_->shape() : tensor_.shape(); }

  const Origin& origin() const noexcept { return origin_; }
  Origin& origin() noexcept { return origin_; }
  /// A leaf of this one's kind.
  Leaf derived(Tensor tensor) const { return {std::move(tensor), {.kind = origin_.kind}}; }

  Leaf row(std::int64_t index) const;
  Leaf slice(const Slice& rows) const;
  Leaf gather(const Rows& rows) const;

 private:
  Tensor tensor_;
  std::shared_ptr<const Guest> guest_;
  Origin origin_;
};

}  // namespace batchtree
