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
  /// "image", a `Ragged` of files that are read when their rows are, and "label" (int64).
  TensorDict rows;
  /// The name of each label.
  std::vector<std::string> classes;
};

/// The files below each folder in `root` that torchvision takes for images, in its order. Hidden files and
/// folders are left out, and so, with a warning, are images with other suffixes. Throws `FileError`.
ImageFolder image_folder(const std::filesystem::path& root, const ImageFolderOptions& options = {});

/// Decodes every row of files or bytes, and says of each that fails why, after its path or else its
/// number counted from `first_row`.
std::vector<std::string> broken_images(const Ragged& images, std::int64_t first_row = 0);

/// Rows of files or bytes as bytes, with no side of an image longer than `max_side`. A PNG or a picture with
/// transparency becomes a PNG and any other a JPEG, with its orientation. The rest stay as they are: the
/// small ones, and with a warning those that are broken or hold grey of more than 8 bits. The threads share
/// the rows.
Ragged shrunk_images(const Ragged& images, std::int64_t max_side, std::int64_t first_row = 0);

}  // namespace batchtree::datasets
