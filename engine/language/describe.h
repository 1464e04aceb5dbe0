// The parts of a layout's report that need no run.
#ifndef QUANTD_ENGINE_LANGUAGE_DESCRIBE_H_
#define QUANTD_ENGINE_LANGUAGE_DESCRIBE_H_

#include "engine/language/corpus.h"
#include "engine/language/search_formats.h"

namespace quantd {

void DescribeCorpus(const Corpus& corpus, v1::Report& report);

// The layers, the refinement, the sizes, and warnings of what stayed float.
void DescribeResult(const LanguageJob& job, const Searched& result,
                    v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_DESCRIBE_H_
