// The parts from which the subjects are put together: assignments, and each kind of view.
#pragma once

#include "draw/subjects.hpp"
#include "draw/words.hpp"

namespace heddle::draw {

/// Each of these adds an assignment of a tile to the picture, and gives its number.
int add_holders(Picture& picture, int tile, const Ownership& owners, const std::string& name);
int add_addressers(Picture& picture, int tile, const Layout& tv, const CopyAtom& atom, const std::string& name);
/// `owners` is a `shared_ownership`, of which one wgmma reads `run` elements.
int add_readers(Picture& picture, int tile, const Ownership& owners, int run, const std::string& name);

/// The instructions of an assignment of addresses, one after another.
Sequence sequence_of(const Picture& picture, int assignment, const std::string& name);
WarpAccess serve(const CopyAtom& atom, const WarpAddresses& addresses);

/// The most elements, up to 16 bytes, that are adjacent and aligned both in memory and along one axis of the tile.
int longest_run(const Tile& tile);
/// Whether the offsets start at or after 0, and are dense enough for a view of the memory.
bool fits_memory_view(const Tile& tile);

/// Each run of elements with the offset of its first, coloured by its banks.
View offset_view(const Picture& picture, int tile, int run);
/// Each run in memory with the coordinate of its first element.
View memory_view(const Picture& picture, int tile, int run);
/// Each element with its first thread.
View thread_view(const Picture& picture, int assignment, Colouring colouring, View::Space space = View::Space::tile,
                 bool transposed = false);
/// The access that the sequence shows.
View bank_view(const Picture& picture, int sequence);

/// Puts the views side by side on a new line.
void add_line(Picture& picture, std::vector<View> views);

}  // namespace heddle::draw
