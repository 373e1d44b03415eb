// The probe's half of WSL2: asking libdxcore for the adapters. Like the rest of the probe, it uses
// only the C library.
#pragma once

#include <cstdio>

namespace nvshim::dxcore {

using FindFunction = void* (*)(const char* name);

// Prints a line with the driver store of each adapter. Returns why it cannot, or null.
const char* put_driver_stores(FILE* out, FindFunction find_function);

}  // namespace nvshim::dxcore
