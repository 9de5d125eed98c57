#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/transforms/ops.h"

/// Makes ops by name, so that another language needs no binding for each.
namespace batchtree {

/// An op's arguments, under the names that torchvision gives them. Each reader throws `DTypeError`, naming
/// the argument, for a value of another kind.
class OpArguments {
 public:
  using Name = const char*;

  virtual ~OpArguments() = default;

  /// Returns false for an argument that is left out or None.
  virtual bool has(Name name) const = 0;
  virtual bool is_text(Name name) const = 0;
  virtual std::string text(Name name) const = 0;
  /// One number counts as a list of one.
  virtual std::vector<transforms::Number> numbers(Name name) const = 0;
  virtual DType dtype(Name name) const = 0;
  virtual Format format(Name name) const = 0;
  virtual Key key(Name name) const = 0;
  virtual std::vector<Transform> transforms(Name name) const = 0;

  transforms::Number number(Name name) const;
  double real(Name name) const;
  std::int64_t integer(Name name) const;
  std::optional<std::int64_t> optional_integer(Name name) const;
  bool flag(Name name) const { return integer(name) != 0; }
  std::vector<double> reals(Name name) const;
  std::vector<std::int64_t> integers(Name name) const;
  std::array<double, 2> bounds(Name name) const;
  transforms::Size size(Name name) const;
  transforms::Padding padding(Name name) const;
  std::string stream() const { return has("stream") ? text("stream") : ""; }
};

struct OpMaker {
  std::string_view name;
  Transform (*make)(const OpArguments& given);
};

/// Throws `ArgumentError` if no family has the name.
Transform make_op(std::string_view name, const OpArguments& given);

// Each family's table is at the end of the file that defines its ops.

std::vector<OpMaker> affine_op_makers();
std::vector<OpMaker> augment_op_makers();
std::vector<OpMaker> blur_op_makers();
std::vector<OpMaker> choosing_op_makers();
std::vector<OpMaker> color_jitter_op_makers();
std::vector<OpMaker> color_op_makers();
std::vector<OpMaker> conversion_op_makers();
std::vector<OpMaker> decode_op_makers();
std::vector<OpMaker> format_op_makers();
std::vector<OpMaker> padding_op_makers();
std::vector<OpMaker> resize_op_makers();
std::vector<OpMaker> spatial_op_makers();
std::vector<OpMaker> token_op_makers();
std::vector<OpMaker> value_op_makers();

}  // namespace batchtree
