// What the values of each option are called in Python and on the command line.
#pragma once

#include <array>

#include "heddle/chain.hpp"

namespace heddle::ops {

template <class Enum>
struct OptionWord {
  Enum value;
  const char* python;
  const char* command_line = python;
};

/// The first of each list is the default.
template <class Enum>
inline constexpr std::array<OptionWord<Enum>, 0> option_words;

template <>
inline constexpr auto option_words<ShareK> = std::to_array<OptionWord<ShareK>>({{ShareK::automatic, "auto"},
                                                                                {ShareK::none, "none"},
                                                                                {ShareK::sliced, "sliced"},
                                                                                {ShareK::split, "split"},
                                                                                {ShareK::stream, "stream"}});

template <>
inline constexpr auto option_words<SumOrder> =
    std::to_array<OptionWord<SumOrder>>({{SumOrder::repeatable, "repeatable"},
                                         {SumOrder::batch_invariant, "batch_invariant", "batch-invariant"},
                                         {SumOrder::atomic, "atomic"}});

template <>
inline constexpr auto option_words<KernelFamily> =
    std::to_array<OptionWord<KernelFamily>>({{KernelFamily::automatic, "auto"},
                                             {KernelFamily::ampere, "ampere"},
                                             {KernelFamily::hopper, "hopper"},
                                             {KernelFamily::blackwell, "blackwell"}});

template <>
inline constexpr auto option_words<ChainRoute> =
    std::to_array<OptionWord<ChainRoute>>({{ChainRoute::automatic, "auto"},
                                           {ChainRoute::registers, "registers"},
                                           {ChainRoute::shared_memory, "shared_memory", "shared"},
                                           {ChainRoute::two_gemms, "two_gemms", "gemms"}});

}  // namespace heddle::ops
