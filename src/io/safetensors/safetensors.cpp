#include "io/safetensors/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "batchtree/io/files.h"
#include "io/base/arrays.h"
#include "io/base/json.h"
#include "io/base/layout.h"
#include "io/base/small_floats.h"

namespace batchtree::io {
namespace {

constexpr std::int64_t kLengthBytes = 8;
constexpr std::string_view kMetadata = "__metadata__";
constexpr std::string_view kLayoutKey = "batchtree";

struct SafetensorsType {
  std::string_view name;
  DType dtype;
};

constexpr auto kSafetensorsTypes = std::to_array<SafetensorsType>({
    {"BOOL", DType::boolean},
    {"I8", DType::int8},
    {"I16", DType::int16},
    {"I32", DType::int32},
    {"I64", DType::int64},
    {"U8", DType::uint8},
    {"U16", DType::uint16},
    {"U32", DType::uint32},
    {"U64", DType::uint64},
    {"F16", DType::float16},
    {"BF16", DType::bfloat16},
    {"F32", DType::float32},
    {"F64", DType::float64},
    {"C64", DType::complex64},
});

struct Slot {
  std::string name;
  DType dtype = DType::float32;
  const SmallFloat* small_float = nullptr;
  Shape shape{};
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

Slot read_slot(const std::string& name, const Json& entry) {
  Slot slot{name};
  const std::string& type = as_text(member(entry, "dtype"), "the dtype");
  const auto* known = std::ranges::find(kSafetensorsTypes, type, &SafetensorsType::name);
  slot.small_float = find_small_float(type);
  if (known < kSafetensorsTypes.end()) {
    slot.dtype = known->dtype;
  } else if (slot.small_float == nullptr) {
    refuse("dtype {:?} is not supported", type);
  }
  slot.shape = as_shape(member(entry, "shape"), "the shape");
  const Json::array_t& offsets = as_list(member(entry, "data_offsets"), "the offsets");
  if (offsets.size() != 2) refuse("expected 2 offsets but got {}", offsets.size());
  slot.begin = as_count(offsets[0], "an offset");
  slot.end = as_count(offsets[1], "an offset");
  const std::int64_t bits = slot.small_float != nullptr ? slot.small_float->bits : info(slot.dtype).bits;
  const std::int64_t size = (element_count(slot.shape) * bits + 7) / 8;
  if (slot.end - slot.begin != size) {
    refuse("{} of shape {} takes {} bytes, but its offsets are {} and {}", type, to_string(slot.shape), size,
           slot.begin, slot.end);
  }
  return slot;
}

struct SafetensorsHeader {
  /// The slots are in the order of their data, which they cover without a gap.
  std::vector<Slot> slots;
  Json layout;
  std::int64_t data_size = 0;
};

std::int64_t data_start(const Bytes& content) {
  const auto length = content.little_endian<std::uint64_t>(0);
  check_header_size(length, "header");
  return kLengthBytes + static_cast<std::int64_t>(length);
}

SafetensorsHeader read_safetensors_header(const Bytes& content) {
  const JsonObject parsed =
      parse_object(content.part(kLengthBytes, data_start(content) - kLengthBytes, "header").text(), "header");
  SafetensorsHeader header;
  header.layout = member(member(parsed.value, kMetadata), kLayoutKey);
  for (const std::string& name : parsed.keys) {
    if (name != kMetadata)
      header.slots.push_back(in_field(name, [&] { return read_slot(name, parsed.value[name]); }));
  }
  std::ranges::stable_sort(header.slots, {},
                           [](const Slot& slot) { return std::pair(slot.begin, slot.end); });
  for (const Slot& slot : header.slots) {
    if (slot.begin != header.data_size) {
      refuse("field {:?} begins at offset {} and so {} the data before it, which ends at {}", slot.name,
             slot.begin, slot.begin < header.data_size ? "overlaps" : "leaves a gap after", header.data_size);
    }
    header.data_size = slot.end;
  }
  return header;
}

std::string safetensors_name(const Key& key) {
  const std::string name = fmt::to_string(fmt::join(key.parts(), "."));
  return name == kMetadata ? name + "~" : name;
}

}  // namespace

std::int64_t safetensors_size(const Bytes& head) {
  const std::int64_t start = data_start(head);
  return head.size < start ? start : start + read_safetensors_header(head).data_size;
}

Document read_safetensors(const Bytes& content) {
  const SafetensorsHeader header = read_safetensors_header(content);
  const std::int64_t start = data_start(content);
  check_length(content, start + header.data_size);
  std::vector<NamedArray> arrays;
  arrays.reserve(header.slots.size());
  for (const Slot& slot : header.slots) {
    const Bytes bytes = content.from(start + slot.begin);
    arrays.push_back({slot.name, slot.small_float != nullptr ? widened(bytes, *slot.small_float, slot.shape)
                                                             : dense_array(bytes, slot.dtype, slot.shape)});
  }
  if (!header.layout.is_null())
    return restore_document(std::move(arrays), as_text(header.layout, "the layout"));
  Entries entries;
  for (const NamedArray& array : arrays) entries.emplace_back(array.name, array.tensor);
  return {dict_of_entries(entries), entries.size() == 1};
}

void write_safetensors(const Document& document, const Sink& sink,
                       const std::function<void(double)>& progress) {
  auto [arrays, layout] = flatten_document(document, {.has_numpy_types = false, .name_of = safetensors_name});
  // The format allows no padding between arrays, so only this order keeps them all aligned.
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const NamedArray& array) { return item_size(array.tensor.dtype()); });
  Json entries{{kMetadata, {{kLayoutKey, std::move(layout)}}}};
  std::int64_t size = 0;
  for (const auto& [name, tensor, encoding] : arrays) {
    if (tensor.nbytes() > (std::int64_t{1} << 62) - size)
      fail<ShapeError>("the arrays take more than 2^62 bytes");
    entries[name] = {
        {"dtype", std::ranges::find(kSafetensorsTypes, tensor.dtype(), &SafetensorsType::dtype)->name},
        {"shape", to_list(tensor.shape())},
        {"data_offsets", {size, size + tensor.nbytes()}}};
    size += tensor.nbytes();
  }
  std::string header = std::string(kLengthBytes, '\0') + to_text(entries);
  constexpr std::size_t kCacheLine = 64;
  header.resize((header.size() + kCacheLine - 1) / kCacheLine * kCacheLine, ' ');
  const std::int64_t length = std::ssize(header) - kLengthBytes;
  if (length > kMaxHeaderBytes)
    fail<ArgumentError>("the keys and values need a header of {} bytes, and the limit is {}", length,
                        kMaxHeaderBytes);
  std::memcpy(header.data(), &length, kLengthBytes);
  const Sink out = reporting(sink, std::ssize(header) + size, progress);
  out(header);
  for (const NamedArray& array : arrays) write_dense(array.tensor, out);
}

}  // namespace batchtree::io
