// Attention from a few new tokens to a long cache, which is bound by reading the cache once.
//
// The tiles of keys of all sequences stand in one line, which is cut into equal shares, as stream-K cuts K. Only the
// device knows the lengths, so each warp finds its own share. It attends to the piece of each sequence that lies there,
// and a second kernel merges a sequence's pieces.
//
// Each warp works alone, with its own ring of stages and no barrier but the warp's. Neighbouring warps take the same
// keys in neighbouring heads, which most caches keep together. They copy by cp.async, which takes any page size.
#pragma once

#include "heddle/kernel/attention/decode.hpp"
#include "heddle/kernel/attention/jobs.cuh"
#include "heddle/kernel/attention/softmax.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/gathered.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle::detail {

template <AttentionDecodeConfig Config, class Scores>
struct AttentionDecode {
  using T = ElementOf<Config.type>;
  using Cached = ElementOf<Config.cache>;
  static constexpr int rows = Config.rows, keys = Config.keys, size = Config.size, stages = Config.stages;
  static constexpr int keys_per_lane = ceil_div(keys, 32);
  /// A piece whose bits must not depend on the batch has at least so many tiles, to be worth its start and its merging.
  static constexpr int least_fixed_piece = 256 / keys;

  using Mma = decltype(tiled_mma(mma_atom<16, 8, 16, float, T>));
  /// With these orders, ldmatrix can read a cache of bytes as if each two were one element.
  using First = Either<bits_of<Cached> == 8, decltype(Mma::permute_k("(2,4,2):(1,4,2)"_layout)), Mma>;
  using Second = Either<bits_of<Cached> == 8, decltype(Mma::permute_n("(8,2):(2,1)"_layout)), Mma>;
  using Logits = decltype(First::template accumulator<rows, keys>());
  using Lanes = Coalesced<32, Order::row, elements_in(Config.cache, 16)>;

  struct Stage {
    SharedTile<Cached, keys, size, global_order<Order::row>, read_as(First::b)> k;
    SharedTile<Cached, size, keys, global_order<Order::col>, read_as(Second::b)> v;
  };
  struct WarpsMemory {
    Stage ring[stages];
    i64 offsets[2][keys];  ///< Where each key and value of the tile that is being fetched lies.
  };
  struct Shared {
    WarpsMemory warps[Config.warps];
  };

  static constexpr i64 absent = i64{1} << 62;

  /// Locates the elements of rows that have been looked up.
  struct FoundRows {
    static constexpr bool safe_past_extents = true, whole_vectors = true;

    const i64* offsets;
    int cols;
    i64 col_stride;

    HEDDLE_DEVICE Location operator()(int row, int col) const {
      const i64 offset = offsets[row];
      return {offset + col * (Config.alignment > sizeof(Cached) ? 1 : col_stride),
              static_cast<bool>((offset != absent) & (col < cols))};
    }
  };

  /// The page of each of a lane's keys in one tile. The words stay as the table has them, since widening a number would
  /// wait for its load.
  struct Pages {
    u32 low[keys_per_lane], high[keys_per_lane];
  };

  /// The tiles of keys that a warp attends to without a break.
  struct Piece {
    int sequence;
    Interval tiles;
    int index;
  };

  const AttentionArguments& call;
  const AttentionDecodeArguments& tensors;
  const Scores& scores;

  HEDDLE_DEVICE void run() const {
    let_later_kernels_start();
    const int warp = group_index<32>(), lane = thread_in_group<32>();
    u32 share = blockIdx.x * Config.warps + warp;
    const int member = tensors.team.take_from(share);
    WarpsMemory& memory = dynamic_shared<Shared>().warps[warp];
    wait_for_earlier_kernels();

    const auto count_of = [&](int sequence) {
      const Interval tiles = sequence < call.keys.count ? tiles_of(sequence) : Interval{};
      return tiles.end - tiles.begin;
    };
    int total = 0;
    for (int first = 0; first < call.keys.count; first += 32) total += __reduce_add_sync(~0U, count_of(first + lane));
    const int each = ceil_div(total, tensors.shares), begin = share * each, end = min(begin + each, total);
    for (int first = 0, before = 0; before < end && begin < end; first += 32) {
      const int lanes_count = count_of(first + lane), of_all_lanes = __reduce_add_sync(~0U, lanes_count);
      if (before + of_all_lanes <= begin) {
        before += of_all_lanes;
        continue;
      }
#pragma unroll 1
      for (int i = 0; i < 32 && before < end; ++i) {
        const int count = __shfl_sync(~0U, lanes_count, i);
        if (before + count > begin)
          attend_within(first + i, {max(begin - before, 0), min(end - before, count)}, before, each, member, memory);
        before += count;
      }
    }
  }

