#ifndef QUANTD_ENGINE_LANGUAGE_WRITE_BLOCKS_H_
#define QUANTD_ENGINE_LANGUAGE_WRITE_BLOCKS_H_

#include <span>

#include "engine/language/matrices.h"

namespace quantd {

// A part with its fitted matrices in place of the float ones. It keeps its
// interface. With `halve`, other large constants are stored as float16 too, if
// that holds them well.
Model WithBlocks(const Layout& layout, size_t part,
                 std::span<const WeightMatrix> matrices, const Fitted& fitted,
                 bool halve);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_WRITE_BLOCKS_H_
