// One `copy` between any two of global, shared and register tiles. The instruction follows from the layouts.
//
//   auto a = load(a_shared, mma.a);              // ldmatrix, transposed or not, or plain vectors
//   copy(cast<f16>(acc), d.tile<128, 64>(i, j));  // the widest stores that the ownership and the alignment allow
//   copy_async(a.tile<128, 32>(i, k), a_shared, by_threads<128>);
#pragma once

#include "heddle/tile/transfer.cuh"

namespace heddle {

/// The type of `use_vectors` and `use_matrices`. It demands an instruction, so that a copy which cannot use it does not
/// compile.
// It does not take one CopyDemand, which NVRTC 13.2 and later fail to deduce from a default argument.
template <CopyDemand::Method How, int Bytes>
struct Demanded {};

/// Demands ld, st or cp.async of this many bytes, as the last argument of a copy.
template <int Bytes>
inline constexpr Demanded<CopyDemand::Method::vector, Bytes> use_vectors = {};
/// Demands ldmatrix or stmatrix with this many matrices, as the last argument of a copy.
template <int Count = 4>
inline constexpr Demanded<CopyDemand::Method::matrix, 4 * Count> use_matrices = {};
/// Demands the `.trans` form of ldmatrix or stmatrix with this many matrices.
template <int Count = 4>
inline constexpr Demanded<CopyDemand::Method::transposed_matrix, 4 * Count> use_transposed_matrices = {};

/// What a copy returns: the instruction that it chose, and how many of them each thread runs.
template <CopyAtom Atom, int Count>
struct Chosen {
  static constexpr CopyAtom instruction = Atom;
  static constexpr int count = Count;