  HEDDLE_DEVICE AttentionSequence lengths_of(int sequence) const {
    return {sequence, call.queries.length, call.keys.rows_of(sequence).real};
  }
  HEDDLE_DEVICE Interval seen_in(const AttentionSequence& sequence) const {
    return {scores.keys_of(sequence, 0).begin, scores.keys_of(sequence, sequence.queries - 1).end};
  }
  /// A sequence with no keys gets one masked tile, so that every sequence has a piece.
  HEDDLE_DEVICE Interval tiles_of(int sequence) const {
    const Interval seen = seen_in(lengths_of(sequence));
    return {seen.begin / keys, max(ceil_div(seen.end, keys), seen.begin / keys + 1)};
  }

  /// `own` is the part of a sequence's tiles that lies in this share, where `before` tiles precede the sequence and
  /// each share has `each`. A fixed piece belongs to the share in which it starts.
  HEDDLE_DEVICE void attend_within(int sequence, Interval own, int before, int each, int member,
                                   WarpsMemory& memory) const {
    const Interval all = tiles_of(sequence);
    const int count = all.end - all.begin;
    const bool is_fixed = tensors.most_pieces > 0;
    const int length = is_fixed ? max(ceil_div(count, tensors.most_pieces), least_fixed_piece) : each;
    const int lead = is_fixed ? 0 : before % each;
    const int first_piece = is_fixed ? sequence * tensors.most_pieces : before / each + sequence;
    if (own.begin == 0 && member == 0 && thread_in_group<32>() == 0)
      tensors.pieces.of_sequence[sequence] = {first_piece, first_piece + ceil_div(lead + count, length)};
#pragma unroll 1
    for (int i = own.begin == 0 ? 0 : ceil_div(lead + own.begin, length); i * length - lead < own.end; ++i) {
      const Interval tiles{all.begin + max(i * length - lead, 0), all.begin + min((i + 1) * length - lead, count)};
      attend({sequence, tiles, first_piece + i}, member, memory);
    }
  }

