#include "transforms/recolor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/byte_color_loops.h"
#include "backends/cpu/float_color_loops.h"
#include "backends/cpu/image_loops.h"
#include "core/fail.h"

namespace batchtree {
namespace {

using Change = Recoloring::Kind;

/// One image, and the place for its result. Each channel has `count` values.
template <class T>
struct PlanarImage {
  const T* from;
  T* to;
  std::int64_t channels, result_channels, count, width;
  const BufferPool* scratch;

  template <class Loop>
  void write_gray(Loop gray) const {
    if (channels == 3) {
      gray({from, to, count});
    } else {
      std::copy_n(from, count, to);
    }
    for (std::int64_t channel = 1; channel < result_channels; ++channel)
      std::copy_n(to, count, to + channel * count);
  }
};

void recolor(const PlanarImage<std::uint8_t>& image, Recoloring change) {
  const cpu::ByteColorLoops& loops = cpu::select_byte_color();
  const cpu::BytePlane all{image.from, image.to, image.channels * image.count};
  const auto factor = static_cast<float>(change.amount);
  const auto for_each_plane = [&](const auto& work) {
    for (std::int64_t at = 0; at < all.count; at += image.count)
      work(cpu::BytePlane{all.from + at, all.to + at, image.count});
  };
  switch (change.kind) {
    case Change::brightness: return loops.blend_with_level(all, 0, factor);
    case Change::contrast: {
      if (image.channels == 3) loops.gray({image.from, image.to, image.count});
      const std::int64_t sum = loops.sum(image.channels == 3 ? image.to : image.from, image.count);
      const auto mean = static_cast<std::uint8_t>((2 * sum + image.count) / (2 * image.count));
      return loops.blend_with_level(all, mean, factor);
    }
    case Change::saturation: {
      // The grey waits in the plane that is written last.
      std::uint8_t* const gray = image.to + 2 * image.count;
      loops.gray({image.from, gray, image.count});
      return for_each_plane([&](cpu::BytePlane plane) { loops.blend_with_plane(plane, gray, factor); });
    }
    case Change::sharpness:
      return for_each_plane([&](cpu::BytePlane plane) {
        loops.smooth(plane, image.width);
        loops.blend_with_plane(plane, plane.to, factor);
      });
    case Change::hue:
      return loops.turn_hue({image.from, image.to, image.count},
                            static_cast<std::uint8_t>(static_cast<int>(change.amount * 255)));
    case Change::solarize:
      return loops.invert_and_mask(all, static_cast<int>(std::clamp(std::ceil(change.amount), 0.0, 256.0)),
                                   255);
    case Change::posterize:
      return loops.invert_and_mask(all, 256,
                                   static_cast<std::uint8_t>(0xFF00 >> static_cast<int>(change.amount)));
    case Change::gray: return image.write_gray(loops.gray);
    case Change::invert: return loops.invert_and_mask(all, 0, 255);
    case Change::autocontrast:
      return for_each_plane([&](cpu::BytePlane plane) {
        loops.look_up(plane, cpu::stretching_table(loops.extremes(plane.from, plane.count)));
      });
    case Change::equalize:
      return for_each_plane([&](cpu::BytePlane plane) {
        loops.look_up(plane, cpu::equalizing_table(plane.from, plane.count));
      });
  }
}

void recolor(const PlanarImage<float>& image, Recoloring change) {
  const cpu::FloatColorLoops& loops = cpu::select_float_color();
  const cpu::FloatPlane all{image.from, image.to, image.channels * image.count};
  const auto for_each_plane = [&](const auto& work) {
    for (std::int64_t at = 0; at < all.count; at += image.count)
      work(cpu::FloatPlane{all.from + at, all.to + at, image.count});
  };
  const auto adjust = [&](cpu::Adjustment adjustment) {
    std::copy_n(all.from, all.count, all.to);
    cpu::select_color()({image.to, image.channels, image.count, 1, false}, adjustment, change.amount);
  };
  switch (change.kind) {
    case Change::brightness: return adjust(cpu::Adjustment::brightness);
    case Change::contrast: return adjust(cpu::Adjustment::contrast);
    case Change::saturation: return adjust(cpu::Adjustment::saturation);
    case Change::sharpness:
      return for_each_plane([&](cpu::FloatPlane plane) { loops.sharpen(plane, image.width, change.amount); });
    case Change::hue: return adjust(cpu::Adjustment::hue);
    case Change::solarize: return loops.solarize(all, static_cast<float>(change.amount));
    case Change::posterize:
      return loops.posterize(all, static_cast<float>(1 << static_cast<int>(change.amount)));
    case Change::gray: return image.write_gray(loops.gray);
    case Change::invert: return loops.solarize(all, -std::numeric_limits<float>::infinity());
    case Change::autocontrast: return for_each_plane(loops.autocontrast);
    case Change::equalize: {
      const Tensor room = pooled_tensor(*image.scratch, {2, all.count}, DType::uint8);
      auto* const bytes = reinterpret_cast<std::uint8_t*>(room.data());
      loops.to_bytes(all.from, bytes, all.count);
      recolor(
          {bytes, bytes + all.count, image.channels, image.channels, image.count, image.width, image.scratch},
          change);
      return loops.from_bytes(bytes + all.count, all.to, all.count);
    }
  }
}

template <class T>
void recolor_images(const Tensor& from, const Tensor& to, Recoloring change, const BufferPool* scratch) {
  const auto channels_of = [](const Tensor& images) { return images.rank() > 2 ? images.size(-3) : 1; };
  PlanarImage<T> image{reinterpret_cast<const T*>(from.data()),
                       reinterpret_cast<T*>(to.data()),
                       channels_of(from),
                       channels_of(to),
                       from.size(-2) * from.size(-1),
                       from.size(-1),
                       scratch};
  for (const T* const end = image.from + from.numel(); image.from < end;) {
    recolor(image, change);
    image.from += image.channels * image.count;
    image.to += image.result_channels * image.count;
  }
}

bool is_pointwise(Change kind) {
  return kind != Change::contrast && kind != Change::sharpness && kind != Change::autocontrast &&
         kind != Change::equalize;
}

}  // namespace

Planes planes_to_recolor(const RowLayout& layout, Recoloring change) {
  const Planes planes(layout);
  const bool lacks_axis = change.kind == Change::gray && change.amount == 3 && !planes.has_channel_axis();
  if (lacks_axis || (planes.channels() != 1 && planes.channels() != 3)) {
    fail<ShapeError>("expected images of 1 or 3 channels but got shape {}", Planner(layout).describe_shape());
  }
  if (change.kind == Change::solarize && layout.dtype != DType::uint8 && change.amount > 1)
    fail<ArgumentError>("expected a threshold of at most 1 for floats but got {}", change.amount);
  return planes;
}

LazyRow recolored(const LazyRow& input, Recoloring change, const BufferPool* scratch) {
  const Planes planes = planes_to_recolor(input.layout, change);
  if (planes.channels() == 1 && (change.kind == Change::saturation || change.kind == Change::hue))
    return input;
  const bool sets_channels = change.kind == Change::gray && change.amount > 0;
  return planes.map(input, sets_channels ? static_cast<std::int64_t>(change.amount) : planes.channels(),
                    is_pointwise(change.kind), scratch,
                    [change, scratch](const Tensor& from, const Tensor& to) {
                      if (from.dtype() == DType::uint8)
                        return recolor_images<std::uint8_t>(from, to, change, scratch);
                      recolor_images<float>(from, to, change, scratch);
                    });
}

}  // namespace batchtree
