#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

namespace batchtree {

/// Holds one number for all channels, or one number for each channel.
struct PerChannel {
  PerChannel(double value) : values{value} {}
  PerChannel(std::initializer_list<double> each) : values(each) {}
  PerChannel(std::vector<double> each) : values(std::move(each)) {}

  std::vector<double> values;
};

}  // namespace batchtree