  HEDDLE_DEVICE void attend(const Piece& piece, u32 head, WarpsMemory& memory) const {
    const int first_row = rows * tensors.row_tiles.take_from(head), all_rows = call.queries.length * call.group.value;
    const AttentionSequence sequence = lengths_of(piece.sequence);
    const Interval seen = seen_in(sequence);
    bool lacks_page = call.keys.lengths.data != nullptr && call.keys.lengths(piece.sequence) > call.keys.length;
    // A load returns only after the copies that were started before it. So each tile's pages are looked up before the
    // copies of the tile before.
    Pages pages = look_up(piece.sequence, piece.tiles.begin, seen);
    const auto fetch = [&](int tile, int stage) {
      if (tile < piece.tiles.end) {
        lacks_page |= !find_rows(memory, pages, head, tile, seen);
        if (tile + 1 < piece.tiles.end) pages = look_up(piece.sequence, tile + 1, seen);
        __syncwarp();
        const bool is_whole =
            tile * keys >= seen.begin && (tile + 1) * keys <= seen.end && !__any_sync(~0U, lacks_page);
        if (is_whole && has_runs()) {
          copy_runs(memory, stage);
        } else {
          copy_rows(memory, stage);
        }
      }
      commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage + 1 < stages; ++stage) fetch(piece.tiles.begin + stage, stage);

    const auto place_of_row = [&](int row) {
      u32 token = first_row + row;
      const int in_group = call.group.take_from(token);
      return LogitPlace{sequence, static_cast<int>(head * call.group.value) + in_group, static_cast<int>(token)};
    };
    const auto q = load_queries(piece.sequence, all_rows - first_row, place_of_row);
    const float scale =
        call.scale * (tensors.k_scale.matrix.data != nullptr ? number_at(tensors.k_scale, 0, head, 0) : 1);
    const Interval unmasked{scores.keys_of(sequence, sequence.queries - 1).begin, scores.keys_of(sequence, 0).end};

    auto accumulator = Second::template accumulator<rows, size>();
    OnlineSoftmax<Logits> softmax;
#pragma unroll 1
    for (int tile = piece.tiles.begin, stage = 0; tile < piece.tiles.end;
         ++tile, stage = stage + 1 == stages ? 0 : stage + 1) {
      fetch(tile + stages - 1, (stage == 0 ? stages : stage) - 1);
      wait_copies<stages - 1>();
      __syncwarp();
      Logits logits = {};
      First::multiply(logits, q, cast<T>(load(memory.ring[stage].k, First::b)));
      // The cache's scale is known only here and may be negative, so it cannot wait until after the mask.
      logits *= scale;
      const auto place_of = [&](int row, int col) {
        LogitPlace place = place_of_row(row);
        place.key = tile * keys + col;
        return place;
      };
      change_logits(scores, 1, place_of, logits);
      mask(logits, {unmasked, tile * keys, keys}, tile * keys,
           [&](int row) { return scores.keys_of(sequence, place_of_row(row).query); });
      softmax.correct(accumulator, softmax.add(logits, log2_e));
      Second::multiply(accumulator, convert(cast<T>(logits), Second::a),
                       cast<T>(load(memory.ring[stage].v, Second::b)));
      __syncwarp();
    }

    const i64 first = i64{piece.index} * tensors.pieces.rows + head * all_rows + first_row;
    copy(accumulator, global_tensor(tensors.pieces.sums + first * size, all_rows - first_row, size)
                          .template aligned<16>()
                          .template tile<rows, size>(0, 0));
    const auto sums =
        reduce(softmax.sums, partial_sums) + (__any_sync(~0U, lacks_page) ? __uint_as_float(0x7fffffff) : 0);
#pragma unroll
    for (int slot = 0; slot < sums.size; ++slot) {
      const int row = sums.coordinate(slot).row;
      // Four neighbouring threads hold each row.
      if (first_row + row < all_rows && threadIdx.x % 4 == 0)
        tensors.pieces.statistics[first + row] = {softmax.maxima[slot], sums[slot]};
    }
  }

  /// A thread holds adjacent pairs of elements, all in the same two rows.
  template <class PlaceOfRow>
  HEDDLE_DEVICE auto load_queries(int sequence, int count, PlaceOfRow place_of_row) const {
    using Queries = decltype(fragment<T, rows, size>(First::a));
    const auto row_of = [&](int row) {
      const LogitPlace place = place_of_row(row);
      return row < count ? head_of<const T, Order::row>(tensors.q, sequence, place.head).data +
                               place.query * tensors.q.rows.row_stride
                         : nullptr;
    };
    const T* const starts[] = {row_of(Queries::coordinate(0).row), row_of(Queries::coordinate(0).row + 8)};
    Queries q;
    const int own = Queries::coordinate(0).col, cols = static_cast<int>(tensors.q.rows.cols) - own;
#pragma unroll
    for (int word = 0; word < Queries::word_count; ++word) {
      const int col = Queries::coordinate(2 * word).col - own;
      const T* const row = starts[word % 2];
      q.words[word] = row != nullptr && col < cols ? *reinterpret_cast<const u32*>(row + own + col) : 0;
    }
    return q;
  }

