#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "batchtree/transforms/batch_transform.h"
#include "batchtree/transforms/image_ops.h"
#include "batchtree/transforms/ops.h"
#include "batchtree/transforms/padding.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/dict/py_dict.h"
#include "bindings/loader/steps.h"
#include "core/fail.h"
#include "transforms/pipeline.h"

namespace batchtree::python {
namespace {

namespace ops = transforms;
using Reals = std::vector<double>;
using Bounds = std::array<double, 2>;

std::optional<std::int64_t> to_optional_int(nb::handle integer) {
  return integer.is_none() ? std::nullopt : std::optional(to_int64(integer));
}

ops::Size to_size(nb::handle given) {
  const Dims sides = to_dims(given);
  if (sides.empty() || sides.size() > 2)
    fail<ArgumentError>("expected a size of 1 or 2 numbers but got {}", sides.size());
  return {sides[0], sides[sides.size() - 1]};
}

ops::Padding to_padding(nb::handle given) {
  const Dims sides = to_dims(given);
  if (sides.size() == 4) return {sides[0], sides[1], sides[2], sides[3]};
  if (sides.empty() || sides.size() > 2) {
    fail<ArgumentError>("expected a padding of 1, 2 or 4 numbers but got {}", sides.size());
  }
  return {sides[0], sides[sides.size() - 1]};
}

std::optional<ops::Number> to_number(nb::handle number) {
  if (number.is_none()) return std::nullopt;
  if (PyLong_Check(number.ptr())) return to_int64(number);
  return nb::cast<double>(number);
}

nb::object apply(const nb::list& steps, nb::handle array, bool batched, std::optional<std::uint64_t> seed) {
  std::vector<Leaf> masks;
  const Leaf result =
      apply_transform(to_transform(steps, batched, std::nullopt),
                      takes_rows(steps) ? rows_leaf(array, batched) : to_leaf(array), batched, seed, &masks);
  if (masks.empty()) return give_object(result);
  nb::list results;
  results.append(give_object(result));
  for (const Leaf& mask : masks) results.append(give_object(mask));
  return nb::tuple(results);
}

void bind_row_ops(nb::class_<Transform>& op) {
  op.def_static("decode_image",
                [](const std::string& mode, bool apply_exif_orientation, bool reduced_scale,
                   nb::handle max_pixels) -> Transform {
                  return ops::DecodeImage({ops::parse_image_mode(mode), apply_exif_orientation, reduced_scale,
                                           to_int64(max_pixels)});
                })
      .def_static(
          "resize",
          [](nb::handle size, const std::string& interpolation, nb::handle max_size,
             bool antialias) -> Transform {
            const ops::ResizeOptions options{ops::parse_interpolation(interpolation),
                                             to_optional_int(max_size), antialias};
            return to_dims(size).size() == 1 ? ops::Resize(to_dims(size)[0], options)
                                             : ops::Resize(to_size(size), options);
          },
          "size"_a, "interpolation"_a, "max_size"_a.none(), "antialias"_a)
      .def_static("random_resized_crop",
                  [](nb::handle size, Bounds scale, Bounds ratio, const std::string& interpolation,
                     bool antialias, const std::string& stream) -> Transform {
                    return ops::RandomResizedCrop(
                        to_size(size),
                        {scale, ratio, ops::parse_interpolation(interpolation), antialias, stream});
                  })
      .def_static("color_jitter",
                  [](Bounds brightness, Bounds contrast, Bounds saturation, Bounds hue,
                     const std::string& stream) -> Transform {
                    return ops::ColorJitter({brightness, contrast, saturation, hue, stream});
                  })
      .def_static(
          "pad_sequence",
          [](nb::handle value, nb::handle max_length, nb::handle multiple_of, bool on_left,
             nb::handle mask) -> Transform {
            return ops::PadSequence({*to_number(value), to_optional_int(max_length), to_int64(multiple_of),
                                     on_left ? ops::Side::left : ops::Side::right,
                                     mask.is_none() ? std::nullopt : std::optional(required_key(mask))});
          },
          "value"_a, "max_length"_a.none(), "multiple_of"_a, "on_left"_a, "mask"_a.none())
      .def_prop_ro("mask_keys", [](const Transform& self) {
        nb::list keys;
        for (const Key& key : mask_keys(self)) keys.append(to_python(key));
        return keys;
      });
  op.attr("default_max_pixels") = ops::kDefaultMaxPixels;
}

template <class Op>
BatchTransform make_mix(double alpha, std::optional<std::int64_t> num_classes) {
  return Op({.alpha = alpha, .num_classes = num_classes});
}

nb::tuple mix(const BatchTransform& op, nb::handle images, nb::handle labels, std::uint64_t seed) {
  const Leaf image = to_leaf(images);
  const Leaf label = to_leaf(labels);
  const TensorDict mixed =
      op(TensorDict({{"image", image.to_tensor()}, {"label", label.to_tensor()}}, {}), RandomKey(seed));
  return nb::make_tuple(give_object(image.derived(mixed.at("image"))),
                        give_object(label.derived(mixed.at("label"))));
}

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::class_<Transform> op(module, "Op");
  bind_row_ops(op);
  op.def_prop_ro("is_random", &Transform::is_random)
      .def_static(
          "to_dtype",
          [](nb::handle dtype, bool scale) -> Transform { return ops::ToDtype(to_dtype(dtype), {scale}); },
          "dtype"_a.none(), "scale"_a)
      .def_static(
          "normalize",
          [](const Reals& mean, const Reals& std, std::optional<int> axis) -> Transform {
            return ops::Normalize(mean, std, {axis});
          },
          "mean"_a, "std"_a, "axis"_a.none())
      .def_static(
          "dequantize",
          [](const Reals& scale, const Reals& zero_point, std::optional<int> axis) -> Transform {
            return ops::Dequantize(scale, zero_point, {axis});
          },
          "scale"_a, "zero_point"_a, "axis"_a.none())
      .def_static(
          "clip",
          [](nb::handle min, nb::handle max) -> Transform {
            return ops::Clip(to_number(min), to_number(max));
          },
          "min"_a.none(), "max"_a.none())
      .def_static(
          "to_format",
          [](nb::handle format, nb::handle source) -> Transform {
            return ops::ToFormat(to_format(format), {to_format(source)});
          },
          "format"_a.none(), "source"_a.none())
      .def_static("pad",
                  [](nb::handle padding, const Reals& fill, nb::handle mode) -> Transform {
                    return ops::Pad(to_padding(padding),
                                    {fill, ops::parse_padding_mode(text_of(nb::str("{}").format(mode)))});
                  })
      .def_static("center_crop", [](nb::handle size) -> Transform { return ops::CenterCrop(to_size(size)); })
      .def_static("random_crop",
                  [](nb::handle size, nb::handle padding, bool pad_if_needed, const Reals& fill,
                     nb::handle mode, const std::string& stream) -> Transform {
                    return ops::RandomCrop(
                        to_size(size),
                        {to_padding(padding), pad_if_needed, fill,
                         ops::parse_padding_mode(text_of(nb::str("{}").format(mode))), stream});
                  })
      .def_static("horizontal_flip",
                  [](double p, const std::string& stream) -> Transform {
                    return ops::RandomHorizontalFlip(p, {stream});
                  })
      .def_static("vertical_flip",
                  [](double p, const std::string& stream) -> Transform {
                    return ops::RandomVerticalFlip(p, {stream});
                  })
      .def_static(
          "random_erasing",
          [](double p, std::array<double, 2> scale, std::array<double, 2> ratio,
             const std::optional<Reals>& value, const std::string& stream) -> Transform {
            return ops::RandomErasing({p, scale, ratio, value, stream});
          },
          "p"_a, "scale"_a, "ratio"_a, "value"_a.none(), "stream"_a)
      .def_static("gaussian_noise",
                  [](double mean, double sigma, bool clip, const std::string& stream) -> Transform {
                    return ops::GaussianNoise({mean, sigma, clip, stream});
                  })
      .def_static("one_hot", [](nb::handle classes) -> Transform { return ops::OneHot(to_int64(classes)); });

  nb::class_<BatchTransform>(module, "Mix")
      .def_static("mix_up", &make_mix<ops::MixUp>, "alpha"_a, "num_classes"_a.none())
      .def_static("cut_mix", &make_mix<ops::CutMix>, "alpha"_a, "num_classes"_a.none())
      .def("__call__", &mix, "images"_a, "labels"_a, "seed"_a,
           nb::sig("def __call__(self, images: object, labels: object, seed: int) -> tuple[typing.Any, "
                   "typing.Any]"));

  module.def("takes_rows", [](const nb::list& steps) { return takes_rows(steps); }, "steps"_a);
  module.def("apply", &apply, "steps"_a, "array"_a.none(), "batched"_a, "seed"_a.none());
}

}  // namespace batchtree::python
