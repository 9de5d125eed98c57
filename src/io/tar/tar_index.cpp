#include "io/tar/tar_index.h"

#include <algorithm>
#include <unordered_map>

#include "batchtree/io/tars.h"
#include "core/text.h"
#include "io/base/strings.h"
#include "io/numpy/npy.h"

namespace batchtree::io {
namespace {

/// A name that is not UTF-8 is taken for Latin-1.
std::string as_unicode_name(std::string_view name) {
  if (is_utf8(name)) return std::string(name);
  const auto* const latin1 = reinterpret_cast<const unsigned char*>(name.data());
  return to_utf8(std::u32string(latin1, latin1 + name.size()));
}

/// WebDataset's own files are named like `__index__`, and so is the folder that macOS adds.
bool is_tar_metadata(std::string_view name) {
  const std::string_view top = name.substr(0, name.find('/'));
  return (top.size() >= 4 && top.starts_with("__") && top.ends_with("__")) || top == "__MACOSX";
}

/// Finds the runs of members that share a stem, and then makes rows of the runs.
class TarIndexer {
 public:
  explicit TarIndexer(const TarReader& read) : read_(read) {}

  void add(const TarMember& member) {
    const std::string name = as_unicode_name(member.name);
    const std::size_t base = name.rfind('/') + 1, dot = name.find('.', base);
    if (dot == name.npos || dot == base || dot + 1 == name.size() || is_tar_metadata(name)) return;
    if (member.is_link) return note_stray(name);
    const std::string_view stem = std::string_view(name).substr(0, dot);
    if (runs_.empty() || runs_.back().stem != stem) runs_.push_back({std::string(stem), members_.size()});
    Field& field = field_for(name, dot);
    if (field.last_run == runs_.size()) refuse("it has the member {:?} twice", name);
    field.last_run = runs_.size();
    ++field.count;
    members_.push_back({static_cast<std::size_t>(&field - fields_.data()), {member.start, member.size}});
    runs_.back().end = members_.size();
    if (member_kind(field.extension) == MemberKind::array) note_array(field, member, name);
  }

  TarIndex finish(std::int64_t size) && {
    index_.size = size;
    const std::vector<std::int64_t> row_of_run = number_rows();
    std::vector<std::vector<TarSpan>> spans(fields_.size());
    for (std::size_t run = 0; run < runs_.size(); ++run) {
      if (row_of_run[run] < 0) continue;
      for (const Member& member : members_of(runs_[run])) {
        spans[member.field].resize(index_.rows());
        spans[member.field][row_of_run[run]] = member.span;
      }
    }
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      if (!spans[i].empty())
        index_.fields.push_back({fields_[i].extension, std::move(spans[i]), fields_[i].arrays});
    }
    return std::move(index_);
  }

 private:
  struct Field {
    std::string extension;
    std::int64_t count = 0;
    /// The last run that had this field, counted from 1.
    std::size_t last_run = 0;
    ArrayRows arrays{};
    NpyHeaders headers{};
  };
  struct Member {
    std::size_t field;
    TarSpan span;
  };
  struct Run {
    std::string stem;
    std::size_t begin;
    std::size_t end = 0;
  };

  std::span<const Member> members_of(const Run& run) const {
    return std::span(members_).subspan(run.begin, run.end - run.begin);
  }

  void note_stray(const std::string& name) {
    if (index_.stray_count++ == 0) index_.first_stray = name;
  }

  Field& field_for(std::string_view name, std::size_t dot) {
    const auto [found, is_new] = numbers_.try_emplace(to_lower(name.substr(dot + 1)), fields_.size());
    if (is_new && std::ssize(fields_) == kMaxTarFields) {
      refuse("its members have more than {} extensions; that of {:?} is all that follows its first dot",
             kMaxTarFields, name);
    }
    if (is_new) fields_.push_back({found->first});
    return fields_[found->second];
  }

