#include "transforms/row_ops.h"

#include <algorithm>
#include <new>
#include <ranges>
#include <utility>

#include "core/fail.h"
#include "core/whole_file.h"
#include "tensor/dispatch.h"
#include "transforms/row_chain.h"

namespace batchtree {
namespace {

using Ops = std::span<const PlacedOp>;

// The limit on the idle scratch memory that is kept for the files and images between ops.
constexpr std::int64_t kMostIdleScratch = std::int64_t{1} << 30;

Op::Reach reach_of(Ops ops) {
  Op::Reach reach = Op::Reach::element;
  for (const PlacedOp& placed : ops)
    reach = std::max({reach, placed.op->reach, placed.op->is_random ? Op::Reach::row : Op::Reach::element});
  return reach;
}

/// Runs ops other than padding on a list of rows. If `frames` is positive, each group of that many rows
/// shares its draws.
class RowWork {
 public:
  RowWork(Ops ops, const RowList& rows, const Workplace& place, const BufferPool& scratch,
          std::int64_t frames)
      : ops_(ops),
        frames_(frames),
        dense_(std::get_if<DenseRows>(&rows)),
        ragged_(std::get_if<RaggedRows>(&rows)),
        count_(dense_ != nullptr ? dense_->count : ragged_->size()),
        place_(place),
        scratch_(scratch),
        chains_(std::max(place.threads, 1), RowChain(ops, scratch, kind())) {
    // These are not the batch's rows, so none can be left out.
    if (std::ssize(place_.faults) != count_) place_.faults = {};
  }

  std::uint8_t kind() const { return dense_ != nullptr ? dense_->kind : ragged_->model->kind(); }

  Tensor stacked() {
    RowChain::Prepared first_row = count_ > 0 ? RowChain::Prepared() : prepare_none();
    while (leader_ < count_ && !place_.attempt(leader_, [&] { first_row = prepare(0, leader_); })) ++leader_;
    if (count_ > 0 && leader_ == count_) throw NoRowsLeft();
    const RowLayout& first = first_row.layout;
    Tensor batch;
    try {
      batch = pooled_tensor(place_.pool, first.batched ? Shape{count_}.followed_by(first.shape) : first.shape,
                            unpacked(first.dtype));
    } catch (const std::bad_alloc&) {
      // The likely cause is that large photographs have not been resized.
      for (std::int64_t i = leader_ + 1; i < count_; ++i) check_like_first(first, prepare(0, i).layout, i);
      throw;
    }
    const std::int64_t row_bytes = element_count(first.shape) * item_size(batch.dtype());
    for_each_row(count_, place_.threads, [&](int thread, std::int64_t i) {
      std::byte* const out = batch.data() + i * row_bytes;
      RowChain::Prepared row;
      if (place_.attempt(i, [&] { row = i == leader_ ? first_row : prepare(thread, i); }))
        check_like_first(first, row.layout, i);
      // Later ops meet a failed row before the pass drops it.
      if (!place_.attempt(i, [&] { in_row(i, [&] { row.write(out); }); }))
        std::fill_n(out, row_bytes, std::byte{});
    });
    return batch.to(first.dtype).with_format(first.format);
  }

  Ragged ragged() {
    if (ragged_ != nullptr && (count_ == 0 || reach_of(ops_) == Op::Reach::element)) {
      Ragged gathered = loaded();
      if (ops_.empty()) return gathered;
      // Such ops treat every item alike, so all the rows can go through them as one.
      const Tensor values = gathered.values();
      const RowChain::Prepared all =
          chains_[0].prepare(LazyRow::of(values, Format::unspecified, true), place_.draws);
      const Tensor result = Tensor::empty(all.layout.shape, unpacked(all.layout.dtype));
      all.write(result.data());
      return Ragged::from_offsets(result.to(all.layout.dtype), gathered.offsets()).with_kind(kind());
    }
    std::vector<Tensor> rows(count_);
    for_each_row(count_, place_.threads, [&](int thread, std::int64_t i) {
      place_.attempt(i, [&] {
        const RowChain::Prepared row = prepare(thread, i);
        const Tensor result = Tensor::empty(row.layout.shape, unpacked(row.layout.dtype));
        in_row(i, [&] { row.write(result.data()); });
        rows[i] = result.to(row.layout.dtype);
      });
    });
    return joined(std::move(rows));
  }

