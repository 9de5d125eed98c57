#include "transforms/op.h"

#include "core/fail.h"

namespace batchtree {

void check_probability(std::string_view op, double p) {
  if (!(p >= 0 && p <= 1)) fail<ArgumentError>("{}: expected p from 0 to 1 but got {}", op, p);
}

}  // namespace batchtree
