#include <stdio.h>
#include <unistd.h>

#include "sender/memory.h"

void
memory_exhausted(void)
{
	fputs("out of memory\n", stderr);
	_exit(EXIT_FAILURE);
}
