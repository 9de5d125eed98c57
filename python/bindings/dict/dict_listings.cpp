// A dict's keys, values and items.
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/dict/py_dict.h"
#include "dict/walks.h"

namespace batchtree::python {
namespace {

enum class Listed : std::uint8_t { keys, values, items };

nb::object key_object(const Path& path) {
  return path.parent == nullptr ? to_str(path.name) : to_python(path.key());
}

template <Listed kListed>
void append_entries(const Self& self, const TensorDict& dict, const Path* parent, bool include_nested,
                    bool leaves_only, nb::list& list) {
  for_each_entry(dict, parent, [&](const Path& path, std::size_t position, const TensorDict::Value& value) {
    const auto* leaf = std::get_if<Leaf>(&value);
    const bool is_listed = !leaves_only || (leaf != nullptr && leaf->is_array());
    const std::optional<TensorDict> nested =
        leaf == nullptr && include_nested ? std::optional(std::get<TensorDict>(value)) : std::nullopt;
    if (is_listed && kListed == Listed::values) list.append(entry_object(self, dict, position));
    if (is_listed && kListed == Listed::items) {
      const nb::object object = entry_object(self, dict, position);
      list.append(nb::make_tuple(key_object(path), object));
    }
    if (nested) append_entries<kListed>(self, *nested, &path, true, leaves_only, list);
    // tensordict lists a nested dict's key after its entries' keys, and its value before theirs.
    if (is_listed && kListed == Listed::keys) list.append(key_object(path));
  });
}

bool awaits_torch_object(const Leaf& leaf) { return kind_of(leaf) == Kind::torch && !leaf.origin().object; }

/// A level's names as they were, which costs nothing until the level changes.
struct KeptNames {
  std::shared_ptr<const Names> names;
};

// Up to this many keys come as a real list, which takes some microseconds.
constexpr std::size_t kKeysToList = 256;

template <Listed kListed>
nb::object listing(const Self& self, bool include_nested, bool leaves_only, nb::handle is_leaf, bool sort) {
  if (!is_leaf.is_none() || sort) {
    return self.h.attr("_custom_listing")(static_cast<int>(kListed), include_nested, leaves_only, is_leaf,
                                          sort);
  }
  if (const Node& node = *self.p->dict.node();
      kListed == Listed::keys && !include_nested && !leaves_only && node.values.size() > kKeysToList)
    return nb::cast(KeptNames{node.names});
  // torch is asked for its mode once and not for each leaf. Only leaves are listed, so no user's code runs in
  // that mode.
  std::optional<DefaultAutogradMode> mode;
  if (kListed != Listed::keys && include_nested && leaves_only && any_leaf(self.p->dict, awaits_torch_object))
    mode.emplace();
  nb::list list;
  append_entries<kListed>(self, self.p->dict, nullptr, include_nested, leaves_only, list);
  return list;
}

// Lists the items of one level, with nested dicts as dicts whatever they were stored as.
nb::list raw_items(const Self& self) {
  nb::list items;
  for_each_entry(self.p->dict, nullptr,
                 [&](const Path& path, std::size_t position, const TensorDict::Value& value) {
                   const auto* nested = std::get_if<TensorDict>(&value);
                   const nb::object object =
                       nested != nullptr ? derived(self, *nested) : leaf_object(self.p->dict, position);
                   items.append(nb::make_tuple(to_str(path.name), object));
                 });
  return items;
}

}  // namespace

void bind_dict_listings(nb::module_& module, nb::class_<PyDict>& dict) {
  nb::class_<KeptNames>(module, "KeptNames", "The keys that a level had, for `keys()` of one with many.")
      .def("__contains__",
           [](const KeptNames& self, const nb::str& name) {
             return self.names->position_of(text_of(name)) != Names::kAbsent;
           })
      .def("__len__", [](const KeptNames& self) { return self.names->in_order().size(); })
      .def("listed", [](const KeptNames& self) {
        nb::list names;
        for (const std::size_t position : self.names->order())
          names.append(to_str(self.names->in_order()[position]));
        return names;
      });
  const auto define = [&](const char* name, auto function, const char* doc) {
    const std::string signature = fmt::format(
        "def {}(self, include_nested: bool = False, leaves_only: bool = False, is_leaf: object = None, *, "
        "sort: bool = False) -> list[typing.Any]",
        name);
    dict.def(name, function, "include_nested"_a = false, "leaves_only"_a = false, "is_leaf"_a = nb::none(),
             nb::kw_only(), "sort"_a = false, nb::sig(signature.c_str()), doc);
  };
  define("keys", &listing<Listed::keys>, "The keys of this level, or with `include_nested` of every level.");
  define("values", &listing<Listed::values>,
         "The entries of this level, or with `include_nested` of every level.");
  define("items", &listing<Listed::items>, "Pairs of a key and its entry, in the order of `values`.");
  dict.def("_raw_items", &raw_items)
      .def("_has_non_tensor",
           [](const PyDict& self) { return any_leaf(self.dict, std::not_fn(&Leaf::is_array)); })
      .def(
          "is_empty",
          [](const PyDict& self) { return !any_leaf(self.dict, [](const Leaf&) { return true; }); },
          "Whether it has no leaves at any level.");
}

}  // namespace batchtree::python