 private:
  /// A row that has failed is undefined, and is left empty.
  Ragged joined(std::vector<Tensor> rows) const {
    const auto sound = std::ranges::find_if(rows, &Tensor::defined);
    if (sound == rows.end() && !rows.empty()) throw NoRowsLeft();
    for (Tensor& row : rows) {
      if (!row.defined()) row = sound->slice(0, {0, 0});
    }
    return Ragged(rows).with_kind(kind());
  }

  Ragged loaded() const {
    if (count_ == 0 || ragged_->model->content() != Ragged::Content::files)
      return ragged_->gathered().loaded();
    std::vector<Tensor> files(count_);
    for (std::int64_t i = 0; i < count_; ++i) place_.attempt(i, [&] { files[i] = read(ragged_->rows[i]); });
    const Ragged all = joined(std::move(files));
    return Ragged::from_offsets(all.values(), all.offsets(), Ragged::Content::bytes).with_kind(kind());
  }

  Tensor read(const RaggedRows::Row& row) const {
    if (row.column->content() != Ragged::Content::files) return row.column->row(row.index);
    Tensor file;
    read_whole_file(std::string(row.column->text(row.index)), [&](std::int64_t nbytes) {
      return (file = pooled_tensor(scratch_, {nbytes}, DType::uint8)).data();
    });
    return file;
  }

  RowChain::Prepared prepare(int thread, std::int64_t i) {
    LazyRow row = dense_ != nullptr
                      ? LazyRow::of(dense_->at(i), dense_->layout.format, dense_->layout.batched)
                      : LazyRow::of(read(ragged_->rows[i]), Format::unspecified, true);
    if (dense_ != nullptr) row.layout.frame_format = dense_->layout.frame_format;
    if (row.layout.dtype == DType::string)
      fail<DTypeError>("{}: expected numbers but got strings",
                       ops_.empty() ? "padding" : ops_.front().op->name);
    const std::int64_t own = row_of(i);
    const std::int64_t part = own < std::ssize(place_.parts) ? place_.parts[own] : 0;
    return in_row(i, [&] { return chains_[thread].prepare(row, place_.draws_from(own), part); });
  }

  RowChain::Prepared prepare_none() {
    if (dense_ == nullptr) fail<ShapeError>("a batch of no ragged rows has no shape");
    const RowLayout& layout = dense_->layout;
    return chains_[0].prepare(LazyRow::of(Tensor::zeros(layout.shape, layout.dtype), layout.format, true),
                              place_.draws);
  }

  /// Returns the row of the batch that item `i` belongs to.
  std::int64_t row_of(std::int64_t i) const { return frames_ > 0 ? i / frames_ : i; }

  std::string row_name(std::int64_t i) const {
    const std::string frame = frames_ > 0 ? fmt::format("frame {} of ", i % frames_) : "";
    if (dense_ != nullptr) return fmt::format("{}row {} of the batch", frame, row_of(i));
    const auto [column, index] = ragged_->rows[i];
    if (column->content() == Ragged::Content::files) return fmt::format("{:?}", column->text(index));
    if (!ragged_->numbers.empty()) return fmt::format("{}row {}", frame, ragged_->numbers[row_of(i)]);
    return fmt::format("{}row {}", frame, frames_ > 0 ? row_of(i) : index);
  }

  template <class Work>
  std::invoke_result_t<Work> in_row(std::int64_t i, const Work& work) const {
    if (dense_ != nullptr && !dense_->layout.batched) return work();
    return with_context([&] { return row_name(i); }, work);
  }