  void note_array(Field& field, const TarMember& member, const std::string& name) const {
    if (!field.arrays.problem.empty()) return;
    // The reads stay outside the try block, because a failure of the reader is not the member's fault.
    const std::string start(read_(member.start, std::min<std::int64_t>(member.size, 128)));
    const std::int64_t wanted = std::min(member.size, npy_header_size(start));
    const std::string_view head = wanted <= std::ssize(start) ? start : read_(member.start, wanted);
    try {
      const NpyArray& array = field.headers.parse(head, member.size);
      field.arrays.add({array.dtype, array.shape}, name);
    } catch (const Error& error) {
      field.arrays.problem = fmt::format("{:?} cannot be read: {}", name, error.what());
    }
  }

  /// Returns the row of each run, or -1 for a stray. A tar that was made from a folder has a row's members
  /// far apart, so the runs of one stem are joined, unless they repeat a field and so are rows of their own.
  std::vector<std::int64_t> number_rows() {
    std::unordered_map<std::string_view, std::vector<std::size_t>> fields_of_stem;
    for (const Run& run : runs_) {
      for (const Member& member : members_of(run)) fields_of_stem[run.stem].push_back(member.field);
    }
    for (auto& [stem, fields] : fields_of_stem) {
      std::ranges::sort(fields);
      if (std::ranges::adjacent_find(fields) != fields.end()) fields.clear();
    }
    const auto is_common = [&](std::size_t field) { return fields_[field].count > 1; };
    const bool has_common = std::ranges::any_of(fields_, [](const Field& field) { return field.count > 1; });
    std::unordered_map<std::string_view, std::int64_t> row_of_stem;
    std::vector<std::int64_t> rows;
    for (const Run& run : runs_) {
      const std::vector<std::size_t>& joined = fields_of_stem[run.stem];
      if (has_common && !joined.empty() && std::ranges::none_of(joined, is_common)) {
        for (const Member& member : members_of(run))
          note_stray(run.stem + "." + fields_[member.field].extension);
        rows.push_back(-1);
        continue;
      }
      const std::int64_t next = index_.rows();
      rows.push_back(joined.empty() ? next : row_of_stem.try_emplace(run.stem, next).first->second);
      if (rows.back() == next) index_.stem_ends.push_back(std::ssize(index_.stems += run.stem));
    }
    return rows;
  }

  const TarReader& read_;
  TarIndex index_;
  std::vector<Field> fields_;
  std::unordered_map<std::string, std::size_t> numbers_;
  std::vector<Member> members_;
  std::vector<Run> runs_;
};

}  // namespace

MemberKind member_kind(std::string_view extension) {
  const std::string_view last = extension.substr(extension.rfind('.') + 1);
  if (last == "cls") return MemberKind::integer;
  if (last == "txt") return MemberKind::text;
  return last == "npy" ? MemberKind::array : MemberKind::bytes;
}

void ArrayRows::add(const ArrayRows& other, std::string_view name) {
  if (!problem.empty()) return;
  if (!other.problem.empty()) {
    problem = fmt::format("in {:?}, {}", name, other.problem);
  } else if (!dtype) {
    *this = other;
  } else if (other.dtype && other.dtype != dtype) {
    problem = fmt::format("{:?} has {}, and those before it {}", name, batchtree::name(*other.dtype),
                          batchtree::name(*dtype));
  } else if (other.dtype && (other.shape != shape || other.is_ragged)) {
    is_ragged = true;
    if (other.shape.size() != shape.size() || other.shape.from(1) != shape.from(1)) {
      problem = fmt::format("{:?} has the shape {} and the first has {}, but only the first size may vary",
                            name, to_string(other.shape), to_string(shape));
    }
  }
}

std::string_view TarIndex::stem(std::int64_t row) const {
  const std::int64_t begin = row == 0 ? 0 : stem_ends[row - 1];
  return std::string_view(stems).substr(begin, stem_ends[row] - begin);
}

TarIndex index_tar(std::int64_t size, const TarReader& read) {
  TarIndexer indexer(read);
  visit_tar(size, read, [&](const TarMember& member) { indexer.add(member); });
  return std::move(indexer).finish(size);
}

TarIndex index_tar(const Bytes& content) {
  return index_tar(content.size, [&](std::int64_t offset, std::int64_t count) {
    return content.text().substr(offset, count);
  });
}

}  // namespace batchtree::io
