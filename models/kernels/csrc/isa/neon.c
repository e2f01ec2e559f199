/* The kernels for any 64-bit Arm processor. */
#include "../kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

#include "neon.h"

INLINE ivec add_dots(ivec partial, uvec codes, ivec inputs, UNUSED int bits) {
    const int8x16_t a = (int8x16_t)codes, b = (int8x16_t)inputs;
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return (ivec)vpadalq_s16((int32x4_t)partial, pairs);
}

static bool usable(void) { return true; }

const InstructionSet isa_neon = {"neon", usable, KERNELS};
#endif
