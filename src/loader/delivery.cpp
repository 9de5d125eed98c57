#include "loader/delivery.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "dict/key_messages.h"
#include "dict/time_kinds.h"
#include "tensor/dispatch.h"
#include "tensor/gpus.h"

namespace batchtree {

namespace {

/// Returns the kernel that finishes rows which have been staged, contiguous and unpacked.
std::shared_ptr<const GpuOps> unpacking(PlannedOps planned) {
  planned.plan.dtype = unpacked(planned.plan.dtype);
  planned.plan.strides = contiguous_strides(planned.plan.shape);
  return std::make_shared<const GpuOps>(std::move(planned));
}

std::string each_after_plus(std::span<const PlacedOp> ops) {
  std::string text;
  for (const PlacedOp& placed : ops) text += fmt::format(" + {}", placed.op->name);
  return text;
}

}  // namespace

Delivery::Delivery(const Source& source, Destination destination)
    : source_(source), destination_(std::move(destination)) {}

bool Delivery::take(std::size_t field, const Pipeline& pipeline) {
  const Part& part = *source_.parts[0];
  const std::optional<RowLayout> layout = source_.layout(field);
  const Ragged* const ragged = part.ragged(field);
  const bool is_on_host = layout || ragged != nullptr;
  if (destination_.device == Device() && is_on_host && !pipeline.has_functions()) ++arriving_;
  const std::uint8_t own_kind = ragged != nullptr ? ragged->kind() : part.columns[field].origin().kind;
  if (is_time_kind(own_kind)) return false;
  // A callable sees the field as its own kind of array.
  const std::uint8_t kind = pipeline.has_functions() ? own_kind : destination_.kind.value_or(own_kind);

  if (is_on_host) {
    if (pipeline.has_functions() ||
        !take_from_host(field, kind, pipeline, ragged != nullptr ? std::nullopt : layout))
      return false;
    ++arriving_;
    return true;
  }
  if (pipeline.leads_by_row() || destination_.courier) return false;

  // A program finds a window's rows from its first, which needs them to follow each other.
  if (!source_.is_direct || source_.is_scattered()) return false;
  const std::optional<Tensor> column = gpu_arrays().view(part.columns[field]);
  if (!column || (gpu_ != nullptr && column->device() != device_)) return false;
  device_ = column->device();
  gpu_ = find_gpu(device_);
  const bool lands_as_wanted = gpu_arrays().can_land(kind, device_);
  cargo_.push_back(
      {.field = field,
       .kind = lands_as_wanted ? kind : own_kind,
       .ops = std::make_shared<const GpuOps>(pipeline.plan_leading_ops(source_.layout_over(*column))),
       .column = *column});
  if (lands_as_wanted && !pipeline.has_functions() && destination_.device == device_) ++arriving_;
  return true;
}

bool Delivery::can_send(std::uint8_t kind) {
  if (!destination_.device || destination_.device->is_cpu()) return false;
  if (gpu_ != nullptr && device_ != destination_.device) return false;
  device_ = *destination_.device;
  if (destination_.courier) return kind == destination_.courier->kind();
  // `can_land` is asked first, since a framework may have the device where the backend cannot start.
  return gpu_arrays().can_land(kind, device_) && (gpu_ = find_gpu(device_)) != nullptr;
}

bool Delivery::take_from_host(std::size_t field, std::uint8_t kind, const Pipeline& pipeline,
                              const std::optional<RowLayout>& layout) {
  const bool has_kernels = !destination_.courier;
  if (!layout || pipeline.leads_by_row()) {
    if (!SplitOps::suits(pipeline.leading_ops(), !layout) || !can_send(kind)) return false;
    // A tensor of windows does not say how its frames are laid out.
    const bool may_split = has_kernels && source_.frames_of(field) == 0;
    cargo_.push_back({.field = field, .kind = kind, .by_row = SplitOps(pipeline.leading_ops(), may_split)});
    return true;
  }
  if (!is_numeric(layout->dtype) || !can_send(kind)) return false;
  PlannedOps planned = pipeline.plan_leading_ops(*layout);
  if (!has_kernels && !is_ordinary(planned.dtype)) return false;
  plan::Plan on_host = planned.plan;
  // Learning of a bad value on the device would mean waiting for it at every batch.
  const bool stages_ops = !has_kernels || cuda::RowProgram(planned.plan).may_fault();
  if (stages_ops) {
    planned.plan = {planned.dtype, planned.row_shape, {}};
  } else {
    on_host.segments.clear();
  }
  cargo_.push_back({.field = field,
                    .kind = kind,
                    .ops = unpacking(std::move(planned)),
                    .stage = kernels_for({}).compile(on_host),
                    .stages_ops = stages_ops});
  return true;
}

double Delivery::row_bytes() const {
  double total = 0;
  for (const Cargo& cargo : cargo_)
    total += cargo.stage ? static_cast<double>(cargo.ops->program().source_bytes()) : sizeof(std::int64_t);
  return total;
}

bool Delivery::varies() const {
  return std::ranges::any_of(cargo_, [](const Cargo& cargo) { return cargo.by_row.has_value(); });
}

std::string Delivery::explain(std::size_t field, const Pipeline& pipeline, std::string_view where) const {
  const Cargo& cargo = *std::ranges::find(cargo_, field, &Cargo::field);
  const std::string there = "on " + to_string(device_);
  const std::string sent = fmt::format("  sent from pinned memory to {}{}\n", to_string(device_),
                                       destination_.courier ? " by its framework" : "");
  if (cargo.by_row) {
    const std::string rest = each_after_plus(cargo.by_row->rest());
    return fmt::format("  row by row, {}: gather{}\n{}{}", where, each_after_plus(cargo.by_row->head()), sent,
                       rest.empty() ? "" : fmt::format("  fused, {}: unpack{}\n", there, rest));
  }
  const PlannedOps& planned = cargo.ops->planned();
  if (!cargo.stage) return pipeline.explain(there, "gather", &planned);
  if (cargo.stages_ops) return pipeline.explain(where, "gather", &planned) + sent;
  return fmt::format("  gathered as {}, {}\n{}{}", name(planned.plan.dtype), where, sent,
                     pipeline.explain(there, "unpack", &planned));
}

template <class Work>
void Delivery::for_each_cargo(const Work& work) const {
  for (std::size_t i = 0; i < cargo_.size(); ++i)
    in_field(source_.keys()[cargo_[i].field], [&] { work(i, cargo_[i]); });
}

std::shared_ptr<Consignment> Delivery::pack(const BatchRows& rows, const Workplace& place) const {
  std::vector<Consignment::Item> items;
  items.reserve(cargo_.size());
  std::vector<Tensor> made(cargo_.size());
  for_each_cargo([&](std::size_t i, const Cargo& cargo) {
    items.push_back({cargo.ops, !cargo.column.defined()});
    if (!cargo.by_row) return;
    const std::vector<std::int64_t> parts = rows.parts();
    Workplace with_parts = place;
    with_parts.parts = parts;
    SplitOps::Result result =
        cargo.by_row->run(rows.list(cargo.field), with_parts, source_.frames_of(cargo.field));
    made[i] = result.rows.to(unpacked(result.rows.dtype())).contiguous();
    items.back().ops = unpacking(std::move(result.rest));
  });
  auto consignment = std::make_shared<Consignment>(gpu_, destination_.courier.get(), std::move(items),
                                                   std::ssize(rows.first_rows()), place.draws);
  for_each_cargo([&](std::size_t i, const Cargo& cargo) {
    if (cargo.stage) {
      rows.run(cargo.field, *cargo.stage, place.draws, consignment->rows(i));
    } else if (cargo.by_row) {
      std::copy_n(made[i].data(), made[i].nbytes(), consignment->rows(i));
    } else {
      consignment->shipment().locate_rows(i, rows_of(cargo.column, rows.first_rows()));
    }
  });
  consignment->send_if_small();
  return consignment;
}

void Delivery::receive(Consignment& consignment, std::int64_t rows, std::span<Leaf> fields) const {
  consignment.send();
  if (destination_.courier) {
    std::vector<Leaf> leaves = consignment.unpack_crate();
    for (std::size_t i = 0; i < cargo_.size(); ++i) fields[cargo_[i].field] = std::move(leaves[i]);
    return;
  }
  std::vector<cuda::Shipment::Address> addresses;
  addresses.reserve(cargo_.size());
  for_each_cargo([&](std::size_t i, const Cargo& cargo) {
    Landing landing = consignment.ops(i).land(cargo.kind, {rows}, device_);
    addresses.push_back({landing.data, landing.stream});
    fields[cargo.field] = std::move(landing.leaf);
  });
  // The sources are checked after the allocations, in which a framework may run any code.
  for_each_cargo([&](std::size_t i, const Cargo& cargo) {
    if (!cargo.column.defined()) return;
    addresses[i].source_stream = stream_of_view(source_.parts[0]->columns[cargo.field], cargo.column);
    addresses[i].source = rows_of(cargo.column, {}).data;
  });
  consignment.shipment().unpack(addresses);
  for_each_cargo([&](std::size_t i, const Cargo& cargo) {
    consignment.shipment().check(i);
    fields[cargo.field] = consignment.ops(i).finished(std::move(fields[cargo.field]));
  });
}

}  // namespace batchtree
