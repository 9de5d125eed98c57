// A libFuzzer target for each parser. `--parser=NAME` chooses one, and `--folder=PATH` is where the parsers
// of folders find the files that lie beside their input.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>

#include "batchtree/batchtree.h"
#include "codecs/image.h"
#include "codecs/metadata.h"
#include "io/base/arrays.h"
#include "io/consolidated/consolidated.h"
#include "io/formats.h"
#include "io/idx/idx.h"
#include "io/numpy/npy.h"
#include "io/numpy/npz.h"
#include "io/replay/replay_file.h"
#include "io/safetensors/safetensors.h"
#include "io/tar/mapped_tars.h"

namespace batchtree::io {
namespace {

fs::path folder;

Bytes copy_of(std::string_view input) {
  // Exactly as long as the input, so that the sanitizer sees a read past its end.
  const auto memory = std::make_shared<std::vector<char>>(input.begin(), input.end());
  return {reinterpret_cast<std::byte*>(memory->data()), std::ssize(input), memory};
}

void put(const fs::path& name, std::string_view content) {
  std::ofstream(folder / name, std::ios::binary) << content;
}

/// Whatever loads can be read in full, and saves to a file that loads as the same tree.
void use(const Document& document) {
  constexpr std::int64_t kMostElements = 1 << 16;
  for (const Leaf& leaf : document.dict.leaves()) {
    if (element_count(leaf.shape()) > kMostElements) return;
  }
  try {
    std::string saved;
    write_safetensors(document, [&](std::string_view bytes) { saved += bytes; });
    if (to_string(read_safetensors(copy_of(saved)).dict) != to_string(document.dict)) std::abort();
  } catch (const Error&) {
    std::abort();
  }
}

template <Document (*kRead)(const Bytes&)>
void read_and_use(std::string_view input) {
  use(reading("input", [&] { return kRead(copy_of(input)); }));
}

Document read_idx_document(const Bytes& content) { return Document::of_array(read_idx(content)); }
Document read_anything(const Bytes& content) { return read_content(content, "input"); }

void fuzz_memmap(std::string_view input) {
  // The input is a meta.json for each of these, with a NUL between one and the next.
  for (const char* level : {".", "nested", "value", "stack", "stack/0"}) {
    const std::size_t end = std::min(input.find('\0'), input.size());
    put(fs::path(level) / "meta.json", input.substr(0, end));
    input.remove_prefix(std::min(end + 1, input.size()));
  }
  use(load_document(folder, Access::private_map));
}

/// The input is the description, since a mutation would seldom keep the length that follows it.
void fuzz_consolidated(std::string_view input) {
  const std::uint64_t length = input.size();
  read_and_use<read_consolidated>(std::string(256, '\1') + std::string(input) +
                                  std::string(reinterpret_cast<const char*>(&length), sizeof length));
}

void fuzz_manifest(std::string_view input) {
  put("manifest.json", input);
  const ShardedDataset dataset = open_dataset(folder, {.verify = true});
  for (const TensorDict& batch : DataLoader(dataset, {.batch_size = 4, .seed = 0, .num_threads = 0}))
    use({batch});
}

/// A mutation would seldom keep a header's checksum, so what looks like a header gets a new one.
void fuzz_tar(std::string_view input) {
  std::string tar(input);
  for (std::size_t at = 0; at + kTarBlock <= tar.size(); at += kTarBlock) {
    if (tar.compare(at + 257, 5, "ustar") != 0) continue;
    int sum = 0;
    for (const unsigned char byte : tar.replace(at + 148, 8, 8, ' ').substr(at, kTarBlock)) sum += byte;
    tar.replace(at + 148, 7, fmt::format("{:07o}", sum));
  }
  const Bytes content = copy_of(tar);
  use(reading("input", [&] { return read_tar(content, "input"); }));
  // What loads whole also loads as a remote tar does: by its headers, through a stored index and in pieces.
  const std::optional<TarIndex> index = index_distant_tar(
      content.size, [&](std::int64_t offset, std::int64_t count) { return tar.substr(offset, count); });
  if (!index) return;
  const TarRows rows({{"input", parse_tar_index(tar_index_bytes(*index))}}, {});
  for (const TarPiece& piece : rows.pieces(0, 2048))
    use({rows.read_piece(0, piece, copy_of(tar.substr(piece.start, piece.end - piece.start)))});
}

void fuzz_cifar(std::string_view input) {
  put("test.bin", input);
  use({datasets::cifar100(folder, {.train = false})});
}

/// Of an image we parse only the metadata. The rest checks how we drive libjpeg, libpng and libwebp.
void fuzz_image(std::string_view input) {
  const Bytes file = copy_of(input);
  const int orientation = codecs::orientation_in({std::string(input), std::string(input)});
  if (orientation < 1 || orientation > 8) std::abort();
  const Transform decode =
      transforms::DecodeImage({.mode = static_cast<transforms::ImageMode>(input.size() % 5),
                               .apply_exif_orientation = true,
                               .max_pixels = 1 << 14});
  const Tensor bytes = dense_array(file, DType::uint8, {file.size});
  (input.size() % 2 == 0 ? decode : Transform{decode, transforms::CenterCrop(3)})(bytes);
}

/// A state that is read is written as text that reads as the same state.
void fuzz_state(std::string_view input) {
  LoaderState state;
  try {
    state = loader_state_from_json(input);
  } catch (const ArgumentError&) {
    return;
  }
  if (loader_state_from_json(to_json(state)) != state) std::abort();
}

/// A buffer that loads can be sampled, and saves to a file that loads.
void fuzz_replay(std::string_view input) {
  const auto load = [](std::string_view content) {
    return reading("input", [&] {
      const ReplayState state = read_replay(copy_of(content)).state;
      // A small file may rightly ask for much memory.
      if (state.capacity > 1 << 12) refuse("it is too large to fuzz");
      return ReplayBuffer(restore_replay(state, {}));
    });
  };
  const ReplayBuffer buffer = load(input);
  std::string saved;
  write_replay(buffer.store(), "", [&](std::string_view bytes) { saved += bytes; });
  try {
    if (load(saved).size() != buffer.size()) std::abort();
  } catch (const Error&) {
    std::abort();
  }
  for (const SampleOptions& options : {SampleOptions(), SampleOptions{.length = 2}}) {
    try {
      use({buffer.sample(3, options).batch});
    } catch (const Error&) {
      // There may be nothing of that kind to draw.
      continue;
    }
  }
}

const std::map<std::string_view, void (*)(std::string_view)> kParsers{
    {"safetensors", read_and_use<read_safetensors>},
    {"npy", read_and_use<read_npy>},
    {"npz", read_and_use<read_npz>},
    {"idx", read_and_use<read_idx_document>},
    {"gzip", read_and_use<read_anything>},
    {"memmap", fuzz_memmap},
    {"consolidated", fuzz_consolidated},
    {"manifest", fuzz_manifest},
    {"tar", fuzz_tar},
    {"cifar", fuzz_cifar},
    {"image", fuzz_image},
    {"state", fuzz_state},
    {"replay", fuzz_replay},
};
void (*parser)(std::string_view) = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer names them.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    const std::string_view value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--parser=")) parser = kParsers.at(value);
    if (argument.starts_with("--folder=")) folder = value;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  // Any other exception is a finding.
  try {
    parser({data, size});
  } catch (const FileFormatError&) {
    return 0;
  } catch (const FileError&) {
    return 0;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace batchtree::io
