#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "batchtree/dict/ragged.h"

namespace batchtree::datasets {

struct ImageFolderOptions {
  /// Lets a class have no images.
  bool allow_empty = false;
};

struct ImageFolder {
  /// The fields are "image", a `Ragged` of files that are read on demand, and "label" (int64).
  TensorDict rows;
  /// The name of each label.
  std::vector<std::string> classes;
};

/// Lists the images below each class folder in `root`, choosing and ordering them as torchvision does. Hidden
/// files and folders are left out, and images with other suffixes are left out with a warning. Throws
/// `FileError` if the folders cannot be listed.
ImageFolder image_folder(const std::filesystem::path& root, const ImageFolderOptions& options = {});

/// Decodes every row of files or bytes, and returns a message for each that fails. A message starts with the
/// row's path, or else with its number counted from `first_row`.
std::vector<std::string> broken_images(const Ragged& images, std::int64_t first_row = 0);

/// Re-encodes rows of files or bytes on several threads, so that no side of an image is longer than
/// `max_side`. A PNG or an image with transparency becomes a PNG, any other becomes a JPEG, and the
/// orientation is kept. Small images keep their bytes. Images that are broken or hold grey of more than 8
/// bits do too, with a warning.
Ragged shrunk_images(const Ragged& images, std::int64_t max_side, std::int64_t first_row = 0);

}  // namespace batchtree::datasets
