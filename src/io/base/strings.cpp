#include "io/base/strings.h"

#include <algorithm>
#include <cwchar>
#include <locale>
#include <vector>

#include "io/base/arrays.h"

namespace batchtree::io {
namespace {

using Utf8Facet = std::codecvt<char32_t, char8_t, std::mbstate_t>;

const Utf8Facet& utf8_facet() {
  static const auto& facet = std::use_facet<Utf8Facet>(std::locale::classic());
  return facet;
}

// The facet does not reject surrogates, so they are checked here.
bool has_surrogate(std::u32string_view text) {
  return std::ranges::any_of(text, [](char32_t letter) { return letter >= 0xD800 && letter <= 0xDFFF; });
}

}  // namespace

JoinedStrings join_strings(const Tensor& strings) {
  const Tensor offsets = Tensor::zeros({strings.numel() + 1}, DType::int64);
  const std::span<std::int64_t> ends = offsets.values<std::int64_t>();
  const std::vector<std::string> texts = strings.strings();
  for (std::size_t i = 0; i < texts.size(); ++i) ends[i + 1] = ends[i] + std::ssize(texts[i]);
  const Tensor bytes = Tensor::empty({ends.back()}, DType::uint8);
  char* next = reinterpret_cast<char*>(bytes.data());
  for (const std::string& text : texts) next = std::ranges::copy(text, next).out;
  return {bytes, offsets};
}

Tensor split_strings(const JoinedStrings& joined, const Shape& shape) {
  const std::int64_t count = element_count(shape);
  if (joined.bytes.dtype() != DType::uint8 || joined.bytes.rank() != 1 ||
      joined.offsets.dtype() != DType::int64 || joined.offsets.shape() != Shape{count + 1}) {
    refuse("expected bytes and {} offsets but got {} and {}", count + 1, describe(joined.bytes),
           describe(joined.offsets));
  }
  const auto offsets = joined.offsets.values<const std::int64_t>();
  if (offsets.front() != 0 || offsets.back() != joined.bytes.numel() || !std::ranges::is_sorted(offsets))
    refuse("the offsets of its strings overlap or are out of range");
  const std::string_view bytes = bytes_of(joined.bytes);
  std::vector<std::string_view> texts(count);
  for (std::int64_t i = 0; i < count; ++i) texts[i] = bytes.substr(offsets[i], offsets[i + 1] - offsets[i]);
  return Tensor::from_values(texts).reshape(shape);
}

std::string to_utf8(std::u32string_view text) {
  std::string out(4 * text.size(), '\0');
  auto* const begin = reinterpret_cast<char8_t*>(out.data());
  std::mbstate_t state{};
  const char32_t* read = nullptr;
  char8_t* end = begin;
  if (utf8_facet().out(state, text.data(), text.data() + text.size(), read, begin, begin + out.size(), end) !=
          Utf8Facet::ok ||
      has_surrogate(text)) {
    fail<ArgumentError>("a string is not valid Unicode");
  }
  out.resize(end - begin);
  return out;
}

std::u32string to_utf32(std::string_view text) {
  std::u32string out(text.size(), U'\0');
  const auto* const begin = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  const char8_t* read = nullptr;
  char32_t* end = out.data();
  const auto result =
      utf8_facet().in(state, begin, begin + text.size(), read, out.data(), out.data() + out.size(), end);
  out.resize(end - out.data());
  if (result != Utf8Facet::ok || has_surrogate(out)) fail<ArgumentError>("a string is not valid UTF-8");
  return out;
}

bool is_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char letter) { return letter < 0x80; })) return true;
  try {
    to_utf32(text);
    return true;
  } catch (const ArgumentError&) {
    return false;
  }
}

std::string percent_escaped(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool is_plain =
        code >= 0x20 && code != 0x7F && letter != '%' && special.find(letter) == special.npos;
    escaped += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", code);
  }
  return escaped;
}

}  // namespace batchtree::io
