#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace batchtree {

/// The base class of every exception that the library throws, apart from `std::bad_alloc`.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Thrown for an argument whose value is invalid whatever the data.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// Thrown for a dtype, or a kind of array, that the operation cannot work on.
class DTypeError : public Error {
 public:
  using Error::Error;
};

/// Thrown for a shape that does not fit the operation or the other operands.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// Thrown when the fields of one dataset differ in their number of rows.
class LengthError : public ShapeError {
 public:
  using ShapeError::ShapeError;
};

/// Thrown when fields do not meet a `Spec`.
class SpecError : public Error {
 public:
  using Error::Error;
};

/// Thrown for a key that a dict does not have.
class MissingKeyError : public Error {
 public:
  using Error::Error;
};

/// Thrown for an index that lies outside what it indexes, or is otherwise invalid.
class OutOfRangeError : public Error {
 public:
  using Error::Error;
};

/// Thrown for an axis that a shape does not have.
class AxisError : public OutOfRangeError {
 public:
  using OutOfRangeError::OutOfRangeError;
};

/// Thrown when dicts that must have the same keys do not.
class KeyMismatchError : public MissingKeyError {
 public:
  using MissingKeyError::MissingKeyError;
};

/// Thrown on an attempt to add, replace or remove an entry of a locked dict.
class LockedError : public Error {
 public:
  using Error::Error;
};

/// Thrown when a device cannot be reached or fails at its work.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// Thrown when a file's content is not what its reader expects.
class FileFormatError : public Error {
 public:
  using Error::Error;
};

/// Thrown when the operating system cannot find, read or write a file.
class FileError : public Error {
 public:
  FileError(const std::string& message, std::error_code code) : Error(message), code_(code) {}
  std::error_code code() const noexcept { return code_; }

 private:
  std::error_code code_;
};

/// Rethrows the exception being handled, with its type. If it derives from `std::runtime_error` or
/// `std::logic_error`, its message then starts with `context`.
[[noreturn]] void rethrow_with_context(std::string_view context);

/// Sends warnings to `handler` instead of standard error. Call it before other threads use the library.
void set_warning_handler(std::function<void(const std::string&)> handler);
void warn(const std::string& message);

}  // namespace batchtree
