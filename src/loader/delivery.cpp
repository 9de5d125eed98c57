#include "loader/delivery.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "dict/key_messages.h"
#include "dict/time_kinds.h"
#include "tensor/dispatch.h"
#include "tensor/gpus.h"

namespace batchtree {

Delivery::Delivery(const Source& source, Destination destination)
    : source_(source), destination_(std::move(destination)) {
  if (destination_.device) gpu_ = find_gpu(*destination_.device);
  if (gpu_ != nullptr) device_ = *destination_.device;
}

bool Delivery::take(std::size_t field, const Pipeline& pipeline) {
  const Part& part = *source_.parts[0];
  const std::optional<RowLayout> layout = source_.layout(field);
  const bool is_ragged = part.ragged(field) != nullptr;
  if (destination_.device == Device() && (layout || is_ragged) && !pipeline.has_functions()) ++arriving_;
  const std::uint8_t own_kind = part.columns[field].origin().kind;
  if (pipeline.leads_by_row() || is_ragged || is_time_kind(own_kind)) return false;
  // A function sees the field as its own kind.
  const std::uint8_t kind = pipeline.has_functions() ? own_kind : destination_.kind.value_or(own_kind);

  if (layout) {
    if (gpu_ == nullptr || destination_.device != device_ || pipeline.has_functions() ||
        !is_numeric(layout->dtype) || !gpu_arrays().can_land(kind, device_)) {
      return false;
    }
    take_from_host(field, kind, pipeline, *layout);
    ++arriving_;
    return true;
  }

  // A program finds a window's rows from its first, which needs them to follow each other.
  if (!source_.is_direct) return false;
  const std::optional<Tensor> column = gpu_arrays().view(part.columns[field]);
  if (!column || (gpu_ != nullptr && column->device() != device_)) return false;
  device_ = column->device();
  gpu_ = find_gpu(device_);
  const bool lands_as_wanted = gpu_arrays().can_land(kind, device_);
  cargo_.push_back({.field = field,
                    .kind = lands_as_wanted ? kind : own_kind,
                    .pass = GpuPass(pipeline.plan_leading_ops(source_.layout_over(*column))),
                    .column = *column});
  if (lands_as_wanted && !pipeline.has_functions() && destination_.device == device_) ++arriving_;
  return true;
}

void Delivery::take_from_host(std::size_t field, std::uint8_t kind, const Pipeline& pipeline,
                              const RowLayout& layout) {
  PlannedOps planned = pipeline.plan_leading_ops(layout);
  plan::Plan on_host = planned.plan;
  // Learning of a bad value on the device would mean waiting for it at every batch.
  const bool stages_ops = cuda::RowProgram(planned.plan).may_fault();
  if (stages_ops) {
    planned.plan = {planned.dtype, planned.row_shape, {}};
  } else {
    on_host.segments.clear();
  }
  planned.plan.dtype = unpacked(planned.plan.dtype);
  planned.plan.strides = contiguous_strides(planned.plan.shape);
  cargo_.push_back({field, kind, GpuPass(std::move(planned)), kernels_for({}).compile(on_host), stages_ops});
}

double Delivery::row_bytes() const {
  double total = 0;
  for (const Cargo& cargo : cargo_)
    total += cargo.stage ? static_cast<double>(cargo.pass.program().source_bytes()) : sizeof(std::int64_t);
  return total;
}

std::string Delivery::explain(std::size_t field, const Pipeline& pipeline, std::string_view where) const {
  const Cargo& cargo = *std::ranges::find(cargo_, field, &Cargo::field);
  const std::string there = "on " + to_string(device_);
  if (!cargo.stage) return pipeline.explain(there, "gather", &cargo.pass.planned());
  const std::string sent = fmt::format("  sent from pinned memory to {}\n", to_string(device_));
  if (cargo.stages_ops) return pipeline.explain(where, "gather", &cargo.pass.planned()) + sent;
  return fmt::format("  gathered as {}, {}\n{}{}", name(cargo.pass.planned().plan.dtype), where, sent,
                     pipeline.explain(there, "unpack", &cargo.pass.planned()));
}

std::shared_ptr<const cuda::Shipment> Delivery::send(const BatchRows& rows, Draws draws) const {
  std::vector<cuda::Shipment::Item> items;
  items.reserve(cargo_.size());
  for (const Cargo& cargo : cargo_)
    items.push_back({&cargo.pass.program(), std::ssize(rows.first_rows()), draws, cargo.stage != nullptr});
  auto shipment = std::make_shared<const cuda::Shipment>(*gpu_, items);
  for (std::size_t i = 0; i < cargo_.size(); ++i) {
    const Cargo& cargo = cargo_[i];
    in_field(source_.keys()[cargo.field], [&] {
      cargo.stage ? rows.run(cargo.field, *cargo.stage, draws, shipment->rows(i))
                  : shipment->locate_rows(i, rows_of(cargo.column, rows.first_rows()));
    });
  }
  shipment->send();
  return shipment;
}

void Delivery::receive(const cuda::Shipment& shipment, std::int64_t rows, std::span<Leaf> fields) const {
  std::vector<cuda::Shipment::Address> addresses;
  addresses.reserve(cargo_.size());
  const auto each = [&](const auto& work) {
    for (std::size_t i = 0; i < cargo_.size(); ++i)
      in_field(source_.keys()[cargo_[i].field], [&] { work(i, cargo_[i]); });
  };
  each([&](std::size_t, const Cargo& cargo) {
    Landing landing = cargo.pass.land(cargo.kind, {rows}, device_);
    addresses.push_back({landing.data, landing.stream});
    fields[cargo.field] = std::move(landing.leaf);
  });
  // After the allocations, in which a framework may run any code.
  each([&](std::size_t i, const Cargo& cargo) {
    if (cargo.stage) return;
    addresses[i].source_stream = stream_of_view(source_.parts[0]->columns[cargo.field], cargo.column);
    addresses[i].source = rows_of(cargo.column, {}).data;
  });
  shipment.unpack(addresses);
  each([&](std::size_t i, const Cargo& cargo) {
    shipment.check(i);
    fields[cargo.field] = cargo.pass.finished(std::move(fields[cargo.field]));
  });
}

}  // namespace batchtree
