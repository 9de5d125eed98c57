#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "bindings/base/interpreter.h"
#include "loader/source.h"

namespace batchtree::python {

/// Tells a pass when torch has written to a source's tensors or moved their memory.
class Watch {
 public:
  /// `source` outlives it.
  explicit Watch(const Source& source);

  /// Until `give_back`, no memory is freed under the threads.
  void borrow();
  void give_back() { loans_.clear(); }

  /// Whether it is quicker to look only at the parts that a batch reads.
  bool wants_rows() const;
  bool has_changed();
  bool has_changed_under(std::span<const std::int64_t> rows);
  /// Takes on the changes that were found last. Throws, naming the field, if one no longer fits its memory.
  void follow();

 private:
  struct Mark {
    const void* data = nullptr;
    std::int64_t nbytes = 0;
    std::int64_t version = 0;

    bool operator==(const Mark&) const = default;
  };
  struct Column {
    const Tensor* memory;
    const Key* key;
    Mark mark{};
    /// A tensor that was made in inference mode has no version.
    bool has_version = true;
    /// Whether its size cannot change.
    bool is_borrowed = false;

    Mark mark_now();
  };

  static void add_columns(const Source& source, const Part& part, std::vector<Column>& columns);
  void look_at(std::vector<Column>& part);

  const Source& source_;
  std::vector<std::vector<Column>> parts_;
  std::vector<Column*> changed_;
  std::vector<std::shared_ptr<void>> loans_;
};

}  // namespace batchtree::python
