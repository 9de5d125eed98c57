#include "io/numpy/python_literal.h"

#include <charconv>

#include "batchtree/dict/tensor_dict.h"
#include "io/base/failures.h"
#include "io/base/strings.h"

namespace batchtree::io {
namespace {

// Each level of a structured dtype takes a list and a tuple.
constexpr int kMaxLiteralNesting = 2 * kMaxNesting + 4;

class LiteralParser {
 public:
  explicit LiteralParser(std::string_view text) : size_(text.size()), rest_(text) {}

  Literal whole() {
    Literal literal = value(0);
    skip_space();
    if (!rest_.empty()) refuse_here();
    return literal;
  }

 private:
  using Kind = Literal::Kind;

  Literal value(int depth) {
    if (depth > kMaxLiteralNesting) refuse("its fields nest past the limit of {} levels", kMaxNesting);
    if (take("(")) return sequence(Kind::tuple, ")", depth);
    if (take("[")) return sequence(Kind::list, "]", depth);
    if (take("{")) return sequence(Kind::dict, "}", depth);
    for (const std::string_view name : {"True", "False", "None"}) {
      if (take(name)) return {Kind::name, std::string(name)};
    }
    // Python 2 put a "u" before strings, and an "L" after long integers.
    for (const std::string_view opening : {"'", "\"", "u'", "u\""}) {
      if (take(opening)) return {Kind::string, string(opening.back())};
    }
    const std::int64_t number = integer(rest_.size(), 10);
    take("L");
    return {Kind::integer, "", number};
  }

  Literal sequence(Kind kind, std::string_view closing, int depth) {
    Literal literal{kind};
    while (!take(closing)) {
      literal.items.push_back(value(depth + 1));
      if (kind == Kind::dict) {
        if (!take(":")) refuse_here();
        literal.items.push_back(value(depth + 1));
      }
      if (!take(",") && !rest_.starts_with(closing)) refuse_here();
    }
    return literal;
  }

  std::string string(char quote) {
    std::string text;
    for (char letter = next(); letter != quote; letter = next()) {
      if (letter == '\\') {
        text += escape();
      } else {
        text += letter;
      }
    }
    return text;
  }

  std::string escape() {
    const char letter = next();
    if (const std::size_t simple = std::string_view("\\'\"nrt").find(letter);
        simple != std::string_view::npos)
      return {"\\'\"\n\r\t"[simple]};
    if (letter != 'x' && letter != 'u' && letter != 'U') refuse_here();
    const auto code = static_cast<char32_t>(integer(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16));
    return to_utf8({&code, 1});
  }

  std::int64_t integer(std::size_t most_digits, int base) {
    const std::string_view digits = rest_.substr(0, most_digits);
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
    if (error == std::errc::result_out_of_range) refuse("a size in its header overflows");
    if (error != std::errc() || number < 0) refuse_here();
    rest_.remove_prefix(end - digits.data());
    return number;
  }

  char next() {
    if (rest_.empty()) refuse_here();
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    return letter;
  }

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  [[noreturn]] void refuse_here() const {
    refuse("its header is not valid at byte {}", size_ - rest_.size());
  }

  std::size_t size_;
  std::string_view rest_;
};

}  // namespace

Literal parse_literal(std::string_view utf8) { return LiteralParser(utf8).whole(); }

std::string to_literal(std::string_view utf8) {
  std::string text = "'";
  for (const std::uint32_t code : to_utf32(utf8)) {
    const bool is_plain = code >= 0x20 && code < 0x7F && code != '\'' && code != '\\';
    text += is_plain ? std::string(1, static_cast<char>(code)) : fmt::format("\\U{:08x}", code);
  }
  return text + "'";
}

}  // namespace batchtree::io
