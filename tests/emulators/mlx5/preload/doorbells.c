/* The adapter reads doorbell records, so of a register it only matters that it was written. */
#include <infiniband/mlx5dv.h>
#include "../../preload/link.h"

bool doorbells_rung(void *page)
{
	/* That of CQs, and both halves of the two BlueFlame registers. */
	static const uint16_t registers[] = { MLX5_CQ_DOORBELL, 0x800, 0x900, 0xa00, 0xb00 };
	bool rung = false;

	for (size_t i = 0; i < sizeof(registers) / sizeof(*registers); i++) {
		uint64_t *word = page + registers[i];

		if (__atomic_load_n(word, __ATOMIC_RELAXED))
			rung |= __atomic_exchange_n(word, 0, __ATOMIC_ACQ_REL) != 0;
	}
	return rung;
}
