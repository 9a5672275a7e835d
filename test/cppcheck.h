/* PostgreSQL's macros, as far as cppcheck needs them to follow the code. */
#define PG_VERSION_NUM 150000
#define INT64_FORMAT "%ld"
#define UINT64_FORMAT "%lu"
#define LSN_FORMAT_ARGS(lsn) (unsigned) ((lsn) >> 32), (unsigned) (lsn)
#define CppAsString2(x) "0"
#define PG_MAJORVERSION "15"
#define PG_BINDIR "/usr/bin"
#define PG_MAJOR 15
#define XL_ROUTINE(...) 0
#define pg_attribute_printf(format, first)
#define pg_attribute_noreturn()
#define foreach(cell, list) for (cell = list_head(list); cell; cell = lnext(list, cell))
#define ERROR 21
#define ereport(level, ...)                                                                        \
	do                                                                                             \
	{                                                                                              \
		(void) (__VA_ARGS__);                                                                      \
		if ((level) == ERROR)                                                                      \
			abort();                                                                               \
	} while (0)
