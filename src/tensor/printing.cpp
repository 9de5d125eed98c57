#include <fmt/format.h>

#include <complex>
#include <ostream>

#include "batchtree/tensor/tensor.h"

namespace batchtree {
namespace {

constexpr std::int64_t kLongest = 1000;
constexpr std::size_t kLineWidth = 90;
constexpr std::string_view kOpening = "Tensor(";

std::string format_real(double value, int precision) {
  std::string text = fmt::format("{:.{}g}", value, precision);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += '.';
  return text;
}

std::string format_element(const Tensor& element, int precision) {
  const DType dtype = element.dtype();
  if (dtype == DType::string) return fmt::format("{:?}", element.get<std::string>({}));
  if (dtype == DType::boolean) return element.to(DType::uint8).get<std::uint8_t>({}) != 0 ? "True" : "False";
  if (dtype == DType::uint64) return std::to_string(element.get<std::uint64_t>({}));
  if (is_integer(dtype)) return std::to_string(element.to(DType::int64).get<std::int64_t>({}));
  const auto value = element.to(DType::complex128).get<std::complex<double>>({});
  if (!is_complex(dtype)) return format_real(value.real(), precision);
  return fmt::format("{}{}{}j", format_real(value.real(), precision), std::signbit(value.imag()) ? '-' : '+',
                     format_real(std::abs(value.imag()), precision));
}

/// Lays the values out as NumPy does. It prints twice: once to find the widest value, and again to align the
/// rest to it.
class Printer {
 public:
  Printer(const Tensor& tensor, int precision) : precision_(precision), rank_(tensor.rank()) {
    if (tensor.numel() > kLongest) {
      // Three values are shown at each end of every axis, or fewer where many axes would multiply that.
      edge_ = 3;
      while (edge_ > 1 && shown(tensor.shape()) > 10 * kLongest) --edge_;
    }
    print(tensor);
    text_ = kOpening;
    line_start_ = 0;
    print(tensor);
  }

  const std::string& text() const { return text_; }

 private:
  std::int64_t shown(const Shape& shape) const {
    std::int64_t count = 1;
    for (const std::int64_t size : shape) count *= std::min(size, 2 * edge_);
    return count;
  }

  void new_line(int blank_lines, int depth) {
    text_.append(blank_lines + 1, '\n');
    line_start_ = text_.size();
    text_.append(kOpening.size() + depth, ' ');
  }

  void print(const Tensor& part) {
    if (part.rank() == 0) {
      const std::string value = format_element(part.to(Device()), precision_);
      if (part.dtype() != DType::string) width_ = std::max(width_, value.size());
      text_ += fmt::format("{:>{}}", value, width_);
      return;
    }
    text_ += '[';
    for (std::int64_t i = 0; i < part.size(0); ++i) {
      if (i > 0) text_ += ',';
      if (i > 0 && part.rank() == 1 && text_.size() - line_start_ + width_ < kLineWidth) {
        text_ += ' ';
      } else if (i > 0) {
        new_line(part.rank() > 2 ? 1 : 0, rank_ - part.rank() + 1);
      }
      if (edge_ > 0 && i == edge_ && part.size(0) > 2 * edge_) {
        text_ += "...";
        i = part.size(0) - edge_ - 1;
      } else {
        print(part.row(i));
      }
    }
    text_ += ']';
  }

  int precision_;
  int rank_;
  std::int64_t edge_ = 0;
  std::size_t width_ = 1;
  std::size_t line_start_ = 0;
  std::string text_;
};

std::string attributes_of(const Tensor& tensor) {
  std::string text = fmt::format("dtype={}", name(tensor.dtype()));
  if (tensor.format() != Format::unspecified) text += fmt::format(", format={}", name(tensor.format()));
  if (tensor.defined() && !tensor.device().is_cpu())
    text += fmt::format(", device={:?}", to_string(tensor.device()));
  return text;
}

}  // namespace

std::string describe(const Tensor& tensor) {
  if (!tensor.defined()) return fmt::format("Tensor(undefined, {})", attributes_of(tensor));
  return fmt::format("Tensor(shape={}, {})", to_string(tensor.shape()), attributes_of(tensor));
}

std::string to_string(const Tensor& tensor, int precision) {
  if (tensor.numel() == 0) return describe(tensor);
  const std::string shape =
      tensor.numel() > kLongest ? fmt::format("shape={}, ", to_string(tensor.shape())) : "";
  return fmt::format("{}, {}{})", Printer(tensor, std::clamp(precision, 1, 17)).text(), shape,
                     attributes_of(tensor));
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }

}  // namespace batchtree
