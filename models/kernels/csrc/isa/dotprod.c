/* The kernels for Arm processors with the dot product. Their results equal NEON's to the bit. */
#include "../kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#if defined(__linux__)
#include <sys/auxv.h>
static bool usable(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__APPLE__)
static bool usable(void) { return true; }
#else
static bool usable(void) { return false; }
#endif

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("dotprod"))), apply_to = function)
#else
#pragma GCC target("arch=armv8.2-a+dotprod")
#endif

#include "neon.h"

INLINE ivec add_dots(ivec partial, uvec codes, ivec inputs, UNUSED int bits) {
    return (ivec)vdotq_s32((int32x4_t)partial, (int8x16_t)codes, (int8x16_t)inputs);
}

#ifdef __clang__
#pragma clang attribute pop
#endif

const InstructionSet isa_dotprod = {"dotprod", usable, KERNELS};
#endif
