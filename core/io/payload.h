/* The many ways in which a TensorProto holds its elements, brought to one: a Tensor. */
#ifndef IO_PAYLOAD_H
#define IO_PAYLOAD_H

#include "io/external.h"

/* Checks the payload against the shape, and replaces it by a handle. Strings, and types that this
 * release does not know, keep a payload that is in typed fields, and get no handle. */
void payload_adopt(ExternalFiles *files, Onnx__Tensor *proto);

#endif
