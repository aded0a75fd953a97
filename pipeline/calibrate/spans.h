/* Repair of a calibrated result: keeps in float the layers that add most error for the time that
 * they save. */
#ifndef PIPELINE_CALIBRATE_SPANS_H
#define PIPELINE_CALIBRATE_SPANS_H

#include "pipeline/calibrate/measure.h"
#include "pipeline/search/repair.h"

/* Whether a verified draft fails, or passes too narrowly for the few samples that say so. */
bool spans_are_needed(const Draft *draft);

/* Where it finds a better draft, that replaces this one, with no timing yet, and is described.
 * False only where the job itself must end. */
bool repair_spans(ModelRun *run, Measurement *measurement, Draft *draft, const Progress *progress,
                  Repaired *repaired);

#endif