  void check_like_first(const RowLayout& first, const RowLayout& layout, std::int64_t i) const {
    if (layout.shape == first.shape && layout.dtype == first.dtype) return;
    const std::size_t channels = axis_letters(first.format).find('c');
    const bool differ_in_mode =
        layout.dtype != first.dtype ||
        (channels != std::string_view::npos &&
         layout.shape[static_cast<int>(channels) - 1] != first.shape[static_cast<int>(channels) - 1]);
    fail<ShapeError>(
        "{} gives {} {} but {} gives {} {}; {}", row_name(leader_), name(first.dtype), to_string(first.shape),
        row_name(i), name(layout.dtype), to_string(layout.shape),
        differ_in_mode
            ? "give DecodeImage a mode such as RGB"
            : "add Resize((height, width)), RandomResizedCrop or CenterCrop to give the rows one size");
  }

  Ops ops_;
  std::int64_t frames_;
  const DenseRows* dense_;
  const RaggedRows* ragged_;
  std::int64_t count_;
  /// The first row that could be prepared, which the others must be like.
  std::int64_t leader_ = 0;
  Workplace place_;
  const BufferPool& scratch_;
  /// Each thread has a chain of its own.
  std::vector<RowChain> chains_;
};

Leaf run_by_row(Ops ops, const RowList& rows, const Workplace& place, const BufferPool& scratch,
                std::vector<Leaf>& masks, std::int64_t frames) {
  const auto pad =
      std::ranges::find_if(ops, [](const PlacedOp& placed) { return placed.op->on_rows != nullptr; });
  const Ops before(ops.begin(), pad);
  const auto* ragged = std::get_if<RaggedRows>(&rows);
  const bool holds_strings = ragged != nullptr && ragged->model->content() != Ragged::Content::arrays;
  if (holds_strings && !ops.empty() && ragged->model->content() == Ragged::Content::texts) {
    fail<DTypeError>("{}: expected numbers but got lists of strings; a table's codes= makes numbers of them",
                     ops.front().op->name);
  }
  if (holds_strings && pad == ops.end() && !ops.empty() && !ops.front().op->takes_bytes) {
    fail<DTypeError>("{}: expected numbers but got {}; put DecodeImage or PadSequence first",
                     ops.front().op->name, describe(*ragged->model));
  }
  RowWork work(before, rows, place, scratch, frames);
  const Leaf::Origin origin{.kind = work.kind()};
  if (pad == ops.end())
    return ragged != nullptr && reach_of(ops) < Op::Reach::size ? work.ragged()
                                                                : Leaf(work.stacked(), origin);

  if (ragged == nullptr && !std::get<DenseRows>(rows).layout.batched)
    fail<ShapeError>("PadSequence: it pads the rows of a batch to one length, so call batched()");
  const bool pads_in_place =
      before.empty() && ragged != nullptr && ragged->model->content() != Ragged::Content::files;
  const std::vector<Tensor> made = with_context(pad->op->name, [&] {
    return pads_in_place ? pad->op->on_rows(*ragged, place.pool)
                         : pad->op->on_rows(RaggedRows::all_of(work.ragged()), place.pool);
  });
  const Tensor& values = made.front();
  for (const Tensor& added : std::span(made).subspan(1)) masks.emplace_back(added, origin);
  const Ops after(pad + 1, ops.end());
  if (after.empty()) return {values, origin};
  return run_by_row(after, DenseRows::of(values, true, origin.kind), place, scratch, masks, frames);
}

Tensor as_windows(const Tensor& rows, std::int64_t frames) {
  return rows.with_format(Format::unspecified)
      .reshape(Shape{rows.size(0) / frames, frames}.followed_by(rows.shape().from(1)));
}

/// Calls `run_by_row` on the frames. A window takes the fault of its first frame that fails.
Leaf run_on_frames(Ops ops, const RowList& rows, const Workplace& place, const BufferPool& scratch,
                   std::vector<Leaf>& masks, std::int64_t frames) {
  std::vector<std::string> faults;
  for (const std::string& fault : place.faults) faults.insert(faults.end(), frames, fault);
  Workplace of_frames = place;
  of_frames.faults = faults;
  const auto pass_faults_on = [&] {
    for (std::int64_t i = 0; i < std::ssize(faults); ++i) {
      if (std::string& fault = place.faults[i / frames]; fault.empty()) fault = std::move(faults[i]);
    }
  };
  try {
    Leaf made = run_by_row(ops, rows, of_frames, scratch, masks, frames);
    pass_faults_on();
    return made;
  } catch (const NoRowsLeft&) {
    pass_faults_on();
    throw;
  }
}

/// The frames go alone through the ops that give them one size, and through the rest as dense windows do.
Leaf run_by_window(Ops ops, const RowList& rows, const Workplace& place, const BufferPool& scratch,
                   std::vector<Leaf>& masks, std::int64_t frames) {
  const auto* ragged = std::get_if<RaggedRows>(&rows);
  const auto sets_size = [](const PlacedOp& placed) { return placed.op->reach == Op::Reach::size; };
  const auto rest = std::ranges::find_if(ops | std::views::reverse, sets_size).base();
  if (ragged != nullptr && rest == ops.begin() &&
      (!ops.empty() || ragged->model->content() == Ragged::Content::arrays)) {
    fail<DTypeError>(
        "a Ragged has only one batch axis, so in a window it needs an op that sets its size, such as "
        "PadSequence or DecodeImage; a table's lists of one length load as a dense array with "
        "columns={{name: [name]}}");
  }
  const std::size_t earlier_masks = masks.size();
  const Leaf made = run_on_frames({ops.begin(), rest}, rows, place, scratch, masks, frames);
  if (const Ragged* strings = ragged_in(made)) return string_windows(*strings, frames);
  for (Leaf& mask : std::span(masks).subspan(earlier_masks))
    mask = mask.derived(as_windows(mask.tensor(), frames));
  const RowLayout layout = in_windows(layout_of(made.tensor(), true), frames);
  const Tensor windows = as_windows(made.tensor(), frames).with_format(layout.format);
  if (rest == ops.end()) return made.derived(windows);
  DenseRows dense = DenseRows::of(windows, true, made.origin().kind);
  dense.layout.frame_format = layout.frame_format;
  return run_by_row({rest, ops.end()}, dense, place, scratch, masks, 0);
}

/// Whether each row is a window of encoded frames that have been padded to one length.
bool holds_padded_files(Ops ops, const DenseRows& rows) {
  const RowLayout& layout = rows.layout;
  return !ops.empty() && ops.front().op->name == "DecodeImage" && layout.batched &&
         layout.dtype == DType::uint8 && layout.shape.size() == 2 && layout.shape[0] > 0;
}

DenseRows each_frame_of(const DenseRows& windows) {
  const std::int64_t frames = windows.layout.shape[0];
  return {{DType::uint8, {windows.layout.shape[1]}, {1}, Format::unspecified, true},
          windows.count * frames,
          [&windows, frames](std::int64_t i) {
            return windows.at(i / frames).with_format(Format::unspecified).row(i % frames);
          },
          windows.kind};
}

}  // namespace

DenseRows DenseRows::of(const Tensor& tensor, bool batched, std::uint8_t kind) {
  const RowLayout layout = layout_of(tensor, batched);
  return {layout, batched ? tensor.size(0) : 1,
          [tensor, batched](std::int64_t row) { return batched ? tensor.row(row) : tensor; }, kind};
}

bool RowOps::is_needed_for(std::span<const PlacedOp> ops) {
  return std::ranges::any_of(ops, [](const PlacedOp& placed) { return !placed.op->describe; });
}

RowOps::RowOps(std::span<const PlacedOp> ops) : ops_(ops.begin(), ops.end()), scratch_(backend_for({})) {
  scratch_.keep_at_most(kMostIdleScratch);
}

Leaf RowOps::run(const RowList& rows, const Workplace& place, std::vector<Leaf>& masks,
                 std::int64_t frames) const {
  const auto* dense = std::get_if<DenseRows>(&rows);
  if (dense != nullptr && holds_padded_files(ops_, *dense))
    return run_by_window(ops_, each_frame_of(*dense), place, scratch_, masks, dense->layout.shape[0]);
  return frames > 0 && dense == nullptr ? run_by_window(ops_, rows, place, scratch_, masks, frames)
                                        : run_by_row(ops_, rows, place, scratch_, masks, 0);
}

}  // namespace batchtree
