#define REAL_BITS 64
#define ISA_HEADER "../simd/portable.h"
#define BUILD_NAME pg_portable_f64
#include "../kernels/build.h"
