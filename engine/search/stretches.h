#ifndef QUANTD_ENGINE_SEARCH_STRETCHES_H_
#define QUANTD_ENGINE_SEARCH_STRETCHES_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "engine/network/network.h"
#include "engine/plan/plan.h"

namespace quantd {

// Neighbouring layers, which move to float together.
using Stretch = std::vector<const Layer*>;

// The integer layers that may move, in up to `count` runs with about as many
// products each.
std::vector<Stretch> Stretches(const Network& network, const Plan& plan,
                               size_t count);

// Their weights stay integers.
Vetoes InFloat(std::span<const Stretch> stretches, std::string_view reason,
               Vetoes vetoes);

}  // namespace quantd

#endif  // QUANTD_ENGINE_SEARCH_STRETCHES_H_
