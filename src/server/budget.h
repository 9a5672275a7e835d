/*
 * Limits the memory and CPU time that the server's own functions may spend on one row.
 *
 * A few bytes can ask for gigabytes or hours: array_fill(s, ARRAY[100000000]), or && on two arrays
 * of a million elements. Which functions can do so changes with each release, and many never check
 * for interrupts. Nor can the process be killed, since the postmaster would then restart the whole
 * server. So this module watches the process and not the functions. budget.c says how.
 *
 *     budget_begin(budget);
 *     PG_TRY();   { work(); budget_end(); }
 *     PG_CATCH(); { if (budget_end() != OVERRUN_NONE) ... }
 *
 * An overrun raises an error inside work(), and the caller aborts the transaction or subtransaction
 * as for any other error. Budgets do not nest.
 */
#ifndef PGLSN_SERVER_BUDGET_H
#define PGLSN_SERVER_BUDGET_H

/* How often time and memory are looked at. It is CPU time, so a busy machine overruns nothing. */
#define BUDGET_TICK_MS 10

typedef struct Budget
{
	size_t bytes; /* by which the process's resident memory may grow */

	/*
	 * Or 0 for no limit. With a limit, the work is stopped wherever it is if it ignores interrupts.
	 * It must then consist of built-in functions that only compute.
	 */
	int cpu_ms;
} Budget;

typedef enum Overrun
{
	OVERRUN_NONE,
	OVERRUN_MEMORY,
	OVERRUN_TIME
} Overrun;

/* Call it in the memory context that the work will run in, which must be an AllocSet. */
extern void budget_begin(Budget budget);

/*
 * Returns which limit was overrun, if any. If the work has finished in spite of that, its result is
 * good. A query cancel that came meanwhile is still pending afterwards. A second call is harmless.
 */
extern Overrun budget_end(void);

/*
 * Grows by one for each tick of CPU time. The timer stops after a tick in which no budget was
 * begun.
 */
extern unsigned budget_ticks(void);

/* The process's private resident memory, or 0 if the kernel does not say. */
extern size_t budget_resident_bytes(void);

#endif