  /// Whether the instruction has this name, such as "st.b128", "cp.async.b64" or "ldmatrix.x4.trans".
  HEDDLE_HOST_DEVICE static constexpr bool is(const char* name) {
    constexpr CopyAtom atom = Atom;
    return text(atom) == name;
  }
};

/// The type of `by_threads`.
template <int Threads>
struct ByThreads {};
/// Says that a group of this many threads makes a copy from memory to memory, and leaves their layout to the library.
template <int Threads>
inline constexpr ByThreads<Threads> by_threads = {};

namespace detail {

template <class T>
concept MemoryOperand = GlobalOperand<T> || SharedOperand<T>;

template <MemoryOperand Memory>
HEDDLE_DEVICE auto as_view(const Memory& tile) {
  if constexpr (GlobalOperand<Memory>) {
    return tile;
  } else {
    return tile.view();
  }
}

template <MemoryOperand Memory>
using AsView = decltype(as_view(*static_cast<const Memory*>(nullptr)));

template <class T>
HEDDLE_HOST_DEVICE constexpr const char* type_name() {
  if constexpr (HasFormat<T>) return name(type_of<T>);
  return "another type";
}

template <class... Operands>
HEDDLE_HOST_DEVICE constexpr void refuse_tensors() {
  static_assert(!(is_tensor<Operands> || ...),
                "heddle: a tensor's size is not known at compile time; take a tile of it with .tile<rows, cols>(i, j)");
}

template <class T>
concept TmaPlace = requires(const T& place) { place.eviction; };

template <class T>
inline constexpr bool is_tile = MemoryOperand<T> || is_fragment<T>;

template <class From, class To>
inline constexpr bool is_tma_copy = (TmaPlace<From> && is_tile<To>) || (is_tile<From> && TmaPlace<To>);

template <class From>
HEDDLE_HOST_DEVICE constexpr void refuse_to_load() {
  if constexpr (TmaPlace<From>) {
    static_assert(!TmaPlace<From>,
                  "heddle: TMA moves data only to and from shared tiles: load with copy_async(place, shared, barrier) "
                  "and then from the shared tile, or store with copy_async(shared, place)");
  } else if constexpr (is_tensor<From>) {
    refuse_tensors<From>();
  } else {
    static_assert(any_invalid<From> || is_tile<From>, "heddle: this takes a tile, in global or shared memory");
  }
}

/// Reports tiles that differ in size or type, or a destination that is const.
template <class From, class To>
HEDDLE_HOST_DEVICE constexpr bool tiles_match() {
  using Source = typename From::Element;
  using Target = typename To::Element;
  if constexpr (From::rows != To::rows || From::cols != To::cols) {
    HEDDLE_FAIL("heddle: a copy needs tiles of one size", "the source is ", From::rows, 'x', From::cols,
                " and the destination ", To::rows, 'x', To::cols,
                From::rows == To::cols && From::cols == To::rows
                    ? "; pass one of them as .transposed()"
                    : "; take a part of the larger with .tile<rows, cols>(i, j)");
    return false;
  } else if constexpr (!same_format<Source, Target>()) {
    HEDDLE_FAIL("heddle: a copy does not convert", "the source holds ", type_name<Source>(), " and the destination ",
                type_name<Target>(), "; convert the fragment with cast<T>(), or keep the bits with recast<T>()");
    return false;
  } else if constexpr (is_read_only<To>) {
    HEDDLE_FAIL("heddle: the destination is read-only", "the destination is a ", To::rows, 'x', To::cols,
                " tile of const ", type_name<Target>(), "; the source comes first in copy(from, to)");
    return false;
  } else {
    return true;
  }
}

/// The order in which threads should walk a copy from memory to memory: a global tile's, or else the source's.
template <class From, class To>
HEDDLE_HOST_DEVICE constexpr Order copy_order() {
  if constexpr (GlobalOperand<From>) {
    return From::order;
  } else if constexpr (GlobalOperand<To>) {
    return To::order;
  } else {
    return coalesce(mode(memory_layout<From>(), 0)).leaves[0].stride == 1 ? Order::col : Order::row;
  }
}

template <class From, class To, int Threads>
HEDDLE_DEVICE auto copy_owners(ByThreads<Threads> /*group*/) {
  return owners<From::rows, From::cols>(
      Coalesced<Threads, copy_order<From, To>(), 128 / bits_of<typename From::Element>>{});
}

template <class From, class To, class Who>
HEDDLE_DEVICE auto copy_owners(Who arrangement) {
  if constexpr (ArrangementOperand<Who>) {
    return owners<From::rows, From::cols>(arrangement);
  } else {
    static_assert(ArrangementOperand<Who>, "heddle: say who makes the copy with by_threads<N> or an arrangement");
    return Invalid{};
  }
}

}  // namespace detail

/// Loads a global or shared tile into a fragment, by the widest instruction that fits.
template <detail::MemoryOperand From, class T, class O, CopyDemand::Method How = CopyDemand::Method::any, int Bytes = 0>
HEDDLE_DEVICE auto copy(const From& from, Fragment<T, O>& to, Demanded<How, Bytes> /*use*/ = {}) {
  using Plan = detail::Transfer<O, detail::AsView<From>, false, CopyDemand{How, Bytes}>;
  if constexpr (detail::demotes_to<T, typename From::Element>) {
    Fragment<detail::NarrowOf<T>, O> narrow;
    const auto chosen = copy(from, narrow, Demanded<How, Bytes>{});
    to = narrow;
    return chosen;
  } else if constexpr (!detail::tiles_match<From, Fragment<T, O>>()) {
    return Invalid{};
  } else if constexpr (O::partial) {
    HEDDLE_FAIL(
        "heddle: partial sums cannot be loaded", "each element has ", cosize(O::value().terms),
        " holders whose values are added, so a load would count it that often; add it after reduce(sum, partial_sums)");
    return Invalid{};
  } else if constexpr (!Plan::possible) {
    HEDDLE_FAIL("heddle: the instruction cannot make this load", Plan::explanation());
    return Invalid{};
  } else {
    if constexpr (detail::GlobalOperand<From>) {
      detail::load_from_global<Plan>(from, to);
    } else {
      detail::load_from_shared<Plan>(from.view(), to);
    }
    return Chosen<Plan::plan.atom, Plan::accesses>{};
  }
}

/// Stores a fragment to a global or shared tile. Of several threads with the same element, one stores it.
template <class T, class O, detail::MemoryOperand To, CopyDemand::Method How = CopyDemand::Method::any, int Bytes = 0>
HEDDLE_DEVICE auto copy(const Fragment<T, O>& from, const To& to, Demanded<How, Bytes> /*use*/ = {}) {
  using Plan = detail::Transfer<O, detail::AsView<To>, true, CopyDemand{How, Bytes}>;
  if constexpr (detail::demotes_to<T, typename To::Element>) {
    return copy(detail::demoted<typename To::Element>(from), to, Demanded<How, Bytes>{});
  } else if constexpr (!detail::tiles_match<Fragment<T, O>, To>()) {
    return Invalid{};
  } else if constexpr (O::partial) {
    HEDDLE_FAIL("heddle: partial sums cannot be stored", detail::explain_partial(O::value()));
    return Invalid{};
  } else if constexpr (!Plan::possible) {
    HEDDLE_FAIL("heddle: the instruction cannot make this store", Plan::explanation());
    return Invalid{};
  } else {
    if constexpr (detail::GlobalOperand<To>) {
      detail::store_to_global<Plan>(from, to);
    } else {
      detail::store_to_shared<Plan>(from, to.view());
    }
    return Chosen<Plan::plan.atom, Plan::accesses>{};
  }
}

template <class T, class O, detail::MemoryOperand To, int Threads>
HEDDLE_DEVICE Invalid copy(const Fragment<T, O>& /*from*/, const To& /*to*/, ByThreads<Threads> /*group*/) {
  static_assert(detail::any_invalid<To>, "heddle: a fragment is stored by the threads that hold it: drop by_threads");
  return {};
}

/// Takes an operand that has already been refused, so that no second error follows, or one that `copy` must refuse.
template <class From, class To, class... More>
  requires detail::any_invalid<From, To, More...> || detail::is_tensor<From> || detail::is_tensor<To> ||
           detail::is_tma_copy<From, To>
HEDDLE_DEVICE Invalid copy(const From& /*from*/, const To& /*to*/, const More&... /*more*/) {
  detail::refuse_tensors<From, To>();
  if constexpr (detail::is_tma_copy<From, To>)
    detail::refuse_to_load<detail::Either<detail::TmaPlace<From>, From, To>>();
  return {};
}

/// Loads a global or shared tile into a new fragment, in the thread-value layout of the arrangement.
template <class From, class A, CopyDemand::Method How = CopyDemand::Method::any, int Bytes = 0>
HEDDLE_DEVICE auto load(const From& from, A arrangement, Demanded<How, Bytes> use = {}) {
  if constexpr (detail::any_invalid<From, A> || !detail::is_tile<From>) {
    detail::refuse_to_load<From>();
    return Invalid{};
  } else {
    auto to = fragment<typename From::Element, From::rows, From::cols>(arrangement);
    copy(from, to, use);
    return to;
  }
}

/// Copies from memory to memory, through registers. `who` is `by_threads<N>` or an arrangement. Returns the choice of
/// store instruction.
template <detail::MemoryOperand From, detail::MemoryOperand To, class Who,
          CopyDemand::Method How = CopyDemand::Method::any, int Bytes = 0>
HEDDLE_DEVICE auto copy(const From& from, const To& to, Who who, Demanded<How, Bytes> use = {}) {
  if constexpr (detail::tiles_match<From, To>()) {
    auto held = fragment<typename From::Element, From::rows, From::cols>(
        detail::copy_owners<detail::AsView<From>, detail::AsView<To>>(who));
    if constexpr (detail::any_invalid<decltype(copy(from, held, use))>) {
      return Invalid{};
    } else {
      copy(from, held, use);
      return copy(held, to, use);
    }
  } else {
    return Invalid{};
  }
}

template <detail::MemoryOperand From, detail::MemoryOperand To>
HEDDLE_DEVICE Invalid copy(const From& /*from*/, const To& /*to*/) {
  static_assert(detail::any_invalid<From>,
                "heddle: a copy from memory to memory must say who makes it: add by_threads<N>");
  return {};
}

/// Starts a copy from global to shared memory. It is complete after `commit_copies`, `wait_copies` and a barrier.
/// Where the layouts or the tile's alignment rule out cp.async, the same call goes through registers.
template <class From, class To, class Who, CopyDemand::Method How = CopyDemand::Method::any, int Bytes = 0>
  requires detail::GlobalOperand<From> && detail::SharedOperand<To>
HEDDLE_DEVICE auto copy_async(const From& from, const To& to, Who who, Demanded<How, Bytes> use = {}) {
  if constexpr (!detail::tiles_match<From, To>()) {
    return Invalid{};
  } else if constexpr (detail::any_invalid<decltype(detail::copy_owners<From, detail::ViewOf<To>>(who))>) {
    return Invalid{};
  } else {
    using View = detail::ViewOf<To>;
    using O = decltype(detail::copy_owners<From, View>(who));
    constexpr int bytes = detail::common_vector_bytes(O::value(), detail::memory_layout<From>(), View::placed_layout(),
                                                      bits_of<typename From::Element>, detail::greater(Bytes, 4),
                                                      Bytes == 0 ? 16 : Bytes);
    if constexpr (bytes != 0) {
      constexpr CopyDemand vectors{CopyDemand::Method::vector, bytes};
      using Load = detail::Transfer<O, From, false, vectors>;
      detail::start_copy<Load, detail::Transfer<O, View, true, vectors>>(from, to.view());
      return Chosen<CopyAtom{CopyAtom::Kind::async, bytes}, Load::accesses>{};
    } else if constexpr (Bytes == 0) {
      return copy(from, to, O{}, use);
    } else {
      HEDDLE_FAIL("heddle: cp.async cannot make this copy",
                  detail::explain_async(O::value(), From::order, View::placed_layout(), bits_of<typename From::Element>,
                                        Bytes));
      return Invalid{};
    }
  }
}

template <detail::GlobalOperand From, detail::SharedOperand To>
HEDDLE_DEVICE Invalid copy_async(const From& from, const To& to) {
  return copy(from, to);  // That overload reports the missing by_threads.
}

template <class From, detail::GlobalOperand To, class... More>
  requires detail::MemoryOperand<From> || detail::is_fragment<From>
HEDDLE_DEVICE Invalid copy_async(const From& /*from*/, const To& /*to*/, const More&... /*more*/) {
  static_assert(detail::any_invalid<To>, "heddle: cp.async only goes from global to shared memory; use copy, or TMA");
  return {};
}

template <detail::GlobalOperand From, detail::SharedOperand To, int Stages, class... More>
HEDDLE_DEVICE Invalid copy_async(const From& /*from*/, const To (& /*to*/)[Stages], const More&... /*more*/) {
  static_assert(detail::any_invalid<To>, "heddle: the destination is an array of tiles; name one of them");
  return {};
}

template <class From, class To, class... More>
  requires detail::any_invalid<From, To> || detail::is_tensor<From> || detail::is_tensor<To>
HEDDLE_DEVICE Invalid copy_async(const From& /*from*/, const To& /*to*/, const More&... /*more*/) {
  detail::refuse_tensors<From, To>();
  return {};
}

/// Starts to copy one element from global to shared memory, for a thread that finds its addresses itself.
template <class T>
HEDDLE_DEVICE void copy_async(const T* from, T& to) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16, "heddle: cp.async copies 4, 8 or 16 bytes");
  ptx::copy_async<sizeof(T)>(ptx::shared_address(&to), from);
}

/// Closes this thread's current group of asynchronous copies.
HEDDLE_DEVICE void commit_copies() { ptx::commit_async_copies(); }

/// Waits until at most `Pending` of this thread's groups are unfinished. Other threads' data needs a barrier after it.
template <int Pending = 0>
HEDDLE_DEVICE void wait_copies() {
  ptx::wait_async_copies<Pending>();
}

/// Commits, waits for everything, and then meets the whole block at a barrier.
HEDDLE_DEVICE void wait_and_sync() {
  commit_copies();
  wait_copies();
  __syncthreads();
}

/// Commits, waits for everything, and then meets one group of the block at a barrier.
template <int Threads>
HEDDLE_DEVICE void wait_and_sync() {
  commit_copies();
  wait_copies();
  sync<Threads>();
}

}  // namespace heddle