  /// The `n`th of this lane's keys in a tile, if any query sees it. The others are not looked up, and arrive as zeros.
  HEDDLE_DEVICE static bool find_key(u32& key, int tile, int n, Interval seen) {
    const int i = 32 * n + thread_in_group<32>();
    key = tile * keys + i;
    return i < keys && key >= seen.begin && key < seen.end;
  }

  HEDDLE_DEVICE Pages look_up(int sequence, int tile, Interval seen) const {
    const IndexArgument& table = tensors.page_table;
    Pages pages;
#pragma unroll
    for (int n = 0; n < keys_per_lane; ++n) {
      u32 key;
      const bool is_listed = find_key(key, tile, n, seen) && table.data != nullptr;
      const i64 offset = sequence * table.row_stride + key / tensors.page_size * table.col_stride;
      const u32* const words = static_cast<const u32*>(table.data) + (table.wide ? 2 * offset : offset);
      pages.low[n] = is_listed ? words[0] : sequence;
      pages.high[n] = is_listed && table.wide ? words[1] : 0;
    }
    return pages;
  }

  /// Notes where each key and value of a tile lies. False if one of this lane's has no page.
  HEDDLE_DEVICE bool find_rows(WarpsMemory& memory, const Pages& pages, int head, int tile, Interval seen) const {
    bool has_pages = true;
    __syncwarp();
#pragma unroll
    for (int n = 0; n < keys_per_lane; ++n) {
      u32 key;
      const bool is_seen = find_key(key, tile, n, seen);
      const bool is_there = is_seen && pages.high[n] == 0 && pages.low[n] < tensors.pages;
      has_pages &= is_there == is_seen;
      const auto offset_in = [&](const HeadsArgument& cache) {
        const i64 offset = pages.low[n] * cache.rows.batch_stride + head * cache.head_stride +
                           key % tensors.page_size * cache.rows.row_stride;
        return is_there ? offset : absent;
      };
      if (const int i = key % keys; keys >= 32 || thread_in_group<32>() < keys)
        memory.offsets[0][i] = offset_in(tensors.k), memory.offsets[1][i] = offset_in(tensors.v);
    }
    return has_pages;
  }

  /// Whether each 16 keys lie in one page, and fill their rows of a stage.
  HEDDLE_DEVICE bool has_runs() const {
    return Config.alignment == 16 && (tensors.page_size.value % 16 == 0 || tensors.page_table.data == nullptr) &&
           tensors.k.rows.cols == size && tensors.v.rows.cols == size;
  }

  /// Copies a tile that has such runs and lacks no key, in under half the instructions of `copy_rows`.
  HEDDLE_DEVICE void copy_runs(WarpsMemory& memory, int stage) const {
    using Run = GlobalTile<const Cached, 16, size, Order::row, Promise{16, true}>;
    const auto run_at = [&](const MatrixArgument& cache, i64 offset) {
      return Run{static_cast<const Cached*>(cache.data) + offset, cache.row_stride, 1, 16, size};
    };
    Stage& to = memory.ring[stage];
#pragma unroll
    for (int i = 0; i < keys / 16; ++i) {
      copy_async(run_at(tensors.k.rows, memory.offsets[0][16 * i]), to.k.template tile<16, size>(i, 0), Lanes{});
      copy_async(run_at(tensors.v.rows, memory.offsets[1][16 * i]), to.v.transposed().template tile<16, size>(i, 0),
                 Lanes{});
    }
  }

  HEDDLE_DEVICE void copy_rows(WarpsMemory& memory, int stage) const {
    const auto tile_of = [&](const MatrixArgument& cache, const i64* offsets) {
      const GatheredTensor<const Cached, FoundRows, Config.alignment> tensor{
          static_cast<const Cached*>(cache.data),
          {offsets, static_cast<int>(cache.cols), cache.col_stride},
          {keys, size}};
      return tensor.template tile<keys, size>(0, 0);
    };
    copy_async(tile_of(tensors.k.rows, memory.offsets[0]), memory.ring[stage].k, Lanes{});
    copy_async(tile_of(tensors.v.rows, memory.offsets[1]), memory.ring[stage].v.transposed(), Lanes{});
  }
};

}  // namespace heddle::detail
