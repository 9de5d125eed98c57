#include "batchtree/io/image_folder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <string_view>
#include <utility>

#include "core/fail.h"

namespace batchtree::datasets {
namespace {

// These are the suffixes that torchvision lists.
constexpr auto kImageSuffixes = std::to_array<std::string_view>(
    {".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"});
constexpr auto kOtherImageSuffixes = std::to_array<std::string_view>({".gif", ".heic", ".avif", ".jfif"});

struct FolderListing {
  std::vector<std::string> folders, files;
};

[[noreturn]] void fail_in_folder(const std::string& message, std::error_code code = std::make_error_code(
                                                                 std::errc::no_such_file_or_directory)) {
  throw FileError("image_folder: " + message, code);
}

// The names are sorted as bytes, which for UTF-8 is Python's order too.
FolderListing list_folder(const std::filesystem::path& folder) {
  FolderListing listing;
  std::error_code code;
  for (std::filesystem::directory_iterator entry(folder, code), end; !code && entry != end;
       entry.increment(code)) {
    std::string name = entry->path().filename().string();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    // A broken link counts as a file, and fails when it is read.
    std::error_code broken_link;
    (entry->is_directory(broken_link) ? listing.folders : listing.files).push_back(std::move(name));
  }
  if (code) fail_in_folder(fmt::format("cannot list {:?}: {}", folder.string(), code.message()), code);
  std::ranges::sort(listing.folders);
  std::ranges::sort(listing.files);
  return listing;
}

bool has_suffix_among(std::string_view name, std::span<const std::string_view> suffixes) {
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  return std::ranges::any_of(suffixes, [&](std::string_view suffix) {
    return name.size() > suffix.size() &&
           std::ranges::equal(name.substr(name.size() - suffix.size()), suffix, {}, lower);
  });
}

/// The files of `folder` and of each folder below it. A link back to one of those `above` is not followed.
void walk_folder(const std::filesystem::path& folder, std::vector<std::filesystem::path>& above,
                 std::map<std::string, std::vector<std::string>>& files) {
  std::error_code unreadable;
  const auto is_this = [&](const std::filesystem::path& other) {
    return std::filesystem::equivalent(folder, other, unreadable);
  };
  if (std::ranges::any_of(above, is_this)) return;
  FolderListing listing = list_folder(folder);
  files[folder.string()] = std::move(listing.files);
  above.push_back(folder);
  for (const std::string& name : listing.folders) walk_folder(folder / name, above, files);
  above.pop_back();
}

}  // namespace

ImageFolder image_folder(const std::filesystem::path& root, const ImageFolderOptions& options) {
  std::vector<std::string> classes = list_folder(root).folders;
  if (classes.empty())
    fail_in_folder(fmt::format("{:?} has no folders; expected one for each class", root.string()));
  // The paths are absolute, since the files are read later, perhaps from another working directory.
  std::vector<std::filesystem::path> above{std::filesystem::absolute(root)};
  std::vector<std::string> paths, left_out;
  std::vector<std::int64_t> labels;
  for (std::int64_t label = 0; label < std::ssize(classes); ++label) {
    std::map<std::string, std::vector<std::string>> files;
    walk_folder(above.front() / classes[label], above, files);
    for (const auto& [folder, names] : files) {
      for (const std::string& name : names) {
        if (has_suffix_among(name, kImageSuffixes)) paths.push_back(fmt::format("{}/{}", folder, name));
        if (has_suffix_among(name, kOtherImageSuffixes))
          left_out.push_back(fmt::format("{}/{}", folder, name));
      }
    }
    if (paths.size() == labels.size() && !options.allow_empty) {
      fail_in_folder(
          fmt::format("the class {:?} in {:?} has no file that ends in {}; remove it, or give allow_empty",
                      classes[label], root.string(), fmt::join(kImageSuffixes, " ")));
    }
    labels.resize(paths.size(), label);
  }
  if (!left_out.empty()) {
    warn(fmt::format(
        "image_folder: as torchvision does, it leaves out {:?}{}; Ragged.from_files takes any list",
        left_out.front(), left_out.size() > 1 ? fmt::format(" and {} more", left_out.size() - 1) : ""));
  }
  const Leaf images = Ragged::from_strings(paths, Ragged::Content::files);
  return {TensorDict({{"image", images}, {"label", Tensor::from_values(labels)}}, {std::ssize(labels)}),
          std::move(classes)};
}

}  // namespace batchtree::datasets
