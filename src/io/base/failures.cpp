#include "io/base/failures.h"

namespace batchtree::io {
namespace {

/// An error that already names its file, so that it is not blamed on the enclosing folder too.
class BlamedError : public FileFormatError {
 public:
  using FileFormatError::FileFormatError;
};

}  // namespace

void blame(const fs::path& path) {
  try {
    throw;
  } catch (const FileError&) {
    throw;
  } catch (const BlamedError&) {
    throw;
  } catch (const fs::filesystem_error& error) {
    fail_to("read", error.path1().empty() ? path : error.path1(), error.code());
  } catch (const Error& error) {
    fail<BlamedError>("cannot load {:?}: {}", path.string(), error.what());
  }
}

}  // namespace batchtree::io
