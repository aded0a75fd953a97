/* Where a library looks for those that it links to. conda's ONNX Runtime finds its C++ library so.
 */
#ifndef PIPELINE_RUNNER_RPATH_H
#define PIPELINE_RUNNER_RPATH_H

#include "support/files.h"

/* The folders of its RPATH or RUNPATH, with $ORIGIN filled in and a colon after each. Empty where
 * it has none, or is no library for this machine. */
Path rpath_of(const char *library);

/* The loader takes each library once, and some of this program's own bring in the system's
 * libstdc++. This is the path of a newer one in those folders, which must be loaded first; or "".
 */
Path rpath_newer_cpp_library(const char *library);

#endif
