#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "batchtree/dict/shapes.h"

/// A struct of tensors that behaves as one. It lists its members once, and any others are carried along:
///
///     struct Rays {
///       Tensor origins, pose;
///       std::string scene;
///       static constexpr std::tuple kMembers{Member{"origins", &Rays::origins}, Member{"pose", &Rays::pose,
///       2}};
///     };
///
/// The batch shape is what the members' other axes broadcast to. A member may be another such struct, and an
/// undefined tensor is passed over.
namespace batchtree {

template <class Struct, class Type>
struct Member {
  const char* name;
  Type Struct::* pointer;
  /// How many of the tensor's last axes are feature axes rather than batch axes.
  int feature_rank = 1;
};
template <class Struct, class Type, class... Rank>
Member(const char*, Type Struct::*, Rank...) -> Member<Struct, Type>;

template <class Struct>
concept Record = requires { std::tuple_size<decltype(Struct::kMembers)>::value; };

/// Collects arrays and dicts, and broadcasts them to one batch shape.
class Broadcast {
 public:
  explicit Broadcast(std::size_t expected = 0) { entries_.reserve(expected); }
  /// Adds an entry. Throws `ShapeError`, naming the entry, if it does not broadcast with the earlier ones.
  void add(std::string name, TensorDict::Value value, int feature_rank = 0);
  /// Returns broadcast views of the entries. An entry that already has the batch shape is returned as it is.
  TensorDict to_dict() &&;

 private:
  struct Entry {
    std::string name;
    TensorDict::Value value;
    Shape shape;
    int batch_rank;
  };

  std::vector<Entry> entries_;
  Shape batch_shape_;
};

/// Returns broadcast views of a record's members as a dict, so that every function on dicts can be used.
template <Record Struct>
TensorDict to_dict(const Struct& record) {
  Broadcast members;
  const auto add = [&]<class Owner, class Type>(const Member<Owner, Type>& member) {
    const Type& value = record.*member.pointer;
    if constexpr (Record<Type>) {
      members.add(member.name, to_dict(value));
    } else if (value.defined()) {
      members.add(member.name, value, member.feature_rank);
    }
  };
  std::apply([&](const auto&... member) { (add(member), ...); }, Struct::kMembers);
  return std::move(members).to_dict();
}

/// Returns `record` with its members taken from `dict`. A member that the dict lacks becomes undefined.
template <Record Struct>
Struct with_members(Struct record, const TensorDict& dict) {
  const auto take = [&]<class Owner, class Type>(const Member<Owner, Type>& member) {
    Type& value = record.*member.pointer;
    if constexpr (Record<Type>) {
      value = with_members(std::move(value),
                           dict.contains(member.name) ? dict.dict_at(member.name) : TensorDict());
    } else {
      value = dict.contains(member.name) ? dict.at(member.name) : Tensor();
    }
  };
  std::apply([&](const auto&... member) { (take(member), ...); }, Struct::kMembers);
  return record;
}

Shape batch_shape(const Record auto& record) { return to_dict(record).batch_shape(); }

template <Record Struct>
Struct broadcast(const Struct& record) {
  return with_members(record, to_dict(record));
}
template <Record Struct>
Struct expand(const Struct& record, const Shape& batch_shape) {
  return with_members(record, expand(to_dict(record), batch_shape));
}
template <Record Struct>
Struct index(const Struct& record, const std::vector<Index>& indices) {
  return with_members(record, index(to_dict(record), indices));
}
template <Record Struct>
Struct reshape(const Struct& record, const Shape& batch_shape) {
  return with_members(record, reshape(to_dict(record), batch_shape));
}

}  // namespace batchtree
