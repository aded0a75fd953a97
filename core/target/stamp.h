/* The oldest release in which a model is right, and how the model says so. */
#ifndef TARGET_STAMP_H
#define TARGET_STAMP_H

#include "ir/graph.h"
#include "target/release.h"

/* By its opset and IR version, and by its nodes if it has been imported. The facts of a finished
 * graph may not show all that a rule proved of its shapes. So the new nodes have the word of
 * `promised` for those, and the model's own nodes that of its metadata. */
Release min_runtime_of(const Model *model, Release promised);

/* Writes it into an exported model's metadata, and keeps older releases from loading the model. */
void stamp_min_runtime(Model *model, Release release);

/* For a model that has gained nodes for which its metadata does not speak. */
void stamp_remove(Model *model);

#endif
