#include "io/tar/tar_members.h"

#include <charconv>
#include <optional>

#include "io/base/gzip.h"

namespace batchtree::io {
namespace {

constexpr std::int64_t kMaxTarExtension = 1 << 20;
/// This is more than the padding of any tar program.
constexpr std::int64_t kMaxTarPadding = 4 << 20;

std::string_view up_to_nul(std::string_view text) { return text.substr(0, text.find('\0')); }

std::optional<std::int64_t> whole_count(std::string_view digits, int base) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  if (error != std::errc() || end != digits.data() + digits.size() || value < 0) return std::nullopt;
  return value;
}

/// Parses a number in octal, or in the binary form that GNU uses for larger ones.
std::optional<std::int64_t> tar_number(std::string_view field) {
  if (field[0] == '\x80') {
    std::int64_t value = 0;
    for (const unsigned char byte : field.substr(1)) {
      if (value >> 54 != 0) return std::nullopt;
      value = value << 8 | byte;
    }
    return value;
  }
  field = up_to_nul(field);
  const std::size_t first = field.find_first_not_of(' ');
  if (first == field.npos) return 0;
  return whole_count(field.substr(first, field.find_last_not_of(' ') + 1 - first), 8);
}

bool has_tar_checksum(std::string_view header) {
  constexpr std::size_t kAt = 148, kLength = 8;
  // Some old programs added signed bytes.
  std::int64_t sum = kLength * ' ', high_bytes = 0;
  for (const std::string_view part : {header.substr(0, kAt), header.substr(kAt + kLength)}) {
    for (const unsigned char byte : part) {
      sum += byte;
      high_bytes += byte >> 7;
    }
  }
  const std::optional<std::int64_t> stated = tar_number(header.substr(kAt, kLength));
  return stated == sum || stated == sum - 256 * high_bytes;
}

std::string name_in_tar_header(std::string_view header) {
  const std::string_view name = up_to_nul(header.substr(0, 100));
  // GNU keeps other things where POSIX has the prefix.
  const bool is_posix = header.substr(257, 6) == std::string_view("ustar\0", 6);
  const std::string_view prefix = is_posix ? up_to_nul(header.substr(345, 155)) : "";
  return prefix.empty() ? std::string(name) : fmt::format("{}/{}", prefix, name);
}

/// What the headers before a member's own say of it.
struct TarOverrides {
  std::optional<std::string> name;
  std::optional<std::int64_t> size;
  bool is_sparse = false;
};

void read_pax_records(std::string_view text, TarOverrides& overrides) {
  while (!text.empty() && text[0] != '\0') {
    const std::size_t space = text.find(' '), equals = text.find('=');
    const auto length = static_cast<std::size_t>(whole_count(text.substr(0, space), 10).value_or(0));
    if (length > text.size() || equals >= length || space > equals || text[length - 1] != '\n')
      refuse("it is damaged: a pax header has the record {:?}", text.substr(0, 40));
    const std::string_view key = text.substr(space + 1, equals - space - 1);
    const std::string_view value = text.substr(equals + 1, length - equals - 2);
    if (key == "path") overrides.name = value;
    if (key == "size") overrides.size = whole_count(value, 10);
    if (key == "size" && !overrides.size)
      refuse("it is damaged: a pax header has the size {:?}", value.substr(0, 40));
    overrides.is_sparse |= key.starts_with("GNU.sparse.");
    text.remove_prefix(length);
  }
}

/// Where the zeros that begin at `at` end.
std::int64_t past_tar_padding(std::int64_t at, std::int64_t size, const TarReader& read) {
  for (const std::int64_t begin = at; at < size; at += kTarBlock) {
    if (read(at, std::min(kTarBlock, size - at)).find_first_not_of('\0') != std::string_view::npos) break;
    if (at - begin > kMaxTarPadding)
      refuse("it has only zeros for megabytes from byte {}, as an unfinished download has", begin);
  }
  return at;
}

[[noreturn]] void refuse_tar_header(std::string_view block, std::int64_t at, std::string_view last) {
  if (at > 0) refuse("it is damaged: there is no header at byte {}, after {:?}", at, last);
  refuse_other_compression(block);
  refuse("it is not a tar: it begins {:?}", block.substr(0, 40));
}

}  // namespace

bool is_tar(const Bytes& head) {
  const std::string block =
      is_gzip(head) ? gunzip_start(head, kTarBlock) : std::string(head.text().substr(0, kTarBlock));
  return std::ssize(block) == kTarBlock && block.substr(257, 5) == "ustar" && has_tar_checksum(block);
}

void visit_tar(std::int64_t size, const TarReader& read, const std::function<void(const TarMember&)>& visit) {
  if (size == 0) refuse("it is empty");
  TarOverrides overrides;
  TarMember member;
  bool has_ended = false;
  for (std::int64_t at = 0; at < size;) {
    const std::string_view header = read(at, std::min(kTarBlock, size - at));
    if (std::ssize(header) < kTarBlock && at > 0)
      refuse("it is truncated: it ends within the header after {:?}", member.name);
    if (std::ssize(header) < kTarBlock) refuse_tar_header(header, at, "");
    has_ended = header.find_first_not_of('\0') == header.npos;
    if (has_ended) {
      const std::int64_t end = past_tar_padding(at, size, read);
      // A tar ends with two such blocks, so one alone has taken the place of a header.
      if (end < size && end - at < 2 * kTarBlock) refuse_tar_header("", at, member.name);
      at = end;
      continue;
    }
    const std::optional<std::int64_t> stated = tar_number(header.substr(124, 12));
    if (!stated || !has_tar_checksum(header)) refuse_tar_header(header, at, member.name);
    const char type = header[156];
    const bool is_extension = std::string_view("xXgLK").find(type) != std::string_view::npos;
    const bool has_content = type < '1' || type > '6';
    if (!is_extension) member.name = overrides.name ? *overrides.name : name_in_tar_header(header);
    member.start = at + kTarBlock;
    member.size = is_extension ? *stated : has_content ? overrides.size.value_or(*stated) : 0;
    if (member.size > size - member.start)
      refuse("it is truncated: it ends {} {:?}", is_extension ? "in the header after" : "within",
             member.name);
    at = member.start + (member.size + kTarBlock - 1) / kTarBlock * kTarBlock;
    if (is_extension) {
      if (member.size > kMaxTarExtension)
        refuse("it has a header of {} bytes, and the limit is {}", member.size, kMaxTarExtension);
      if (type == 'L') overrides.name = up_to_nul(read(member.start, member.size));
      if (type == 'x' || type == 'X') read_pax_records(read(member.start, member.size), overrides);
      continue;
    }
    if (type == 'S' || overrides.is_sparse)
      refuse("its member {:?} is sparse; make the tar without --sparse", member.name);
    member.is_link = type == '1' || type == '2';
    if (member.is_link || type == '0' || type == '\0' || type == '7') visit(member);
    overrides = {};
  }
  if (!has_ended)
    refuse("it is truncated, or its writer was not closed: nothing marks its end after {:?}", member.name);
}

}  // namespace batchtree::io
