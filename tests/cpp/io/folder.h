#pragma once

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "support.h"

namespace batchtree::test {

namespace fs = std::filesystem;

/// Gives each test an empty folder.
class InAFolder : public ::testing::Test {
 protected:
  explicit InAFolder(const fs::path& parent = fs::temp_directory_path())
      : folder(parent / ("batchtree-" + std::to_string(fresh_seed()))) {}

  void SetUp() override { fs::create_directory(folder); }
  void TearDown() override { fs::remove_all(folder); }

  const fs::path folder;
};

inline void put_file(const fs::path& path, std::string_view content) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << content;
}

inline std::string content_of(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

/// Everything below `folder`, relative to it.
inline std::set<std::string> paths_in(const fs::path& folder) {
  std::set<std::string> paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    paths.insert(entry.path().lexically_relative(folder).string());
  return paths;
}

/// The structure and the values of a dict of tensors, as text that compares.
inline std::string contents_of(const TensorDict& dict) {
  std::string text = to_string(dict);
  for (const Leaf& leaf : dict.leaves()) text += bytes_of(leaf.tensor());
  return text;
}

}  // namespace batchtree::test
