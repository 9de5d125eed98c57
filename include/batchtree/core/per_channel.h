#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

namespace batchtree {

/// One number for all channels, or one for each.
struct PerChannel {
  PerChannel(double value) : values{value} {}
  PerChannel(std::initializer_list<double> each) : values(each) {}
  PerChannel(std::vector<double> each) : values(std::move(each)) {}

  std::vector<double> values;
};

}  // namespace batchtree
