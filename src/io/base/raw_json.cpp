#include "io/base/raw_json.h"

#include "io/base/failures.h"
#include "io/base/json.h"

namespace batchtree::io {
namespace {

class JsonCutter {
 public:
  explicit JsonCutter(std::string_view text) : text_(text), at_(text.starts_with("\xEF\xBB\xBF") ? 3 : 0) {}

  /// Calls `part` for each item between the brackets, which must enclose all of the text.
  template <class Part>
  void parts(char opening, char closing, const Part& part) {
    expect(opening);
    if (!takes(closing)) {
      do {
        part();
      } while (takes(','));
      expect(closing);
    }
    skip_space();
    if (at_ < text_.size()) stop();
  }

  std::string_view value() {
    skip_space();
    const std::size_t start = at_;
    for (std::size_t depth = 0;;) {
      const char letter = peek();
      const bool closes = letter == ']' || letter == '}';
      if (depth == 0 && (closes || letter == ',' || letter == ':' || kSpace.find(letter) != kSpace.npos))
        break;
      ++at_;
      if (letter == '"') skip_string();
      if (letter == '[' || letter == '{') ++depth;
      if (closes) --depth;
    }
    if (at_ == start) stop();
    return text_.substr(start, at_ - start);
  }

  std::string key() {
    const std::string_view quoted = value();
    const Json name = quoted.starts_with('"') ? Json::parse(quoted, nullptr, false) : Json();
    if (!name.is_string()) stop();
    expect(':');
    return name;
  }

 private:
  static constexpr std::string_view kSpace = " \t\r\n";

  [[noreturn]] void stop() const { refuse("its content is not valid JSON at byte {}", at_ + 1); }
  char peek() const {
    if (at_ >= text_.size()) stop();
    return text_[at_];
  }
  void skip_space() { at_ = std::min(text_.find_first_not_of(kSpace, at_), text_.size()); }
  void skip_string() {
    while (peek() != '"') at_ += peek() == '\\' ? 2 : 1;
    ++at_;
  }
  bool takes(char letter) {
    skip_space();
    if (peek() != letter) return false;
    ++at_;
    return true;
  }
  void expect(char letter) {
    if (!takes(letter)) stop();
  }

  std::string_view text_;
  std::size_t at_;
};

}  // namespace

std::vector<RawMember> raw_members(std::string_view object) {
  std::vector<RawMember> members;
  JsonCutter cutter(object);
  cutter.parts('{', '}', [&] { members.push_back({cutter.key(), cutter.value()}); });
  return members;
}

std::vector<std::string_view> raw_items(std::string_view list) {
  if (!list.starts_with('[')) refuse("expected a list of values but got {:?}", list.substr(0, 20));
  std::vector<std::string_view> items;
  JsonCutter cutter(list);
  cutter.parts('[', ']', [&] { items.push_back(cutter.value()); });
  return items;
}

}  // namespace batchtree::io
