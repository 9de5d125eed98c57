#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "batchtree/core/device.h"
#include "core/plan.h"
#include "core/random.h"

namespace batchtree {

/// The rows to read: row `i` starts at `data + indices[i] * stride`. Every index is in range.
struct RowSource {
  const std::byte* data;
  std::int64_t stride;
  std::span<const std::int64_t> indices;

  const std::byte* row(std::int64_t i) const { return data + indices[i] * stride; }
  std::int64_t size() const { return static_cast<std::int64_t>(indices.size()); }
};

/// A compiled plan. Several threads may run one at a time.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Writes the finished rows one after another to `out`, which does not overlap the source.
  virtual void run(const RowSource& source, Draws draws, std::byte* out) const = 0;
};

/// Memory and kernels for one type of device.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Uninitialised, aligned to 64 bytes and never null. Throws `std::bad_alloc`.
  virtual std::shared_ptr<void> allocate(std::int64_t nbytes) const = 0;

  virtual std::unique_ptr<Kernel> compile(const plan::Plan& plan) const = 0;
};

}  // namespace batchtree
