// torchvision uses these ops to turn a PIL image into a tensor. Here the image is a tensor already.
#include "batchtree/transforms/ops.h"
#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree::transforms {
namespace {

void put_channels_first(Planner& planner) {
  const Shape& shape = planner.shape();
  if (planner.letters() == "hwc") {
    planner.reorder({2, 0, 1}, "chw");
  } else if (shape.size() < 3) {
    fail<ShapeError>("shape {} has no axis for the channels; add one before the height",
                     planner.describe_shape());
  } else if (planner.seems_channels_last()) {
    fail<ShapeError>(R"(shape {} seems to have its channels last; put ToFormat("chw", source="hwc") first)",
                     planner.describe_shape());
  }
}

void describe_to_tensor(Planner& planner) {
  put_channels_first(planner);
  if (planner.dtype() == DType::boolean) planner.cast(DType::float32);
  if (planner.dtype() != DType::uint8) return;
  planner.cast(DType::float32);
  planner.apply(plan::Standardize{.mean = {0}, .std = {255}, .divides = true});
}

Transform::Step conversion(std::string_view name, void (*describe)(Planner&)) {
  return step_of({.name = name, .describe = describe, .reach = Op::Reach::row});
}

}  // namespace

ToImage::ToImage() : Transform(conversion("ToImage", put_channels_first)) {}

ToTensor::ToTensor() : Transform(conversion("ToTensor", describe_to_tensor)) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::conversion_op_makers() {
  using namespace transforms;
  return {
      {"ToImage", [](const OpArguments&) -> Transform { return ToImage(); }},
      {"ToTensor", [](const OpArguments&) -> Transform { return ToTensor(); }},
      {"PILToTensor",
       [](const OpArguments&) { return Transform(conversion("PILToTensor", put_channels_first)); }},
  };
}
