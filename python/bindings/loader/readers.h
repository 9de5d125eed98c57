#pragma once

#include <memory>
#include <optional>

#include "batchtree/loader/data_loader.h"
#include "bindings/arrays/leaves.h"
#include "loader/gather.h"

/// A pass's readers and its finish, as Python sets them up. They borrow the callables among their steps.
namespace batchtree::python {

/// Takes pairs of a field and a list of steps, whose callables are borrowed as by `to_transform`.
std::vector<FieldTransform> to_field_transforms(const nb::list& transforms, std::optional<Kind> shown_as);

/// The engine's reader, for a dataset of arrays.
struct PyGather {
  /// `transforms` holds pairs of a field and its list of steps.
  PyGather(const Source& source, const nb::list& transforms, nb::handle shown_as, nb::handle wanted,
           nb::handle device, nb::handle courier);

  std::optional<Kind> framework;
  Destination destination;
  Gather gather;
};

/// The steps of some fields of the batches that Python has collated.
struct PyFinish {
  /// Each of `fields` has the parts of a key, the steps, the position that keys the draws, and a format.
  PyFinish(const nb::list& fields, bool is_batched, nb::handle shown_as);

  /// Takes a value for each field.
  std::vector<Leaf> leaves_of(const nb::list& values) const;

  std::shared_ptr<Finish> finish = std::make_shared<Finish>();
  bool batched;
  /// For each field, whether its ops take rows of any size.
  std::vector<bool> takes_any_rows;
};

}  // namespace batchtree::python
